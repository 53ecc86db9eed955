# Two and four cameras with each kind of message, for four million frames.
tracking-2v2-messages: &experiment
  run: TeamPPO
  env: tracking_v0
  stop: {num_env_steps_sampled_lifetime: 800_000}
  config: &config
    seed: {grid_search: [0, 1, 2, 3, 4]}
    env_config: &game {scenario: 2v2-0, observation: centred, frame_skip: 5, reward: coverage}
    model:
      custom_model: tarmac
      custom_model_config:
        message: {grid_search: [none, obs, hidden, gated]}
        encoder_config: {hiddens: [64], init: uniform}
    minibatch_size: 1000
    num_epochs: 3
    vf_loss_coeff: 0.5
    gamma: 0.9
    lambda_: 0.8
    lr: [[0, 3e-3], [800_000, 0]]
    entropy_coeff: [[0, 0.01], [800_000, 0]]

tracking-4v2-messages:
  <<: *experiment
  config:
    <<: *config
    env_config: {<<: *game, scenario: 4v2-0}
