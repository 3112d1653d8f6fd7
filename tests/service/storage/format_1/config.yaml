env: CartPole-v1
algo: ppo
preset:
init_from:
steps: 30000
stop_at_return:
seed: 0
checkpoint_seconds:
mirror:
metrics_port:
metrics_host: 127.0.0.1
discovery_dir:
eval_seconds: 60.0
dashboard: true
env_kwargs: {}
wrappers: []
ignore_keys: []
reward_keys: []
clip_rewards: false
serial: true
address:
device: auto
actors: 1
actor_timeout:
cluster_timeout: 300.0
grpc_port:
grpc_host: 127.0.0.1
tls_certificate:
tls_key:
observation_space: {}
action_space: {}
num_envs: 32
unroll_length: 32
mode: lockstep
lag: 1
encoder:
hidden: [8]
activation: tanh
memory:
memory_size: 64
normalize_observations: true
pixel_control: 0.0
discount: [0.9, 0.98]
lambda: [0.8]
reward_weights: [1.0]
learning_rate: 0.01
learning_rate_schedule: constant
precision: float32
max_gradient_norm: 0.5
epochs: 8
minibatches: 2
value_scale: [0.5]
normalize_values: true
initial_log_std: -0.5
entropy_cost: 0.0
entropy_schedule: linear
clip: 0.2
clip_schedule: constant
replay_size: 0
replay_start: 2000
replay_ratio: 8.0
batch_size: 256
priority_exponent: 0.6
importance_exponent: 0.4
target_period: 1
target_rate: 0.01
epsilon_start: 1.0
epsilon_end: 0.1
epsilon_steps: 20000
epsilon_spread: 0.0
double_q: true
duelling: true
burn_in: true
q_target: n_step
n_step: 3
atoms: 1
value_range: [-10.0, 10.0]
