# The eight cells of Table 1 with the authors' optimizer, batch and schedules. Each takes hours.
collect-paper-eda3-iqn: &iqn
  run: TeamIQN
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 1_000_000}
  config: &config
    seed: 0
    env_config: {view: {grid_search: [local, relative]}}
    model:
      custom_model: eda3
      custom_model_config: {position_std: 0}
    num_envs_per_env_runner: 1
    rollout_fragment_length: 1
    min_sample_timesteps_per_iteration: 1000
    train_batch_size: 32
    training_intensity: 32
    optimizer: rmsprop
    grad_clip: 0.1
    n_step: 1
    target_network_update_freq: 200
    # Straight lines through 0.998 to the power of the episode, down to 0.05.
    epsilon:
      - [0, 1]
      - [25_000, 0.779]
      - [50_000, 0.606]
      - [75_000, 0.472]
      - [100_000, 0.368]
      - [150_000, 0.223]
      - [200_000, 0.135]
      - [250_000, 0.082]
      - [299_200, 0.05]

collect-paper-cnn-iqn:
  <<: *iqn
  config: {<<: *config, model: {custom_model: cnn}}

collect-paper-eda3-dqn: &dqn
  <<: *iqn
  run: TeamDQN
  config: &plain
    <<: *config
    hiddens: []
    dueling: false
    double_q: false
    td_error_loss_fn: mse

collect-paper-cnn-dqn:
  <<: *dqn
  config: {<<: *plain, model: {custom_model: cnn}}
