# Two sizes and two learning rates for each centred model.
collect-centred-tuning:
  run: TeamDQN
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 200_000}
  config:
    seed: 100
    model:
      grid_search:
        - {custom_model: eda3, custom_model_config: {centred: true, width: 32, mlp_width: 64}}
        - {custom_model: eda3, custom_model_config: {centred: true}}
        - {custom_model: cnn, custom_model_config: {centred: true, channels: [16, 32], width: 64}}
        - {custom_model: cnn, custom_model_config: {centred: true}}
        - {custom_model: mlp, custom_model_config: {centred: true, hiddens: [64, 64]}}
        - {custom_model: mlp, custom_model_config: {centred: true}}
    lr:
      grid_search:
        - [[0, 1.5e-3], [75_000, 1.5e-3], [200_000, 0]]
        - [[0, 3e-3], [75_000, 3e-3], [200_000, 0]]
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
    epsilon: [[0, 1], [75_000, 0.02]]
