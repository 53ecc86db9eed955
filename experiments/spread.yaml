# Three agents with one eDA3 cover three landmarks, in a batched game that is written as a user's.
spread:
  run: TeamPPO
  env: collectgame.spread:Spread
  stop: {num_env_steps_sampled_lifetime: 240_000}
  config:
    seed: 0
    share_weights: true
    model:
      custom_model: eda3
      custom_model_config: {width: 32, mlp_width: 64}
    hiddens: []
    num_envs_per_env_runner: 200
    rollout_fragment_length: 10
    min_sample_timesteps_per_iteration: 40_000
    num_epochs: 2
    gamma: 0.9
    lambda_: 0.8
    vf_loss_coeff: 0.5
    lr: [[0, 6e-3], [240_000, 0]]
