"""An algorithm of your own: Q(λ) on fresh rollouts, with no replay and no target network.

python examples/own_algorithm.py
greenroom train --env CartPole-v1 --algo own_algorithm:FreshQ --epochs 4     (from this folder)
"""

import tensorflow as tf

import greenroom
from greenroom import losses
from greenroom.core.config import Config
from greenroom.core.rollout import Rollout
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import Algorithm, Decision, Loss, Step, Trained
from greenroom.learner.encoders import Inputs
from greenroom.learner.networks import Torso, dense, over_time


class FreshQ(Algorithm):
    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        self.torso = Torso(spec, config)
        self.head = dense(self.torso.width, spec.mask_size)
        self.optimisers = {"q": Trained([self.torso, self.head], config.learning_rate)}

    def act(
        self, inputs: Inputs, memory: tf.Tensor, masks: tf.Tensor, noise: tf.Tensor, epsilon: tf.Tensor
    ) -> Decision:
        features, memory = self.torso.step(inputs, memory)
        log_probs = losses.epsilon_greedy(self.head(features), epsilon, masks).logits
        actions = tf.argmax(log_probs + noise, -1, tf.int32)  # The noise is Gumbel, so this samples.
        return Decision([actions], losses.batched_index(log_probs, actions), memory)

    def loss(self, rollout: Rollout, step: Step) -> Loss:
        features = self.torso.unroll(self.preprocessor.inputs(rollout.states), rollout)
        q = over_time(self.head(features), rollout)  # [T+1, B, actions]
        legal_q = tf.where(rollout.masks, q, float("-inf"))
        rewards, continuations = self.rewards_and_continuations(rollout)
        step_losses, extra = losses.qlambda(
            q[:-1],
            rollout.actions[0],
            rewards,
            continuations,
            legal_q[1:],
            self.config.lambda_[0],
            weights=rollout.weights,
        )
        return Loss(
            terms={"q": losses.masked_mean(step_losses, rollout.weights)},
            statistics={"target": losses.masked_mean(extra.target, rollout.weights)},
        )


if __name__ == "__main__":
    sizes = {"num_envs": 32, "unroll_length": 32, "epochs": 4, "minibatches": 4, "activation": "relu"}
    learning = {"learning_rate": 2e-3, "lambda_": 0.8, "epsilon_end": 0.25, "epsilon_steps": 100_000}
    result = greenroom.train("CartPole-v1", algo=FreshQ, steps=500_000, **sizes, **learning)
    print(f"Greedy return: {greenroom.evaluate(result.run_dir)['return_mean']:.0f}")
