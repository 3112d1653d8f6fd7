"""What a run takes from an earlier one, by init_from or by resuming, and what must then stay as it was."""

from collections.abc import Mapping
from typing import Any

from greenroom.actors.envs import registry
from greenroom.core import own_code
from greenroom.core.config import Common, Config, checked
from greenroom.core.errors import UsageError
from greenroom.core.games import spec_from_json
from greenroom.core.heads import Heads
from greenroom.core.spec import Spec
from greenroom.learner.algorithms import registry as algorithms
from greenroom.learner.algorithms.bc import BC
from greenroom.learner.checkpoints import Checkpoint
from greenroom.run import resolving, trust

RIVALS = ("opponents", "self_play")
# Under other values, a return means something else.
TASK = ("env_kwargs", "wrappers", "reward_weights", *RIVALS)
OBJECTIVE = ("discount", "cost_limits", "clip_rewards", "pixel_control")
SPACES = ("observation_space", "action_space", "agents")


def inherited(source: Checkpoint, given: Mapping[str, Any]) -> dict[str, Any]:
    """What a run takes from the one that it starts from: the network, the task and the objective."""
    earlier = checked(Config, source.config)
    trust.check(
        earlier,
        {*trust.ENVIRONMENT, *trust.NETWORK, *(() if given.keys() & RIVALS else RIVALS)} - given.keys(),
    )
    values = earlier.to_dict()
    algorithm = resolving.algorithm_of(values | dict(given))
    network = _network_defaults(algorithm)
    values, names = network | values, {"env", "algo", *TASK, *OBJECTIVE, *network}
    if is_cloned(source, checked(Common, {"algo": given.get("algo", earlier.algo)}).algo):
        names = {"env", *TASK, "reward_keys", *_policy_defaults()}
    elif algorithm.is_offline:
        names.add("dataset")
    if given.keys() & RIVALS:  # The one stands in for the other.
        names -= set(RIVALS)
    env = checked(Common, {"env": given.get("env", earlier.env)}).env
    if not env:
        names = names - {"env_kwargs", "wrappers"} | set(SPACES)
    elif env != earlier.env:  # Another environment keeps the keywords that it takes too.
        other = registry.recipe(checked(Config, {"env": env, "serial": True}))
        values["env_kwargs"] = {key: value for key, value in earlier.env_kwargs.items() if other.takes(key)}
    return {name: values[name] for name in names & values.keys() & resolving.fields_of(algorithm).keys()}


def is_cloned(source: Checkpoint, algo: str) -> bool:
    """Whether a run of that algorithm takes only the policy of the source."""
    return checked(Config, source.config).is_offline and algo != source.config["algo"]


def clone(config: Config, spec: Spec, source: Checkpoint) -> tuple[Spec, Config]:
    """The spec and config with which the source's networks are built again."""
    trust.check(checked(Config, source.config), trust.NETWORK)
    own, earlier = spec_from_json(source.spec), resolving.restored(source.config, {})
    if not issubclass(algorithms.find(earlier.algo), BC):
        raise UsageError(f"Only {earlier.algo} can start from that run, since it is no subclass of BC.")
    fixed = {name: default for name, default in _policy_defaults().items() if name != "ignore_keys"}
    check_unchanged(fixed, config, source, "with init_from")
    spec.check_fits(own, "that of init_from")
    return own, earlier


def check_same_spec(spec: Spec, checkpoint: Checkpoint) -> None:
    # Logs seldom know their observations' bounds.
    if checkpoint.config.get("dataset") and not checkpoint.config.get("env"):
        return spec.check_fits(spec_from_json(checkpoint.spec), "the one that the run was trained with")
    described = spec.to_json()
    for part in {**described, **checkpoint.spec}:
        if part != "opponents" and described.get(part) != checkpoint.spec.get(part):
            verb = "are not those" if part.endswith("s") else "is not the one"
            raise UsageError(f"The environment's {part} {verb} that the run was trained with.")


def check_same_network(config: Config, spec: Spec, checkpoint: Checkpoint, when: str) -> None:
    earlier = checked(Config, checkpoint.config)
    check_unchanged(_network_defaults(algorithms.find(config.algo)), config, checkpoint, when)
    if config.cost_limits.keys() != earlier.cost_limits.keys():
        raise UsageError(
            f"The keys of cost_limits cannot change {when}: the run has {[*earlier.cost_limits]}."
        )
    check_same_spec(spec, checkpoint)
    if bool(getattr(config, "pixel_control", 0)) != bool(getattr(earlier, "pixel_control", 0)):
        raise UsageError(f"pixel_control cannot be turned on or off {when}.")
    if Heads(config, spec).count != (count := Heads(earlier, spec).count):
        raise UsageError(f"The number of discounts cannot change {when}: the run has {count}.")


def check_unchanged(defaults: Mapping[str, Any], config: Config, checkpoint: Checkpoint, when: str) -> None:
    values = config.to_dict("json")
    for name, default in defaults.items():
        value = checkpoint.config.get(name, list(default) if isinstance(default, tuple) else default)
        is_given_again = isinstance(value, str) and own_code.is_local(value)
        if values[name] != value and not is_given_again:
            raise UsageError(f"{name} cannot change {when}: the run has {value!r}.")


def _network_defaults(algorithm: Any) -> dict[str, Any]:
    """The settings that shape the network. A run from before one of them had its plain default."""
    traits = Common.traits() | algorithms.settings_of(algorithm).traits()
    fields = resolving.fields_of(algorithm)
    return {name: fields[name].default for name, trait in traits.items() if trait.shapes_network}


def _policy_defaults() -> dict[str, Any]:
    """Those of them that shape the policy of any algorithm."""
    names = [name for name, trait in Common.traits().items() if trait.shapes_network]
    return {
        name: Common.by_name()[name].default for name in names if name not in ("curiosity", "reward_keys")
    }
