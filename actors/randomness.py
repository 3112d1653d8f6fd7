"""The random streams of actors and environments, and the noise that the acting graph samples with."""

import random
from collections.abc import Sequence

import numpy as np

from greenroom.core.config import Config
from greenroom.core.spec import Spec


class GlobalGenerators:
    """Within it, `random` and `np.random` follow a seed. Outside they are the caller's."""

    def __init__(self, seed: int) -> None:
        self._python = random.Random(seed).getstate()
        self._numpy: np.random.BitGenerator = np.random.MT19937(seed)
        self._depth = 0  # In a serial run, a callback may call on an environment in the middle of a fragment.

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self._swap()

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._swap()

    def _swap(self) -> None:
        python, numpy = random.getstate(), np.random.get_bit_generator()
        random.setstate(self._python)
        np.random.set_bit_generator(self._numpy)
        self._python, self._numpy = python, numpy


def streams(seed: int, spawn_key: Sequence[int], actor: int, width: int) -> tuple[int, np.random.Generator]:
    """The seed of an actor's first environment, and the actor's own generator.

    Vector environments count up from one 31-bit seed, so each actor gets its own stretch of seeds.
    """
    root = np.random.SeedSequence(seed, spawn_key=(len(spawn_key), *spawn_key))
    own = np.random.SeedSequence(seed, spawn_key=(*root.spawn_key, actor))
    return int(root.generate_state(1)[0] >> 2) + actor * width, np.random.default_rng(own)


def draw_noise(spec: Spec, batch: tuple[int, ...], generator: np.random.Generator | None) -> np.ndarray:
    """Gumbel noise for each option, then normal noise; without a generator, the zeros that act greedily."""
    if generator is None:
        return np.zeros((*batch, spec.mask_size + spec.continuous_size), np.float32)
    # An exponential draw can be exactly 0, and infinite noise would beat a mask.
    gumbel = -np.log(generator.standard_exponential((*batch, spec.mask_size), np.float32) + np.float32(1e-30))
    return np.concatenate(
        [gumbel, generator.standard_normal((*batch, spec.continuous_size), np.float32)], axis=-1
    )


def preferred_actions(spec: Spec, preferences: np.ndarray) -> list[np.ndarray]:
    """For each row of [N, options], the option of each choice that has most, and draws from any Box."""
    best = (options.argmax(axis=1) for options in np.split(preferences, spec.choices.cumsum()[:-1], axis=1))
    return [
        np.stack([next(best) for _ in range(leaf.size)], axis=1).reshape(-1, *leaf.shape) + leaf.start
        if leaf.is_categorical
        else np.array([leaf.space.sample() for _ in preferences])
        for leaf in spec.actions
    ]


class NoiseProcess:
    """Makes each environment's noise last: a Box's as an AR(1) process, or without a Box by holding it.

    Neither changes its distribution, so each action by itself has the log-probability that is recorded.
    """

    def __init__(self, spec: Spec, places: np.ndarray, generator: np.random.Generator) -> None:
        """The environment at place 0 gets the whole correlation, and the one at place 1 none."""
        self._dimensions, self._places, self._random = spec.continuous_size, places[:, None], generator
        self._last = np.full((len(places), self._dimensions or spec.mask_size), np.nan, np.float32)

    def correlate(
        self, noise: np.ndarray, correlation: float, rows: np.ndarray | slice = slice(None)
    ) -> None:
        """Changes fresh noise [T, B, options + dimensions] in place, for all environments or for some."""
        if not correlation:
            return
        kept = np.tile(1 - (1 - correlation) ** (1 - self._places[rows]), (len(noise), 1, 1)).astype(
            np.float32
        )
        if self._dimensions:
            noise = noise[..., -self._dimensions :]
        else:  # A mix of two Gumbel variates is none, so all or nothing is kept.
            kept[:] = self._random.random(kept.shape) < kept
        last = self._last[rows]
        kept[0, np.isnan(last[:, 0])], last = 0, np.nan_to_num(last)
        for now, share, fresh in zip(noise, kept, np.sqrt(1 - kept**2), strict=True):
            now[:] = last = share * last + fresh * now
        self._last[rows] = last


def spread_epsilon(epsilon: float, places: np.ndarray, config: Config) -> np.ndarray:
    """Each environment's ε [B, 1], by its place from 0, which explores most, to 1."""
    return np.float32(epsilon) ** (1 + config.epsilon_spread * places[:, None].astype(np.float32))
