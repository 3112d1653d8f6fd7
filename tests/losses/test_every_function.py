"""What holds for every function: the modes and dtypes it runs in, its gradients, its errors, its padding."""

import numpy as np
import pytest
import tensorflow as tf

from greenroom import losses

from .calls import CALLS, SIZES, assert_close


def calls_where(condition):
    return pytest.mark.parametrize("call", [call for call in CALLS if condition(call)], ids=str)


every_call = calls_where(lambda call: True)

WEIGHTS = np.ones([SIZES["T"], SIZES["B"]], np.float32)
WEIGHTS[[0, 3, 4, 9], 0] = WEIGHTS[6, 1] = WEIGHTS[:, 2] = 0

# Row t of these is a state, which the real step before a padded one bootstraps from.
STATES = {"values", "baseline_values", "targnet_qs", "target_policy_probs", "observations"}
STATES_OF = {
    "td_lambda": "state_values",
    "multi_baseline_td_lambda": "state_values",
    "pixel_control_loss": "action_values",
}
CONTINUATIONS = {"pcontinues", "pcont_t", "discounts", "discount_factor"}


def traced(call, inputs, unknown, jit_compile=False):
    axes = {**call.axes, "weights": "TB"}
    signature = {
        name: tf.TensorSpec([None if axis in unknown else SIZES[axis] for axis in axes[name]], value.dtype)
        for name, value in inputs.items()
    }
    return tf.function(
        call.outputs_and_gradients, input_signature=[signature], jit_compile=jit_compile, autograph=False
    )


def with_weights(call, dtype=np.float32):
    return call.inputs(dtype) | ({"weights": WEIGHTS} if call.takes_weights else {})


def test_the_table_of_calls_is_complete():
    tested_apart = {"dpg", "periodically", "periodic_target_update", "update_target_variables"}
    tested_apart |= {"LossOutput", "best_effort_shape", "assert_rank_and_shape_compatibility"}
    assert {call.name for call in CALLS} | tested_apart == set(losses.__all__)


@every_call
def test_only_the_trained_inputs_get_gradients(call):
    _, gradients = call.outputs_and_gradients(call.inputs())
    assert set(gradients) == set(call.trained.split())
    assert all(np.any(gradient) for gradient in gradients.values())


@every_call
def test_a_float64_graph_of_unknown_length_and_batch_matches_eager_float32(call):
    inputs = with_weights(call, np.float64)
    outputs, gradients = traced(call, inputs, unknown="TSB")(inputs)
    assert {output.dtype for output in outputs} <= {tf.float64, tf.int32}
    assert_close((outputs, gradients), call.outputs_and_gradients(with_weights(call)), 1e-4)


@every_call
def test_xla_with_unknown_batch_matches_eager(call):
    inputs = with_weights(call)
    assert_close(
        traced(call, inputs, "B", jit_compile=True)(inputs), call.outputs_and_gradients(inputs), 1e-4
    )


@calls_where(lambda call: call.takes_weights or sum("B" in axes for axes in call.axes.values()) > 1)
def test_an_argument_that_would_broadcast_is_refused_by_name(call):
    inputs = with_weights(call)
    axes = {**call.axes, "weights": "TB"}
    for name in [name for name in inputs if "B" in axes[name]]:
        narrow = np.take(inputs[name], [0], axes[name].index("B"))
        with pytest.raises(ValueError, match=f"^{call.name}: ") as error:
            call.outputs(inputs | {name: narrow})
        assert name in str(error.value)
        assert str(list(narrow.shape)) in str(error.value)
        assert str(error.value).count("has shape") >= 2


@calls_where(lambda call: call.takes_weights and "weights" not in call.axes)
def test_weights_of_one_change_nothing(call):
    inputs = call.inputs()
    (loss, *_), gradients = call.outputs_and_gradients(inputs | {"weights": np.ones_like(WEIGHTS)})
    (unmasked, *_), unmasked_gradients = call.outputs_and_gradients(inputs)
    assert_close(loss, unmasked)
    assert_close(gradients, unmasked_gradients)


@calls_where(lambda call: call.takes_weights)
@pytest.mark.parametrize("junk", [np.nan, np.inf, -1e30])
@pytest.mark.parametrize("terminal", [False, True])
def test_junk_in_padding_changes_no_value_or_gradient(call, junk, terminal):
    inputs = with_weights(call)
    padded = np.vstack([WEIGHTS == 0, np.ones([1, SIZES["B"]], bool)])
    arrived_in = np.vstack([np.zeros([1, SIZES["B"]], bool), WEIGHTS == 1])
    if terminal:
        for name in CONTINUATIONS & inputs.keys():
            inputs[name][padded[1:]] = 0
    bootstraps = bool(CONTINUATIONS & inputs.keys())

    spoiled = {name: value.copy() for name, value in inputs.items()}
    for name, axes in call.axes.items():
        is_state = bootstraps and (name in STATES or STATES_OF.get(call.name) == name)
        needed = arrived_in if (is_state and not terminal) or name == "observations" else np.False_
        unused = padded & ~needed
        if name == "bootstrap_value":
            spoiled[name][padded[-2] | terminal] = junk
        elif axes[:2] in ("TB", "SB") and name not in ("weights", "policies"):
            spoiled[name][unused[: len(inputs[name])]] = junk if inputs[name].dtype.kind == "f" else 99

    outputs, gradients = call.outputs_and_gradients(spoiled)
    assert_close((outputs, gradients), call.outputs_and_gradients(inputs), tolerance=0)
    for value in [*outputs, *gradients.values()]:
        if value.shape[:2] == WEIGHTS.shape:
            assert not np.any(value.numpy()[WEIGHTS == 0])
