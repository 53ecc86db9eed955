# Collectors with eDA3 eyes under PPO: without memory, with memory, and talking.
collect-ppo: &collectors
  run: TeamPPO
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 1_000_000}
  config: &config
    seed: 0
    env_config: {view: local}
    model: {custom_model: eda3}
    minibatch_size: 1000
    num_epochs: 3
    vf_loss_coeff: 0.5
    gamma: 0.9
    lr: [[0, 3e-3], [1_000_000, 0]]

collect-talking:
  <<: *collectors
  config:
    <<: *config
    model:
      custom_model: tarmac
      custom_model_config:
        encoder: eda3
        message: {grid_search: [none, gated]}
