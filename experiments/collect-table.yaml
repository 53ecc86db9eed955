# The paper's Table 1: eDA3 and the CNN, under DQN and IQN, in both views.
collect-table-relative-long: &experiment
  run: {grid_search: [TeamDQN, TeamIQN]}
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 1_000_000}
  config: &config
    seed: {grid_search: [0, 1, 2]}
    env_config: {view: relative}
    model: {custom_model: eda3}
    num_envs_per_env_runner: 200
    rollout_fragment_length: 1
    train_batch_size: 800
    replay_buffer_config: {capacity: 400_000}
    gamma: 0.92
    n_step: 2
    double_q: false
    target_network_update_freq: 1600
    epsilon: [[0, 1], [100_000, 0.02]]
    lr: [[0, 1e-3], [500_000, 1e-3], [1_000_000, 0]]

collect-table-relative:
  <<: *experiment
  stop: {num_env_steps_sampled_lifetime: 500_000}
  config:
    <<: *config
    model: &both {custom_model: {grid_search: [eda3, cnn]}}
    lr: [[0, 2e-3], [250_000, 2e-3], [500_000, 0]]

collect-table-local:
  <<: *experiment
  config:
    <<: *config
    env_config: {view: local}
    model: *both
    # Many places look alike here, so values are learned from longer and more recent play.
    gamma: 0.95
    n_step: 5
    replay_buffer_config: {capacity: 100_000}
    lr: [[0, 2e-3], [500_000, 2e-3], [1_000_000, 0]]
