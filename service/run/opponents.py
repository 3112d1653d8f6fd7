"""Loads the opponents that a config names, in the driver, since actors may not see their folders."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from greenroom.actors.play.players import OPTIONAL_ARGUMENTS, wanted_arguments
from greenroom.actors.play.seating import Opponent, Trained
from greenroom.core import own_code
from greenroom.core.errors import UsageError
from greenroom.core.games import GameSpec, matched, spec_from_json
from greenroom.core.setting_types import RANDOM
from greenroom.core.spec import Spec
from greenroom.learner.checkpoints import Checkpoint
from greenroom.run import saved
from greenroom.storage.run_folder import RunFolder


def load(spec: Spec, patterns: Mapping[str, str]) -> tuple[Opponent, ...]:
    if not patterns:
        return ()
    if not isinstance(spec, GameSpec):
        raise UsageError("opponents need an environment with several agents.")
    named = matched("opponents", patterns, spec.agents)
    if len(named) == len(spec.agents):
        raise UsageError(
            "opponents: with those of the run, every agent is one, so none is left for its policy."
        )
    read = functools.cache(_checkpoint)
    groups: dict[tuple[str, int, int], dict[int, int]] = {}
    for agent, (name, kind, *_) in enumerate(spec.roster):
        if source := named.get(name):
            policy, seat = (
                _place(read(source), source, spec, agent) if Path(source).is_absolute() else (-1, 0)
            )
            groups.setdefault((source, kind, policy), {})[agent] = seat
    return tuple(
        Opponent(list(seats), _trained(read(source), policy, seats) if policy >= 0 else _function(source))
        for (source, _, policy), seats in groups.items()
    )


def _checkpoint(folder: str) -> Checkpoint:
    try:
        return RunFolder.existing(folder).latest_checkpoint()
    except UsageError as error:
        raise UsageError(
            f"opponents: {error} An opponent is random, a run folder or module:function."
        ) from None


def _place(checkpoint: Checkpoint, folder: str, spec: GameSpec, agent: int) -> tuple[int, int]:
    """The other run's policy and seat: those of the same agent, or else of the first with the same spaces."""
    other, name, own = spec_from_json(checkpoint.spec), spec.agents[agent], spec.kind_of(agent).to_json()
    trained: Sequence[str | None] = (
        [one.name for one in other.roster if one.learns] if isinstance(other, GameSpec) else [None]
    )
    policies = list(other.policies.values())
    for candidate in sorted(trained, key=lambda candidate: candidate != name):
        policy, seat = other.place_of(candidate)
        theirs = policies[policy].to_json()
        if all(theirs[space] == own[space] for space in ("observation_space", "action_space")):
            return policy, seat
    raise UsageError(f"opponents: {folder} has no policy with the spaces of the agent {name!r}.")


def _trained(checkpoint: Checkpoint, policy: int, seats: Mapping[int, int]) -> Trained:
    spec = list(spec_from_json(checkpoint.spec).policies.values())[policy]
    return Trained(
        spec, saved.graphs(checkpoint)[policy]["act"], saved.weights(checkpoint, best=False), seats
    )


def _function(name: str) -> Callable[..., Any] | None:
    if name == RANDOM:
        return None
    function = own_code.load(name, "opponents")
    try:
        wanted_arguments(function)
    except TypeError, ValueError:
        raise UsageError(
            f"opponents: {name} must be a function of the observation. It may also take "
            f"{', '.join(OPTIONAL_ARGUMENTS)}, by those names."
        ) from None
    return function
