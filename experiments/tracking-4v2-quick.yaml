# Four cameras match the greedy script on 4v2-0 in a few minutes, each paid for what it sees.
tracking-4v2-quick:
  run: TeamPPO
  env: tracking_v0
  stop: {num_env_steps_sampled_lifetime: 1_200_000}
  config:
    seed: {grid_search: [0, 1, 2]}
    env_config: {scenario: 4v2-0, observation: centred, frame_skip: 5, levels: 3, reward: share}
    model:
      custom_model: tarmac
      custom_model_config:
        message: gated
        encoder: eda3
        encoder_config: {width: 32, mlp_width: 64}
    num_envs_per_env_runner: 125
    train_batch_size: 2000
    min_sample_timesteps_per_iteration: 40_000
    minibatch_size: 500
    num_epochs: 2
    vf_loss_coeff: 0.5
    gamma: 0.9
    lambda_: 0.8
    lr: [[0, 3e-3], [1_200_000, 0]]
    entropy_coeff: [[0, 0.01], [1_200_000, 0]]
