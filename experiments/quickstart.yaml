# Four independent agents with the centred eDA3 pass the paper's best score in under a minute.
quickstart:
  run: TeamDQN
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 260_000}
  config:
    seed: 0
    env_config: {view: relative}
    model:
      custom_model: eda3
      custom_model_config: {centred: true, width: 32, mlp_width: 64}
    hiddens: [64]
    num_envs_per_env_runner: 100
    rollout_fragment_length: 1
    min_sample_timesteps_per_iteration: 20_000
    train_batch_size: 200
    training_intensity: 2
    gamma: 0.92
    double_q: false
    grad_clip: null
    target_network_update_freq: 500
    # With less exploration, more seeds settle at half the return.
    epsilon: [[0, 1], [140_000, 0.02]]
    lr: [[0, 3e-3], [160_000, 3e-3], [260_000, 0]]
