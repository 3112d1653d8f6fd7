"""A game's agents, their spaces, and the policies that play them."""

import dataclasses
import fnmatch
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, MultiDiscrete, Tuple

from greenroom.core import spaces
from greenroom.core.config import Config
from greenroom.core.errors import UsageError, suggest
from greenroom.core.spaces import Leaf
from greenroom.core.spec import Spec, check_keys

MOST_AGENTS = 4096


class Agent(NamedTuple):
    name: str
    kind: int  # Agents with equal spaces are of one kind.
    policy: str | None  # An opponent needs none.
    learns: bool


@dataclasses.dataclass(frozen=True)
class GameSpec(Spec):
    """Its own spaces are those of the most demanding policy, which the defaults follow."""

    roster: Sequence[Agent] = ()
    kinds: Sequence[Spec] = ()
    has_state: bool = False  # Whether a central critic sees the game's own state, or else all observations.

    @classmethod
    def of(
        cls,
        own_spaces: Mapping[str, tuple[Space, Space]],
        components: Sequence[str],
        config: Config,
        state_space: Space | None = None,
    ) -> GameSpec:
        """Takes each agent's observation and action space."""
        names = list(own_spaces)
        if not 0 < len(names) <= MOST_AGENTS:
            raise UsageError(f"The game has {len(names):,} agents, and needs from 1 to {MOST_AGENTS:,}.")
        kinds, kind_of = _kinds(own_spaces, components, config)
        fixed = matched("opponents", config.opponents, names)
        chosen = matched("policies", config.policies, names) if config.policies else _by_kind(kind_of)
        roster = [Agent(name, kind_of[name], chosen.get(name), name not in fixed) for name in names]
        _check_roster(roster, kinds)
        has_state = config.central_critic and state_space is not None
        if config.central_critic and not has_state:
            state_space = _all_observations(roster, kinds)
        return cls._joined(roster, kinds, state_space if config.central_critic else None, has_state)

    @classmethod
    def _joined(
        cls, roster: Sequence[Agent], kinds: Sequence[Spec], state_space: Space | None, has_state: bool
    ) -> GameSpec:
        lead = max(
            (kinds[agent.kind] for agent in roster if agent.learns),
            key=lambda kind: (kind.has_images, kind.continuous_size, kind.has_sequences),
        )
        own = {field.name: getattr(lead, field.name) for field in dataclasses.fields(Spec)}
        own["state_space"] = state_space
        return cls(**own, roster=roster, kinds=kinds, has_state=has_state)

    @cached_property
    def agents(self) -> Sequence[str]:
        return [agent.name for agent in self.roster]

    @cached_property
    def members(self) -> Mapping[str, Sequence[int]]:
        """The agents in the seats of each policy that learns. An opponent may hold one of them."""
        learning = dict.fromkeys(agent.policy for agent in self.roster if agent.learns and agent.policy)
        return {
            policy: [index for index, agent in enumerate(self.roster) if agent.policy == policy]
            for policy in learning
        }

    @cached_property
    def policies(self) -> Mapping[str, Spec]:
        return {
            policy: dataclasses.replace(
                self.kind_of(agents[0]), seats=len(agents), state_space=self.state_space
            )
            for policy, agents in self.members.items()
        }

    @cached_property
    def sides(self) -> Sequence[Sequence[int]]:
        """Who plays together under self-play: those of one policy and one name but for a number."""
        teams: dict[tuple, list[int]] = {}
        for index, agent in enumerate(self.roster):
            if agent.learns:
                teams.setdefault((agent.policy, _stem(agent.name)), []).append(index)
        first, *others = teams.values()
        return [first, *others] if others else [[agent] for agent in first]

    def kind_of(self, agent: int) -> Spec:
        return self.kinds[self.roster[agent].kind]

    def learners(self, policy: str) -> list[int]:
        return [agent for agent in self.members[policy] if self.roster[agent].learns]

    def columns(self, policy: str) -> int:
        return len(self.learners(policy))

    def place_of(self, agent: str | None) -> tuple[int, int]:
        trained = [one.name for one in self.roster if one.learns]
        name = trained[0] if agent is None and len(trained) == 1 else str(agent)
        if name not in trained:
            problem = "was an opponent" if name in self.agents else "is not in the game"
            problem = "The run has several agents" if agent is None else f"The agent {name!r:.100} {problem}"
            raise UsageError(f"{problem}. Name one of those that it trained: {', '.join(trained):.300}.")
        index = self.agents.index(name)
        policy = str(self.roster[index].policy)
        return list(self.members).index(policy), self.members[policy].index(index)

    def check_exact(self) -> None:
        for kind in self.kinds:
            kind.check_exact()

    def to_json(self) -> dict[str, Any]:
        return {
            "agents": [[agent.name, agent.kind] for agent in self.roster],
            "spaces": [kind.to_json() for kind in self.kinds],
            "policies": {policy: list(agents) for policy, agents in self.members.items()},
            "state": None if self.state_space is None else [spaces.to_json(self.state_space), self.has_state],
            "opponents": [agent.name for agent in self.roster if not agent.learns],
        }


def spec_from_json(description: dict[str, Any]) -> Spec:
    if "agents" not in description:
        return Spec.from_json(description)
    policy_of = {agent: policy for policy, agents in description["policies"].items() for agent in agents}
    roster = [
        Agent(name, kind, policy_of.get(index), name not in description["opponents"])
        for index, (name, kind) in enumerate(description["agents"])
    ]
    state, has_state = description["state"] or (None, False)
    kinds = list(map(Spec.from_json, description["spaces"]))
    return GameSpec._joined(roster, kinds, state and spaces.from_json(state), has_state)


def by_policy(spec: Spec, config: Config) -> list[tuple[Spec, Config]]:
    """Each policy learns as a single agent would, with its agents as environments and its share of replay."""
    if not spec.agents:
        return [(spec, config)]
    total, parts = sum(map(spec.columns, spec.policies)), []
    for index, (policy, own) in enumerate(spec.policies.items()):
        columns = spec.columns(policy)
        changes = {"num_envs": config.num_envs * columns, "seed": config.seed + (index << 32)}
        for name in ("replay_size", "replay_start") if config.replay_size else ():
            changes[name] = -(-getattr(config, name) * columns // total)
        parts.append((own, config.model_copy(update=changes)))
    return parts


def matched[Value](setting: str, patterns: Mapping[str, Value], names: Sequence[str]) -> dict[str, Value]:
    """For each name that has one, the value under the name itself, or else under the first that fits."""
    found: dict[str, Value] = {}
    for pattern, value in patterns.items():
        fitting = [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        if not fitting:
            raise UsageError(
                f"{setting}: {pattern!r} fits none of the agents, which are "
                f"{', '.join(names):.300}.{suggest(pattern, names)}"
            )
        found = dict.fromkeys(fitting, value) | found
    return {name: patterns.get(name, found[name]) for name in names if name in found}


def _kinds(
    own_spaces: Mapping[str, tuple[Space, Space]], components: Sequence[str], config: Config
) -> tuple[list[Spec], dict[str, int]]:
    distinct: list[tuple[Space, Space]] = []
    for name, pair in own_spaces.items():
        if not all(isinstance(space, Space) for space in pair):
            raise UsageError(f"The spaces of the agent {name!r} must be from gymnasium.spaces.")
        distinct += [] if pair in distinct else [pair]
    kind_of = {name: distinct.index(pair) for name, pair in own_spaces.items()}
    parts = [spaces.part_names(observation_space) for observation_space, _ in distinct]
    for setting in ("ignore_keys", "critic_keys"):
        check_keys(setting, getattr(config, setting), set().union(*parts))
    kinds = []
    for kind, (pair, own) in enumerate(zip(distinct, parts, strict=True)):
        ignored, hidden = (
            [key for key in keys if key in own] for keys in (config.ignore_keys, config.critic_keys)
        )
        try:
            kinds.append(Spec(*pair, ignored, components, None, config.max_sequence_length, hidden))
        except UsageError as error:
            name = next(name for name in kind_of if kind_of[name] == kind)
            raise UsageError(f"The agent {name!r}: {error}") from None
    return kinds, kind_of


def _by_kind(kind_of: Mapping[str, int]) -> dict[str, str]:
    """Each kind's policy is named for what its agents' names start with."""
    named: dict[int, str] = {}
    for kind in dict.fromkeys(kind_of.values()):
        names = [name for name in kind_of if kind_of[name] == kind]
        policy = _stem(os.path.commonprefix(names)) or "shared"  # noqa: RUF071
        named[kind] = f"{policy}_{kind}" if policy in named.values() else policy
    return {name: named[kind] for name, kind in kind_of.items()}


def _stem(name: str) -> str:
    return name.rstrip("0123456789").rstrip("_- ")


def _check_roster(roster: Sequence[Agent], kinds: Sequence[Spec]) -> None:
    first: dict[str | None, Agent] = {}
    for agent in roster:
        if agent.learns and not agent.policy:
            raise UsageError(f"policies: no pattern covers the agent {agent.name!r}.")
        if agent.policy and agent.kind != (other := first.setdefault(agent.policy, agent)).kind:
            own, others = (kinds[one.kind] for one in (agent, other))
            raise UsageError(
                f"policies: the agent {agent.name!r} does not fit the policy {agent.policy!r}. It has "
                f"the spaces {own.observation_space} and {own.action_space}, and {other.name!r} has "
                f"{others.observation_space} and {others.action_space}."
            )
    if not any(agent.learns for agent in roster):
        raise UsageError("opponents: every agent is one, so none is left to learn.")


def _all_observations(roster: Sequence[Agent], kinds: Sequence[Spec]) -> Space:
    """One array for each leaf of each kind, however many agents there are."""
    counts = np.bincount([agent.kind for agent in roster]).tolist()
    return Tuple(
        [_stacked(leaf, count) for kind, count in zip(kinds, counts, strict=True) for leaf in kind.given]
    )


def _stacked(leaf: Leaf, count: int) -> Space:
    if leaf.is_categorical:
        return MultiDiscrete(np.tile(leaf.choices, count), start=np.tile(leaf.start.ravel(), count))
    if leaf.image_axes and leaf.dtype == np.uint8:
        return Box(0, int(leaf.space.high.max()), (count, *leaf.shape), np.uint8)
    return Box(-np.inf, np.inf, (count, *leaf.shape) if leaf.image_axes else (count * leaf.size,))
