# Five standard games at the defaults: independent learners, mixers, and gated messages.
others-spread: &plain
  run: {grid_search: [TeamPPO, TeamDQN]}
  env: collectgame.spread:Spread
  stop: {num_env_steps_sampled_lifetime: 300_000}
  config: &seeds {seed: {grid_search: [0, 1, 2]}}

others-spread-mixed:
  <<: *plain
  run: TeamDQN
  config: &mixers {<<: *seeds, mixer: {grid_search: [vdn, qmix]}}

others-speaker-listener: &speaker
  <<: *plain
  env: mpe2.simple_speaker_listener_v4:parallel_env
  stop: {num_env_steps_sampled_lifetime: 200_000}

others-speaker-listener-mixed: {<<: *speaker, run: TeamDQN, config: *mixers}

others-speaker-listener-talking:
  <<: *speaker
  run: TeamPPO
  config: &talking {<<: *seeds, model: {custom_model: tarmac}}

others-reference: &reference
  <<: *speaker
  env: mpe2.simple_reference_v3:parallel_env

others-reference-mixed: {<<: *reference, run: TeamDQN, config: *mixers}

others-reference-talking: {<<: *reference, run: TeamPPO, config: *talking}

others-pursuit: &pursuit
  <<: *plain
  env: pettingzoo.sisl.pursuit_v6:parallel_env
  stop: {num_env_steps_sampled_lifetime: 60_000}
  config: &short {<<: *seeds, env_config: {max_cycles: 100}}

others-pursuit-mixed: {<<: *pursuit, run: TeamDQN, config: {<<: *short, mixer: vdn}}

others-foraging: &foraging
  <<: *plain
  env: lbforaging:Foraging-8x8-2p-2f-coop-v3
  stop: {num_env_steps_sampled_lifetime: 300_000}

others-foraging-mixed: {<<: *foraging, run: TeamDQN, config: {<<: *seeds, mixer: vdn}}
