"""How experience is cut into gradient steps."""

from typing import NamedTuple

from greenroom.core.config import Config


class Batching(NamedTuple):
    # Whether a minibatch holds whole unrolls, rather than single steps from anywhere in the batch.
    by_sequence: bool
    items: int  # unrolls or steps in the batch of one update
    epochs: int
    minibatches: int

    @classmethod
    def fresh(cls, config: Config, by_sequence: bool) -> Batching:
        items = config.num_envs * (1 if by_sequence else config.unroll_length)
        return cls(by_sequence, items, config.epochs, config.minibatches)

    @classmethod
    def replayed(cls, config: Config) -> Batching:
        unrolls = max(round(config.batch_size / config.unroll_length), 1)
        minibatches = max(round(config.replay_ratio * config.num_envs / unrolls), 1)
        minibatches *= config.batches_per_update
        return cls(True, unrolls * minibatches, 1, minibatches)

    @classmethod
    def logged(cls, config: Config) -> Batching:
        unrolls = max(round(config.batch_size / config.unroll_length), 1)
        return cls(True, unrolls * config.minibatches, config.epochs, config.minibatches)

    def steps(self, config: Config) -> int:
        """In the batch of one update."""
        return self.items * (config.unroll_length if self.by_sequence else 1)
