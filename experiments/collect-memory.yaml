# Agents with memory on the local view, who do not talk. It made the pretrained team.
collect-memory: &experiment
  run: TeamDQN
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 800_000}
  config: &config
    seed: 0
    env_config: {view: local}
    model:
      custom_model: tarmac
      custom_model_config: &channel
        message: none
        encoder: eda3
        encoder_config: {width: 32, mlp_width: 64}
    num_envs_per_env_runner: 100
    rollout_fragment_length: 2
    min_sample_timesteps_per_iteration: 20_000
    train_batch_size: 400
    training_intensity: 2
    gamma: 0.95
    n_step: 5
    double_q: false
    grad_clip: null
    target_network_update_freq: 1600
    epsilon: [[0, 1], [120_000, 0.02]]
    lr: [[0, 2e-3], [400_000, 2e-3], [800_000, 0]]

# The same agents with gated messages.
collect-memory-talking:
  <<: *experiment
  config:
    <<: *config
    model:
      custom_model: tarmac
      custom_model_config: {<<: *channel, message: gated}
