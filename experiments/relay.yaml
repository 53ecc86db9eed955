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
    minibatch_size: 500
    num_epochs: 8
    min_sample_timesteps_per_iteration: 5000
    # With a shorter horizon, many seeds learn to balance the pole while drifting off the track.
    gamma: 0.99
    lambda_: 0.95
    lr: [[0, 3e-3], [100_000, 0]]
    entropy_coeff: 0
