# Three agents with one eDA3 cover three landmarks, in a batched game that is written as a user's.
spread:
  run: TeamPPO
  env: collectgame.spread:Spread
  stop: {num_env_steps_sampled_lifetime: 200_000}
  config:
    seed: 0
    share_weights: true
    model:
      custom_model: eda3
      custom_model_config: {width: 32, mlp_width: 64, heads: 8, activation: relu}
    hiddens: []
    num_envs_per_env_runner: 160
    rollout_fragment_length: 25
    train_batch_size: 4000
    min_sample_timesteps_per_iteration: 20_000
    num_epochs: 3
    vf_loss_coeff: 0.5
    entropy_coeff: 0.02
    lr: [[0, 3e-3], [100_000, 3e-3], [200_000, 0]]
