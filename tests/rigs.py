"""A learner and an actor side by side, with nothing between them."""

import envs  # noqa: F401
import tensorflow as tf
from gymnasium.envs.registration import EnvSpec

from greenroom.actors.actor import Actor
from greenroom.actors.envs import probe, registry
from greenroom.core.config import canonical
from greenroom.core.messages import Weights
from greenroom.learner.export.graphs import export_with_example
from greenroom.learner.learner import Learner
from greenroom.learner.update import batches
from greenroom.run import resolving


def resolved(env, **given):
    given = canonical({"env": env.id if isinstance(env, EnvSpec) else env, "serial": True} | given)
    config = resolving.validate(given)
    recipe = registry.Recipe(env) if isinstance(env, EnvSpec) else registry.recipe(config)
    spec = probe.examine(recipe, config, times_steps=not (config.serial or config.address))
    return recipe, spec, resolving.resolve(given, spec)


class Rig:
    def __init__(self, env, **given):
        small = {"num_envs": 4, "unroll_length": 8, "hidden": [8]}
        self.recipe, self.spec, self.config = resolved(env, **small | given)
        self.learner = Learner(self.spec, self.config)
        self.algorithm = self.learner.algorithm
        graphs, self.example = export_with_example(self.learner)
        self.graph = graphs["act"]
        self.actor = self.new_actor()
        self.version = 0

    def new_actor(self, index=0, spawn_key=()):
        actor = Actor(self.recipe, self.config, index, spawn_key)
        actor.load([self.graph], [self.example])
        return actor

    def collect(self, epsilon=0.5, noise_correlation=0.0):
        return self.actor.collect(Weights(self.version, self.learner.vector, epsilon, noise_correlation))

    def update(self, rollout, **options):
        self.version += 1
        result = self.learner.update(rollout, self.version, 0, **options)
        return result and self.learner.name_metrics(result.metrics)

    def unpacked(self, rollout):
        return batches.unpack(tf.nest.map_structure(tf.constant, rollout), self.spec)

    def using_weights(self):
        saved = self.learner.save()
        return self.learner.layout.using(
            {name: saved[f"weights/{name}"] for name in self.learner.layout.groups}
        )

    def targets(self, rollout):
        """What the algorithm prepares from a rollout with the learner's present weights."""
        with self.using_weights():
            return {name: t.numpy() for name, t in self.algorithm.prepare(self.unpacked(rollout))[0].items()}

    def values(self, rollout):
        with self.using_weights():
            return self.algorithm._evaluate(self.unpacked(rollout))[2].numpy()
