# Cameras with eDA3 and no channel, on MATE's relative observations and on the centred ones.
tracking-encodings:
  run: TeamPPO
  env: tracking_v0
  stop: {num_env_steps_sampled_lifetime: 150_000}
  config:
    seed: {grid_search: [0, 1]}
    env_config:
      scenario: 4v2-0
      observation: {grid_search: [relative, centred]}
      frame_skip: 5
      reward: coverage
    model:
      custom_model: eda3
      custom_model_config: {width: 32, mlp_width: 64}
    minibatch_size: 1000
    num_epochs: 3
    vf_loss_coeff: 0.5
    gamma: 0.9
    lambda_: 0.8
    lr: [[0, 3e-3], [150_000, 3e-4]]
