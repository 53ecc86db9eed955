# The gate on noisy CartPole: three kinds of message at three levels of noise.
relay:
  run: TeamPPO
  env: CartPole-v1
  stop: {num_env_steps_sampled_lifetime: 100_000}
  config:
    seed: {grid_search: [0, 1, 2, 3, 4]}
    env_config: {max_episode_steps: 200}
    model:
      custom_model: relay
      custom_model_config:
        message: {grid_search: [obs, hidden, gated]}
        noise: {grid_search: [0, 0.1, 0.5]}
    num_envs_per_env_runner: 50
    rollout_fragment_length: 20
    train_batch_size: 1000
    minibatch_size: 250
    num_epochs: 4
    vf_loss_coeff: 0.5
    min_sample_timesteps_per_iteration: 5000
    gamma: 0.98
    lr: [[0, 2e-3], [100_000, 0]]
    entropy_coeff: 0
