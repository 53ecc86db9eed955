# Three learning rates for each model. The best became that of collect-table-relative.
collect-tuning:
  run: TeamIQN
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 500_000}
  config:
    seed: 0
    env_config: {view: relative}
    model: {custom_model: {grid_search: [eda3, cnn]}}
    num_envs_per_env_runner: 200
    rollout_fragment_length: 1
    train_batch_size: 800
    replay_buffer_config: {capacity: 400_000}
    gamma: 0.92
    n_step: 2
    double_q: false
    target_network_update_freq: 1600
    epsilon: [[0, 1], [100_000, 0.02]]
    lr:
      grid_search:
        - [[0, 1e-3], [250_000, 1e-3], [500_000, 0]]
        - [[0, 2e-3], [250_000, 2e-3], [500_000, 0]]
        - [[0, 4e-3], [250_000, 4e-3], [500_000, 0]]
