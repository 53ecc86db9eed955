# eDA3 beside the CNN and the MLP, under both heads, on the local view.
collect-baselines:
  run: {grid_search: [TeamDQN, TeamIQN]}
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 1_000_000}
  config:
    seed: {grid_search: [0, 1, 2]}
    env_config: {view: local}
    model:
      custom_model: {grid_search: [eda3, cnn, mlp]}
    gamma: 0.93
    epsilon: [[0, 1], [200_000, 0.02]]
    lr: [[0, 1e-3], [500_000, 1e-3], [1_000_000, 0]]
