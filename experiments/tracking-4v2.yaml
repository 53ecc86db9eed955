# Four cameras with eDA3 eyes and gated messages. It made the pretrained team.
tracking-4v2:
  run: TeamPPO
  env: tracking_v0
  stop: {num_env_steps_sampled_lifetime: 5_000_000}
  config:
    seed: 0
    env_config: {scenario: 4v2-0, observation: centred, frame_skip: 5, reward: coverage}
    model:
      custom_model: tarmac
      custom_model_config:
        message: gated
        encoder: eda3
        encoder_config: {width: 32, mlp_width: 64}
    num_envs_per_env_runner: 250
    train_batch_size: 4000
    min_sample_timesteps_per_iteration: 40_000
    minibatch_size: 1000
    num_epochs: 3
    vf_loss_coeff: 0.5
    gamma: 0.9
    lambda_: 0.8
    lr: [[0, 2e-3], [5_000_000, 0]]
    entropy_coeff: [[0, 0.01], [5_000_000, 0]]
