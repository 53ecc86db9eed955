# The centred eDA3, CNN and MLP for equal steps and time, each at its best of collect-centred-tuning.
collect-centred-eda3-steps: &experiment
  run: TeamDQN
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 200_000}
  config: &config
    seed: {grid_search: [0, 1, 2]}
    model: {custom_model: eda3, custom_model_config: {centred: true}}
    hiddens: [64]
    num_envs_per_env_runner: 100
    rollout_fragment_length: 1
    min_sample_timesteps_per_iteration: 10_000
    train_batch_size: 200
    training_intensity: 2
    gamma: 0.92
    double_q: false
    grad_clip: null
    target_network_update_freq: 500
    epsilon: [[0, 1], [75_000, 0.02]]
    lr: [[0, 1.5e-3], [75_000, 1.5e-3], [200_000, 0]]

collect-centred-others-steps:
  <<: *experiment
  config: &others
    <<: *config
    model: {custom_model: {grid_search: [cnn, mlp]}, custom_model_config: {centred: true}}
    lr: [[0, 3e-3], [75_000, 3e-3], [200_000, 0]]

# The MLP with the steps that it makes in the others' time, which is about equal.
collect-centred-mlp-time:
  <<: *experiment
  stop: {num_env_steps_sampled_lifetime: 330_000}
  config:
    <<: *others
    model: {custom_model: mlp, custom_model_config: {centred: true}}
    lr: [[0, 3e-3], [75_000, 3e-3], [330_000, 0]]
