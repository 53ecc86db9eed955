# eDA3-IQN on the local view: one trial of collect-table. It made the pretrained team.
collect-local:
  run: TeamIQN
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 1_000_000}
  config:
    seed: 0
    env_config: {view: local}
    model: {custom_model: eda3}
    num_envs_per_env_runner: 200
    rollout_fragment_length: 1
    train_batch_size: 800
    replay_buffer_config: {capacity: 100_000}
    gamma: 0.95
    n_step: 5
    double_q: false
    target_network_update_freq: 1600
    epsilon: [[0, 1], [100_000, 0.02]]
    lr: [[0, 2e-3], [500_000, 2e-3], [1_000_000, 0]]
