"""How a config cuts experience into gradient steps."""

from typing import NamedTuple

from greenroom.core.config import Config


class Batching(NamedTuple):
    # Whether a minibatch holds whole unrolls, rather than single steps from anywhere in the batch.
    by_sequence: bool
    items: int  # unrolls or steps in the batch of one update
    epochs: int
    minibatches: int

    @classmethod
    def of(cls, config: Config) -> "Batching":
        if config.replay_size:
            unrolls = max(round(config.batch_size / config.unroll_length), 1)
            minibatches = max(round(config.replay_ratio * config.num_envs / unrolls), 1)
            return cls(True, unrolls * minibatches, 1, minibatches)
        by_sequence = bool(config.memory or config.pixel_control) or ":" in config.algo
        items = config.num_envs * (1 if by_sequence else config.unroll_length)
        return cls(by_sequence, items, config.epochs, config.minibatches)
