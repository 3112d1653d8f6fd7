"""One small, valid call of every pure function, for the tests that hold for all of them."""

import inspect
import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
import tree

from greenroom import losses

# All different, so that a mixed-up axis shows. S is T + 1.
SIZES = {"T": 10, "S": 11, "B": 3, "A": 4, "K": 2, "M": 5, "N": 6, "H": 7, "W": 8, "R": 3, "C": 4, "1": 1}


class Normal:
    """A Gaussian of unit variance."""

    event_shape = tf.TensorShape([])

    def __init__(self, mean):
        self.mean, self.batch_shape = mean, mean.shape

    def log_prob(self, value):
        return -0.5 * (tf.square(value - self.mean) + math.log(2 * math.pi))

    def entropy(self):
        return tf.ones_like(self.mean) * 0.5 * math.log(2 * math.pi * math.e)


@dataclass
class Call:
    """`arguments` reads "name:axes:kind ...". `trained` are those that the first output has gradients for."""

    name: str
    arguments: str
    trained: str
    settings: dict | None = None

    def __str__(self):
        return self.name

    @property
    def axes(self):
        return {each.split(":")[0]: each.split(":")[1] for each in self.arguments.split()}

    @property
    def takes_weights(self):
        return "weights" in inspect.signature(getattr(losses, self.name)).parameters

    def inputs(self, dtype=np.float32):
        rng = np.random.default_rng(0)
        inputs = {}
        for argument in self.arguments.split():
            name, axes, *kind = argument.split(":")
            shape = [SIZES[axis] for axis in axes]
            if kind == ["action"]:
                inputs[name] = rng.integers(SIZES["A"], size=shape, dtype=np.int32)
            elif kind == ["atoms"]:
                inputs[name] = np.linspace(-2, 2, *shape, dtype=dtype)
            else:
                inputs[name] = np.asarray(
                    rng.uniform(0.1, 1, shape) if kind == ["unit"] else rng.normal(size=shape), dtype
                )
        return inputs

    def outputs(self, inputs):
        arguments = {**inputs, **(self.settings or {})}
        if "policies" in arguments:
            arguments["policies"] = Normal(tf.convert_to_tensor(arguments["policies"]))
        result = getattr(losses, self.name)(**arguments)
        return [each for each in tree.flatten(getattr(result, "probs", result)) if each is not None]

    def outputs_and_gradients(self, inputs):
        """Also returns the gradient of the first output's squares for each float input that has one."""
        tensors = {name: tf.convert_to_tensor(value) for name, value in inputs.items()}
        floats = {name: value for name, value in tensors.items() if value.dtype.is_floating}
        with tf.GradientTape() as tape:
            tape.watch(floats)
            outputs = self.outputs(tensors)
            total = tf.reduce_sum(tf.square(outputs[0] + 1))
        gradients = tape.gradient(total, floats)
        return outputs, {name: gradient for name, gradient in gradients.items() if gradient is not None}


_STEP = "r_t:B pcont_t:B:unit"
_Q = f"q_tm1:BA a_tm1:B:action {_STEP}"
_QS = "q_tm1:TBA a_tm1:TB:action r_t:TB pcont_t:TB:unit lambda_:TB:unit"
_ATOMS = f"atoms_tm1:M:atoms atoms_t:N:atoms {_STEP}"
_DIST_Q = f"{_ATOMS} logits_q_tm1:BAM a_tm1:B:action logits_q_t:BAN"
_RETURNS = "rewards:TB pcontinues:TB:unit lambda_:TB:unit"
_BASELINE = f"{_RETURNS} bootstrap_value:B"
_OFF_POLICY = "values:TB rewards:TB discounts:TB:unit bootstrap_value:B lambda_:TB:unit"
_SOFTMAX = "policy_logits:TBA actions:TB:action"
_GAUSSIAN = "policies:TB actions:TB"
_CORE = f"{_QS} target_policy_t:TBA:unit behaviour_policy_t:TB:unit targnet_q_t:TBA a_t:TB:action"
_KL = "dist1_mean:BK dist1_covariance_or_scale:BK:unit dist2_mean:BK dist2_covariance_or_scale:BK:unit"

CALLS = [
    Call("td_learning", f"v_tm1:B {_STEP} v_t:B", "v_tm1"),
    Call("qv_max", f"v_tm1:B {_STEP} q_t:BA", "v_tm1"),
    Call("generalized_lambda_returns", f"values:TB {_BASELINE}", ""),
    Call("td_lambda", f"state_values:TB {_BASELINE}", "state_values"),
    Call(
        "multi_baseline_td_lambda",
        "state_values:TBK rewards:TBK pcontinues:TB:unit bootstrap_value:BK "
        "discount:TBK:unit lambda_:K:unit scale:TBK:unit",
        "state_values scale",
    ),
    Call("qlearning", f"{_Q} q_t:BA", "q_tm1"),
    Call("double_qlearning", f"{_Q} q_t_value:BA q_t_selector:BA", "q_tm1"),
    Call("persistent_qlearning", f"{_Q} q_t:BA", "q_tm1"),
    Call("sarsa", f"{_Q} q_t:BA a_t:B:action", "q_tm1"),
    Call("sarse", f"{_Q} q_t:BA probs_a_t:BA:unit", "q_tm1"),
    Call("qv_learning", f"{_Q} v_t:B", "q_tm1"),
    Call("qlambda", f"{_QS} q_t:TBA", "q_tm1"),
    Call("sarsa_lambda", f"{_QS} q_t:TBA a_t:TB:action", "q_tm1"),
    Call("categorical_dist_qlearning", _DIST_Q, "logits_q_tm1"),
    Call("categorical_dist_double_qlearning", f"{_DIST_Q} q_t_selector:BA", "logits_q_tm1"),
    Call("categorical_dist_td_learning", f"{_ATOMS} logits_v_tm1:BM logits_v_t:BN", "logits_v_tm1"),
    Call(
        "retrace",
        f"qs:TBA targnet_qs:TBA actions:TB:action {_RETURNS} "
        "target_policy_probs:TBA:unit behaviour_policy_probs:TB:unit",
        "qs",
    ),
    Call("retrace_core", _CORE, "q_tm1"),
    Call(
        "retrace_core",
        _CORE,
        "q_tm1 r_t pcont_t lambda_ target_policy_t behaviour_policy_t targnet_q_t",
        {"stop_targnet_gradients": False},
    ),
    Call("retrace_from_importance_weights", f"{_OFF_POLICY} q_values:TB log_rhos:TB", ""),
    Call(
        "retrace_from_action_log_probs",
        f"{_OFF_POLICY} q_values:TB behaviour_action_log_probs:TB target_action_log_probs:TB",
        "",
    ),
    Call(
        "vtrace_from_importance_weights",
        "values:TBK rewards:TBK discounts:TBK:unit bootstrap_value:BK log_rhos:TB1 lambda_:K:unit",
        "",
    ),
    Call(
        "vtrace_from_logits",
        f"{_OFF_POLICY} behaviour_policy_logits:TBA target_policy_logits:TBA actions:TB:action",
        "",
    ),
    Call("discrete_policy_entropy_loss", "policy_logits:TBA", "policy_logits", {"normalise": True}),
    Call("discrete_policy_gradient", f"{_SOFTMAX} action_values:TB", "policy_logits"),
    Call("discrete_policy_gradient_loss", f"{_SOFTMAX} action_values:TB", "policy_logits"),
    Call(
        "sequence_advantage_actor_critic_loss",
        f"{_SOFTMAX} baseline_values:TB {_BASELINE}",
        "policy_logits baseline_values",
        {"entropy_cost": 0.1},
    ),
    Call("policy_entropy_loss", "policies:TB", ""),
    Call("policy_gradient", f"{_GAUSSIAN} action_values:TB", "policies"),
    Call("policy_gradient_loss", f"{_GAUSSIAN} action_values:TB", "policies"),
    Call(
        "sequence_a2c_loss",
        f"{_GAUSSIAN} baseline_values:TB {_BASELINE}",
        "policies baseline_values",
        {"entropy_cost": 0.1},
    ),
    Call("clipped_ppo_loss", "log_probs:TB behaviour_log_probs:TB advantages:TB clip::unit", "log_probs"),
    Call("pixel_control_rewards", "observations:SBHWK", "observations", {"cell_size": 2}),
    Call(
        "pixel_control_loss",
        "observations:SBHW actions:TB:action action_values:SBRCA discount_factor:TB:unit",
        "action_values",
        {"cell_size": 2, "scale": 0.5},
    ),
    Call(
        "scan_discounted_sum", "sequence:TBK decay:TB1:unit initial_value:BK", "sequence decay initial_value"
    ),
    Call("multistep_forward_view", f"{_RETURNS} state_values:TB", "rewards pcontinues state_values lambda_"),
    Call("n_step_returns", "rewards:TB pcontinues:TB:unit next_values:TB", "", {"n": 4}),
    Call("batched_index", "values:TBA indices:TB:action", "values"),
    Call("epsilon_greedy", "action_values:BA epsilon:B1:unit legal_actions_mask:BA:action", "epsilon"),
    Call("huber_loss", "input_tensor:TB", "input_tensor", {"quadratic_linear_boundary": 1.0}),
    Call("l2_project", "z_p:BN p:BN:unit z_q:M:atoms", "z_p p z_q"),
    Call(
        "factorised_kl_gaussian",
        _KL,
        "dist1_mean dist2_mean dist2_covariance_or_scale",
        {"both_diagonal": True},
    ),
    Call("signed_hyperbolic", "values:TB", "values"),
    Call("signed_parabolic", "values:TB", "values"),
    Call("masked_mean", "values:TBK weights:TB:action", "values"),
    Call("masked_moments", "values:TBK weights:TB:action", "values"),
    Call("normalize", "values:TBK weights:TB:action", "values"),
]


def assert_close(actual, expected, tolerance=1e-5):
    """Compares arrays, or tuples and dicts of them, and does not let NaN pass."""
    if isinstance(actual, tuple | list):
        for one, other in zip(actual, expected, strict=True):
            assert_close(one, other, tolerance)
    elif isinstance(actual, dict):
        assert actual.keys() == expected.keys()
        assert_close(list(actual.values()), [expected[key] for key in actual], tolerance)
    else:
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def gradient(function, value):
    """The gradient of the sum of `function(value)`."""
    value = tf.convert_to_tensor(value)
    with tf.GradientTape() as tape:
        tape.watch(value)
        result = function(value)
    return tape.gradient(result, value)
