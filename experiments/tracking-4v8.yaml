# Four cameras with gated messages on MATE's main scenario. It made the pretrained team.
tracking-4v8:
  run: TeamPPO
  env: tracking_v0
  stop: {num_env_steps_sampled_lifetime: 3_000_000}
  config:
    seed: 0
    env_config: {scenario: 4v8-9, observation: centred, frame_skip: 5, levels: 3, reward: share}
    model:
      custom_model: tarmac
      custom_model_config:
        message: gated
        encoder: eda3
        encoder_config: {width: 32, mlp_width: 64, heads: 8}
    num_envs_per_env_runner: 250
    train_batch_size: 4000
    min_sample_timesteps_per_iteration: 40_000
    minibatch_size: 1000
    num_epochs: 2
    vf_loss_coeff: 1
    gamma: 0.92
    lambda_: 0.7
    lr: [[0, 2e-3], [3_000_000, 0]]
    entropy_coeff: [[0, 0.005], [3_000_000, 0]]
