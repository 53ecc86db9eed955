# Four independent eDA3 agents learn the collection game in a few minutes.
quickstart:
  run: TeamDQN
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 250_000}
  config:
    seed: 0
    env_config: {view: relative}
    model:
      custom_model: eda3
      custom_model_config: {patch_size: 5}
    epsilon: [[0, 1], [60_000, 0.02]]
    lr: [[0, 1e-3], [125_000, 1e-3], [250_000, 0]]
