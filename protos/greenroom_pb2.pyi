from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Array(_message.Message):
    __slots__ = ("dtype", "shape", "data")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("agent",)
    AGENT_FIELD_NUMBER: _ClassVar[int]
    agent: str
    def __init__(self, agent: _Optional[str] = ...) -> None: ...

class Part(_message.Message):
    __slots__ = ("name", "dtype", "shape", "choices", "start")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    CHOICES_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    choices: _containers.RepeatedScalarFieldContainer[int]
    start: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., choices: _Optional[_Iterable[int]] = ..., start: _Optional[_Iterable[int]] = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("observations", "actions", "reward_components", "mask_size", "memory_size", "max_envs", "max_message_bytes", "spaces_json", "unroll_length", "lag", "agents", "states")
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    REWARD_COMPONENTS_FIELD_NUMBER: _ClassVar[int]
    MASK_SIZE_FIELD_NUMBER: _ClassVar[int]
    MEMORY_SIZE_FIELD_NUMBER: _ClassVar[int]
    MAX_ENVS_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    SPACES_JSON_FIELD_NUMBER: _ClassVar[int]
    UNROLL_LENGTH_FIELD_NUMBER: _ClassVar[int]
    LAG_FIELD_NUMBER: _ClassVar[int]
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    observations: _containers.RepeatedCompositeFieldContainer[Part]
    actions: _containers.RepeatedCompositeFieldContainer[Part]
    reward_components: _containers.RepeatedScalarFieldContainer[str]
    mask_size: int
    memory_size: int
    max_envs: int
    max_message_bytes: int
    spaces_json: str
    unroll_length: int
    lag: int
    agents: _containers.RepeatedScalarFieldContainer[str]
    states: _containers.RepeatedCompositeFieldContainer[Part]
    def __init__(self, observations: _Optional[_Iterable[_Union[Part, _Mapping]]] = ..., actions: _Optional[_Iterable[_Union[Part, _Mapping]]] = ..., reward_components: _Optional[_Iterable[str]] = ..., mask_size: _Optional[int] = ..., memory_size: _Optional[int] = ..., max_envs: _Optional[int] = ..., max_message_bytes: _Optional[int] = ..., spaces_json: _Optional[str] = ..., unroll_length: _Optional[int] = ..., lag: _Optional[int] = ..., agents: _Optional[_Iterable[str]] = ..., states: _Optional[_Iterable[_Union[Part, _Mapping]]] = ...) -> None: ...

class SimulateRequest(_message.Message):
    __slots__ = ("step", "observations", "rewards", "terminated", "truncated", "action_mask")
    class ObservationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    STEP_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    step: int
    observations: _containers.MessageMap[str, Array]
    rewards: Array
    terminated: Array
    truncated: Array
    action_mask: Array
    def __init__(self, step: _Optional[int] = ..., observations: _Optional[_Mapping[str, Array]] = ..., rewards: _Optional[_Union[Array, _Mapping]] = ..., terminated: _Optional[_Union[Array, _Mapping]] = ..., truncated: _Optional[_Union[Array, _Mapping]] = ..., action_mask: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...

class SimulateReply(_message.Message):
    __slots__ = ("actions", "version")
    class ActionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    actions: _containers.MessageMap[str, Array]
    version: int
    def __init__(self, actions: _Optional[_Mapping[str, Array]] = ..., version: _Optional[int] = ...) -> None: ...

class Turns(_message.Message):
    __slots__ = ("games", "observations", "rewards", "terminated", "truncated", "action_mask")
    class ObservationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    GAMES_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    games: Array
    observations: _containers.MessageMap[str, Array]
    rewards: Array
    terminated: Array
    truncated: Array
    action_mask: Array
    def __init__(self, games: _Optional[_Union[Array, _Mapping]] = ..., observations: _Optional[_Mapping[str, Array]] = ..., rewards: _Optional[_Union[Array, _Mapping]] = ..., terminated: _Optional[_Union[Array, _Mapping]] = ..., truncated: _Optional[_Union[Array, _Mapping]] = ..., action_mask: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...

class PlayRequest(_message.Message):
    __slots__ = ("step", "games", "turns", "states")
    class TurnsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Turns
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Turns, _Mapping]] = ...) -> None: ...
    class StatesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    STEP_FIELD_NUMBER: _ClassVar[int]
    GAMES_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    step: int
    games: int
    turns: _containers.MessageMap[str, Turns]
    states: _containers.MessageMap[str, Array]
    def __init__(self, step: _Optional[int] = ..., games: _Optional[int] = ..., turns: _Optional[_Mapping[str, Turns]] = ..., states: _Optional[_Mapping[str, Array]] = ...) -> None: ...

class Moves(_message.Message):
    __slots__ = ("games", "actions")
    class ActionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    GAMES_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    games: Array
    actions: _containers.MessageMap[str, Array]
    def __init__(self, games: _Optional[_Union[Array, _Mapping]] = ..., actions: _Optional[_Mapping[str, Array]] = ...) -> None: ...

class PlayReply(_message.Message):
    __slots__ = ("moves", "version")
    class MovesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Moves
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Moves, _Mapping]] = ...) -> None: ...
    MOVES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    moves: _containers.MessageMap[str, Moves]
    version: int
    def __init__(self, moves: _Optional[_Mapping[str, Moves]] = ..., version: _Optional[int] = ...) -> None: ...

class GetGraphRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Graph(_message.Message):
    __slots__ = ("runtime", "program", "observations", "memory", "action_mask", "noise", "epsilon", "samples", "actions", "log_probs", "next_memory")
    class ObservationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class SamplesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class ActionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    NOISE_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    LOG_PROBS_FIELD_NUMBER: _ClassVar[int]
    NEXT_MEMORY_FIELD_NUMBER: _ClassVar[int]
    runtime: str
    program: bytes
    observations: _containers.ScalarMap[str, str]
    memory: str
    action_mask: str
    noise: str
    epsilon: str
    samples: _containers.ScalarMap[str, str]
    actions: _containers.ScalarMap[str, str]
    log_probs: str
    next_memory: str
    def __init__(self, runtime: _Optional[str] = ..., program: _Optional[bytes] = ..., observations: _Optional[_Mapping[str, str]] = ..., memory: _Optional[str] = ..., action_mask: _Optional[str] = ..., noise: _Optional[str] = ..., epsilon: _Optional[str] = ..., samples: _Optional[_Mapping[str, str]] = ..., actions: _Optional[_Mapping[str, str]] = ..., log_probs: _Optional[str] = ..., next_memory: _Optional[str] = ...) -> None: ...

class WatchWeightsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Weights(_message.Message):
    __slots__ = ("version", "tensors", "epsilon")
    class TensorsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    version: int
    tensors: _containers.MessageMap[str, Array]
    epsilon: float
    def __init__(self, version: _Optional[int] = ..., tensors: _Optional[_Mapping[str, Array]] = ..., epsilon: _Optional[float] = ...) -> None: ...

class Rollout(_message.Message):
    __slots__ = ("version", "states", "actions", "rewards", "discounts", "weights", "log_probs", "action_mask", "memory", "episode_returns", "episode_lengths")
    class StatesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    class ActionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    DISCOUNTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    LOG_PROBS_FIELD_NUMBER: _ClassVar[int]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    EPISODE_RETURNS_FIELD_NUMBER: _ClassVar[int]
    EPISODE_LENGTHS_FIELD_NUMBER: _ClassVar[int]
    version: int
    states: _containers.MessageMap[str, Array]
    actions: _containers.MessageMap[str, Array]
    rewards: Array
    discounts: Array
    weights: Array
    log_probs: Array
    action_mask: Array
    memory: Array
    episode_returns: Array
    episode_lengths: Array
    def __init__(self, version: _Optional[int] = ..., states: _Optional[_Mapping[str, Array]] = ..., actions: _Optional[_Mapping[str, Array]] = ..., rewards: _Optional[_Union[Array, _Mapping]] = ..., discounts: _Optional[_Union[Array, _Mapping]] = ..., weights: _Optional[_Union[Array, _Mapping]] = ..., log_probs: _Optional[_Union[Array, _Mapping]] = ..., action_mask: _Optional[_Union[Array, _Mapping]] = ..., memory: _Optional[_Union[Array, _Mapping]] = ..., episode_returns: _Optional[_Union[Array, _Mapping]] = ..., episode_lengths: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...

class PushReply(_message.Message):
    __slots__ = ("stale", "version")
    STALE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    stale: bool
    version: int
    def __init__(self, stale: _Optional[bool] = ..., version: _Optional[int] = ...) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Status(_message.Message):
    __slots__ = ("algo", "env_steps", "target_steps", "updates", "return_mean", "steps_per_second", "stopping", "metrics_json")
    ALGO_FIELD_NUMBER: _ClassVar[int]
    ENV_STEPS_FIELD_NUMBER: _ClassVar[int]
    TARGET_STEPS_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    RETURN_MEAN_FIELD_NUMBER: _ClassVar[int]
    STEPS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    STOPPING_FIELD_NUMBER: _ClassVar[int]
    METRICS_JSON_FIELD_NUMBER: _ClassVar[int]
    algo: str
    env_steps: int
    target_steps: int
    updates: int
    return_mean: float
    steps_per_second: float
    stopping: bool
    metrics_json: str
    def __init__(self, algo: _Optional[str] = ..., env_steps: _Optional[int] = ..., target_steps: _Optional[int] = ..., updates: _Optional[int] = ..., return_mean: _Optional[float] = ..., steps_per_second: _Optional[float] = ..., stopping: _Optional[bool] = ..., metrics_json: _Optional[str] = ...) -> None: ...

class CheckpointRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CheckpointReply(_message.Message):
    __slots__ = ("path",)
    PATH_FIELD_NUMBER: _ClassVar[int]
    path: str
    def __init__(self, path: _Optional[str] = ...) -> None: ...

class StopRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StopReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ActRequest(_message.Message):
    __slots__ = ("observations", "action_mask", "memory", "sample", "agent")
    class ObservationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    observations: _containers.MessageMap[str, Array]
    action_mask: Array
    memory: Array
    sample: bool
    agent: str
    def __init__(self, observations: _Optional[_Mapping[str, Array]] = ..., action_mask: _Optional[_Union[Array, _Mapping]] = ..., memory: _Optional[_Union[Array, _Mapping]] = ..., sample: _Optional[bool] = ..., agent: _Optional[str] = ...) -> None: ...

class ActReply(_message.Message):
    __slots__ = ("actions", "memory")
    class ActionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    actions: _containers.MessageMap[str, Array]
    memory: Array
    def __init__(self, actions: _Optional[_Mapping[str, Array]] = ..., memory: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
