# CartPole from outside: the run knows only its spaces.
grpc_port: 50051
observation_space: {type: Box, shape: [4]}
action_space: {type: Discrete, n: 2}
stop_at_return: 475
