# Four independent eDA3 agents pass the paper's best score in a few minutes, on two CPUs.
quickstart:
  run: TeamDQN
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 1_500_000}
  config:
    seed: 0
    env_config: {view: relative}
    model:
      custom_model: eda3
      custom_model_config: {patch_size: 5}
    num_cpus_for_main_process: 2
    num_envs_per_env_runner: 200
    min_sample_timesteps_per_iteration: 20_000
    train_batch_size: 800
    training_intensity: 2
    replay_buffer_config: {capacity: 400_000}
    gamma: 0.92
    n_step: 2
    double_q: false
    target_network_update_freq: 1600
    epsilon: [[0, 1], [150_000, 0.02]]
    lr: [[0, 1e-3], [750_000, 1e-3], [1_500_000, 0]]
