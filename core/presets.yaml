# Every rule whose conditions all hold is applied, the later over the earlier, on top of the defaults in
# config.py. A condition lists patterns for one of: algo, env (without envpool/), observations (vectors,
# images, atari), actions (discrete, continuous) and memory (none, lstm, gru).

- when: {algo: [ppo], actions: [discrete]}
  set: {num_envs: 32, unroll_length: 64, learning_rate: 1e-3, entropy_cost: 0.01, entropy_schedule: linear}

- when: {algo: [ppo], actions: [continuous]}
  set: {num_envs: 32, unroll_length: 64, epochs: 10, minibatches: 8, learning_rate: 5e-4}

- when: {observations: [images, atari]}
  set: {hidden: [512], activation: relu, memory_size: 256, learning_rate: 2.5e-4}

- when: {observations: [atari]}
  set: {clip_rewards: true, steps: 1e7}

- when: {algo: [ppo], observations: [atari]}
  set: {num_envs: 16, unroll_length: 64, epochs: 4, minibatches: 4, clip: 0.1, entropy_schedule: constant}

- when: {algo: [ppo], env: [CartPole-v*], memory: [none]}
  set: {actors: 1, num_envs: 32, unroll_length: 32, steps: 3e5, epochs: 8, minibatches: 2, discount: 0.98,
        lambda: 0.8, learning_rate: 2e-3, entropy_cost: 0}
