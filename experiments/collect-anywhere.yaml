# Everyone collects everywhere, in both views: the teams of the paper's Figures 5 to 8.
collect-anywhere:
  run: TeamIQN
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 500_000}
  config:
    seed: 0
    env_config:
      view: {grid_search: [local, relative]}
      collect_anywhere: true
    model: {custom_model: eda3}
    epsilon: [[0, 1], [100_000, 0.02]]
    lr: [[0, 1e-3], [250_000, 1e-3], [500_000, 0]]
