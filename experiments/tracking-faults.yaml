# Two cameras whose hidden messages sometimes fail, with every kind of message and gate.
# Observations are noisy, so a sound hidden message is worth having. In three episodes of ten a
# camera's hidden message is noise, so it cannot simply be trusted.
tracking-faults-fixed: &experiment
  run: TeamPPO
  env: tracking_v0
  stop: {num_env_steps_sampled_lifetime: 400_000}
  config: &config
    seed: {grid_search: [0, 1, 2, 3, 4]}
    env_config: {scenario: 2v2-0, observation: centred, frame_skip: 5, levels: 3, reward: coverage}
    model:
      custom_model: tarmac
      custom_model_config: &channel
        message: {grid_search: [none, obs, hidden]}
        observation_noise: 0.5
        fault_rate: 0.3
        encoder_config: {hiddens: [64]}
    min_sample_timesteps_per_iteration: 20_000
    minibatch_size: 500
    num_epochs: 2
    vf_loss_coeff: 0.5
    gamma: 0.9
    lambda_: 0.8
    lr: [[0, 3e-3], [400_000, 0]]
    entropy_coeff: [[0, 0.01], [400_000, 0]]

tracking-faults-gated:
  <<: *experiment
  config:
    <<: *config
    model:
      custom_model: tarmac
      custom_model_config:
        <<: *channel
        message: gated
        gate: {grid_search: [scalar, state, pair]}
