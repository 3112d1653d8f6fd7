# Every rule whose conditions all hold is applied, the later over the earlier, on top of the defaults in
# config.py. A condition lists patterns for one of: algo, env (without envpool/), observations (vectors,
# images, atari), actions (discrete, continuous) and memory (none, lstm, gru).

# By algorithm and spaces, for any environment.

- when: {algo: [ppo, appo], actions: [discrete]}
  set: {num_envs: 32, unroll_length: 64, epochs: 4, minibatches: 4, learning_rate: 1e-3, entropy_cost: 0.01,
        entropy_schedule: linear}

- when: {algo: [ppo, appo], actions: [continuous]}
  set: {num_envs: 32, unroll_length: 64, epochs: 10, minibatches: 8, learning_rate: 5e-4}

- when: {algo: [ppo, appo], memory: [lstm, gru]}
  set: {num_envs: 64, unroll_length: 32}

- when: {algo: [a2c, impala]}
  set: {num_envs: 32, unroll_length: 16, learning_rate: 2e-3}

- when: {algo: [a2c, impala], actions: [discrete]}
  set: {entropy_cost: 0.01}

- when: {algo: [appo, impala, dqn, retrace, ddpg]}
  set: {mode: async, lag: 4}

# With tanh: a ReLU network that has learned negative values makes unseen states look worse still.
- when: {algo: [dqn, retrace]}
  set: {num_envs: 32, unroll_length: 8, hidden: [128, 128], learning_rate: 1e-3, max_gradient_norm: 10,
        replay_size: 2e5, target_rate: 0.02, epsilon_end: 0.2, epsilon_spread: 2, epsilon_steps: 5e4, lambda: 0.9}

- when: {algo: [dqn, retrace], memory: [lstm, gru]}
  set: {hidden: [64], learning_rate: 3e-3, discount: 0.98}

- when: {algo: [ddpg]}
  set: {num_envs: 32, unroll_length: 2, hidden: [128, 128], activation: relu, learning_rate: 1e-3,
        max_gradient_norm: 100, replay_size: 1e6, replay_start: 5000, replay_ratio: 64, priority_exponent: 0,
        target_rate: 0.05, epsilon_end: 0.2, lambda: 0.3}

- when: {observations: [images, atari]}
  set: {hidden: [512], activation: relu, memory_size: 256, learning_rate: 2.5e-4}

- when: {observations: [atari]}
  set: {clip_rewards: true, steps: 1e7}

- when: {algo: [ppo, appo], observations: [atari]}
  set: {num_envs: 16, unroll_length: 64, clip: 0.1, entropy_schedule: constant}

- when: {algo: [dqn, retrace], observations: [atari]}
  set: {num_envs: 16, learning_rate: 1e-4, replay_size: 5e5, replay_start: 2e4, replay_ratio: 4, batch_size: 128,
        target_period: 500, target_rate: 1, epsilon_end: 0.1, epsilon_steps: 2.5e5, discount: 0.99}

# By environment.

- when: {env: [CartPole-v*]}
  set: {actors: 1, steps: 3e5}

- when: {algo: [ppo], env: [CartPole-v*], memory: [none]}
  set: {unroll_length: 32, epochs: 8, minibatches: 2, lambda: 0.9, learning_rate: 2e-3, entropy_cost: 0.005,
        entropy_schedule: constant}

- when: {algo: [a2c, impala], env: [CartPole-v*]}
  set: {steps: 9.9e5, unroll_length: 32, discount: 0.995, learning_rate: 1.2e-3, entropy_cost: 0.02}

- when: {algo: [retrace], env: [CartPole-v*], memory: [none]}
  set: {steps: 6e5, replay_size: 6e5, hidden: [64, 64], activation: relu, discount: 0.98, learning_rate: 2e-3}

- when: {env: [Acrobot-v*]}
  set: {steps: 4e5}

# Replay keeps the whole run: once the early falls have left it, the policy forgets how to recover.
- when: {algo: [retrace], env: ["*CartPole-v*"], memory: [lstm, gru]}
  set: {steps: 6e5, replay_size: 6e5}

- when: {algo: [ppo], env: [Pendulum-v*]}
  set: {steps: 4e5, discount: 0.95, learning_rate: 1e-3}

- when: {algo: [ddpg], env: [Pendulum-v*]}
  set: {steps: 4e4, actors: 1, discount: 0.98}

- when: {algo: [ppo], env: [LunarLander-v*]}
  set: {steps: 6e5, discount: 0.997, lambda: 0.97, epochs: 6, minibatches: 8}

- when: {algo: [ppo], env: [HalfCheetah-v*, Hopper-v*, Walker2d-v*, mo-hopper-v*]}
  set: {steps: 9.9e5, num_envs: 16, unroll_length: 128}

- when: {algo: [ppo], env: [Hopper-v*]}
  set: {hidden: [128, 128], discount: 0.993, minibatches: 16, learning_rate: 3e-4, entropy_cost: 0.002,
        initial_log_std: -0.1}

- when: {algo: [ppo], env: [HalfCheetah-v*]}
  set: {hidden: [128, 128], activation: relu, discount: 0.98, lambda: 0.92}

- when: {algo: [ppo], env: [ALE/Pong-v*, Pong-v*]}
  set: {steps: 4e6, unroll_length: 128, epochs: 3, minibatches: 8, clip: 0.2, learning_rate: 6e-4, discount: 0.98}

- when: {algo: [ddpg], env: [HalfCheetah-v*]}
  set: {steps: 2.5e5, actors: 1, num_envs: 64, discount: 0.98, replay_start: 1e4, epsilon_end: 0.3}
