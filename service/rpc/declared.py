"""The spaces of a run that has no environment of its own, as its config declares them."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from greenroom.actors.envs.rewards import component_names
from greenroom.core.config import Config
from greenroom.core.errors import UsageError, suggest
from greenroom.core.games import GameSpec
from greenroom.core.spaces import from_json
from greenroom.core.spec import Spec

# The keys of each type of space. The first must be given.
KEYS = {
    "Box": ("shape", "low", "high", "dtype"),
    "Discrete": ("n", "start", "dtype"),
    "MultiDiscrete": ("nvec", "start", "dtype"),
    "MultiBinary": ("n",),
    "Dict": ("spaces",),
    "Tuple": ("spaces",),
}
ROLES = ("observation_space", "action_space")
EXAMPLE = "--observation-space '{type: Box, shape: [4]}' --action-space '{type: Discrete, n: 2}'"


def declared_spec(config: Config) -> Spec:
    components, usual = component_names(None, config), {role: getattr(config, role) for role in ROLES}
    if not config.agents:
        return Spec(*_spaces(usual, ""), config.ignore_keys, components, critic_keys=config.critic_keys)
    for name, own in config.agents.items():
        if not isinstance(own, Mapping | None) or set(own or ()) - set(ROLES):
            raise UsageError(f"agents: {name!r} can only have an {' and an '.join(ROLES)}.")
    own_spaces = {
        str(name): _spaces(usual | dict(own or {}), f"{name}'s ") for name, own in config.agents.items()
    }
    return GameSpec.of(own_spaces, components, config)


def _spaces(described: Mapping[str, Any], whose: str) -> tuple[Space, Space]:
    if not all(described.values()):
        raise UsageError(f"A run without --env needs {whose or 'its '}spaces, as in {EXAMPLE}.")
    observation_space, action_space = (_space(described[role], whose + role) for role in ROLES)
    return observation_space, action_space


def _space(description: Any, where: str) -> Space:
    if not isinstance(description, Mapping) or "type" not in description:
        raise UsageError(f"{where} needs a type, one of {', '.join(KEYS)}, as in {EXAMPLE}.")
    given = dict(description)
    kind = str(given.pop("type"))
    if kind == "Space":  # How Spec writes a part that is ignored.
        return Space()
    if kind not in KEYS:
        raise UsageError(f"{where} has the type {kind!r}, none of {', '.join(KEYS)}.{suggest(kind, KEYS)}")
    for key in given.keys() - KEYS[kind]:
        raise UsageError(f"{where}: a {kind} has no {key!r}, only {', '.join(KEYS[kind])}.")
    try:
        if kind == "Box":
            given = _box(given)
        if KEYS[kind][0] not in given:
            raise UsageError(f"{where}: a {kind} needs {KEYS[kind][0]!r}.")
        return _nest(kind, given["spaces"], where) if "spaces" in given else _leaf(kind, given)
    except UsageError:
        raise
    except (AssertionError, OverflowError, TypeError, ValueError, RuntimeWarning) as error:
        raise UsageError(f"{where} is no {kind}: {error}") from None


def _nest(kind: str, children: Any, where: str) -> Space:
    if kind == "Tuple":
        return spaces.Tuple([_space(child, f"{where}/{index}") for index, child in enumerate(children)])
    # A mapping is sorted, as in Gymnasium, so that rewriting config.yaml cannot change the order of a mask.
    pairs = sorted(children.items()) if isinstance(children, Mapping) else children
    return spaces.Dict([(str(key), _space(child, f"{where}/{key}")) for key, child in pairs])


def _leaf(kind: str, given: dict[str, Any]) -> Space:
    # NumPy only warns of a bound that its dtype cannot hold.
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        space = from_json({"type": kind, **given})
    if 0 in (space.shape or ()):
        raise ValueError("it has no elements")
    return space


def _box(given: dict[str, Any]) -> dict[str, Any]:
    """Without bounds a Box spans its dtype. Bounds that are lists give the shape."""
    dtype = np.dtype(given.get("dtype", "float32"))
    widest = (-np.inf, np.inf)
    if dtype.kind != "f":
        widest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    box = {"low": widest[0], "high": widest[1], **given, "dtype": dtype.name}
    if shape := np.broadcast_shapes(np.shape(box["low"]), np.shape(box["high"])):
        box.setdefault("shape", shape)
    if isinstance(box.get("shape"), int):
        box["shape"] = [box["shape"]]
    return box
