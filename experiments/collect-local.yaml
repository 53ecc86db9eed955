# eDA3-IQN on the local view for the paper's million steps.
collect-local:
  run: TeamIQN
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 1_000_000}
  config:
    seed: 0
    env_config: {view: local}
    model: {custom_model: eda3}
    gamma: 0.93
    epsilon: [[0, 1], [200_000, 0.02]]
    lr: [[0, 1e-3], [500_000, 1e-3], [1_000_000, 0]]
