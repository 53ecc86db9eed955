# The centred eDA3 with memory, which passes the all-seeing script. It made the pretrained team.
collect-centred:
  run: TeamDQN
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 2_000_000}
  config:
    seed: 0
    env_config: {view: relative}
    model:
      custom_model: tarmac
      custom_model_config:
        message: none
        encoder: eda3
        encoder_config: {centred: true, mlp_width: 128}
    num_envs_per_env_runner: 400
    rollout_fragment_length: 1
    min_sample_timesteps_per_iteration: 80_000
    train_batch_size: 800
    training_intensity: 2
    replay_buffer_config: {capacity: 300_000}
    gamma: 0.95
    n_step: 4
    double_q: false
    grad_clip: null
    target_network_update_freq: 2000
    epsilon: [[0, 1], [150_000, 0.03]]
    lr: [[0, 2e-3], [600_000, 2e-3], [2_000_000, 0]]
