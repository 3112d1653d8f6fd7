import multiprocessing
import pickle

import envs
import numpy as np
import pytest
import tree
from gymnasium import spaces

import greenroom

QUICK = {"steps": 3000, "num_envs": 16, "unroll_length": 16, "hidden": [16], "learning_rate": 0.01}


def test_a_batch_is_acted_on_as_its_rows_are_each_with_its_own_memory(train):
    policy = train("envs:Recall-v0", memory="gru", **QUICK).policy
    observations, alone = np.random.default_rng(0).normal(size=(6, 5, 2)), []
    for column in range(5):
        policy.reset()
        for t in range(6):
            policy.reset() if (t, column) == (3, 1) else None
            alone.append((policy.value(observations[t, column])[0], policy.act(observations[t, column])))
    with pytest.raises(greenroom.UsageError, match=r"remembers 1 episode\(s\), and got 5"):
        policy.act(observations[0])
    policy.reset()
    together = []
    for t in range(6):
        policy.reset((np.arange(5) == 1) & (t == 3))
        together.append((policy.value(observations[t])[:, 0], policy.act(observations[t])))
    np.testing.assert_allclose(np.transpose(together, (2, 0, 1)).reshape(-1, 2), alone, atol=1e-5)


def test_a_nested_batch_is_a_list_or_a_nest_of_arrays(train):
    from gymnasium.vector import SyncVectorEnv

    policy = train("envs:Nested-v0", ignore_keys="note", **QUICK).policy
    batch, _ = SyncVectorEnv([envs.Nested] * 8).reset(seed=0)
    each = [envs.Nested().reset(seed=seed)[0] for seed in range(8)]
    expected = [policy.act(one) for one in each]
    assert policy.act(batch).tolist() == policy.act(each).tolist() == expected and len(set(expected)) > 1
    first = policy.spec.observations[0].path[0]
    with pytest.raises(greenroom.UsageError, match=r"batches of \[3, 8\]"):
        policy.act(batch | {first: tree.map_structure(lambda part: part[:3], batch[first])})


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_probabilities_are_those_of_sampling(train, algo):
    policy = train(
        "envs:Masked-v0", algo=algo, **QUICK | {"epsilon_steps": 4000} if algo == "dqn" else QUICK
    ).policy
    mask = [1, 0, 1, 1, 0]
    probabilities = policy.probabilities([0.0], mask)
    assert probabilities.sum() == pytest.approx(1, abs=1e-5) and probabilities[[1, 4]].tolist() == [0, 0]
    drawn = policy.act(np.zeros((20_000, 1)), np.tile(mask, (20_000, 1)), greedy=False)
    np.testing.assert_allclose(np.bincount(drawn, minlength=5) / 20_000, probabilities, atol=0.015)
    assert policy.probabilities(np.zeros((2, 1)), np.array([mask, [0, 1, 0, 0, 0]]))[1].tolist() == [
        0,
        1,
        0,
        0,
        0,
    ]


def test_a_policy_works_in_a_process_pool_and_its_copies_sample_apart(train):
    policy = train("envs:Reaching-v0", **QUICK).policy
    observations = [[-0.5], [0.5]]
    expected = [policy.act(one) for one in observations]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        np.testing.assert_array_equal(pool.map(policy.act, observations), expected)
    copies = [pickle.loads(pickle.dumps(policy)) for _ in range(2)]
    assert len({copy.act([0.0], greedy=False)[0] for copy in copies}) == 2
    with pytest.raises(greenroom.UsageError, match="one Discrete"):
        policy.probabilities([0.0])


class Crowd(envs.Tiny):
    """Pays for naming the kind of the nearest of up to six entities."""

    def __init__(self, stack=False):
        entity = spaces.Dict(distance=spaces.Box(0, 1000, ()), kind=spaces.Discrete(2, start=5))
        self.observation_space, self.stack = spaces.Dict(others=spaces.Sequence(entity, stack=stack)), stack

    def observe(self):
        count = self.np_random.integers(7)
        distances, kinds = (
            1000 * self.np_random.random(count, np.float32),
            5 + self.np_random.integers(2, size=count),
        )
        self.wanted = kinds[distances.argmin()] - 5 if count else 0
        each = tuple(
            {"distance": distance, "kind": kind} for distance, kind in zip(distances, kinds, strict=True)
        )
        return {"others": {"distance": distances, "kind": kinds} if self.stack else each}

    def earn(self, action):
        return float(action == self.wanted)


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.long
def test_a_sequence_of_entities_is_learned_from_in_any_order_up_to_its_length(train, tmp_path, stack):
    sizes = QUICK | {"steps": 25_000, "learning_rate": 0.003}
    result = train(Crowd, env_kwargs={"stack": stack}, max_sequence_length=6, **sizes)
    assert greenroom.evaluate(result.run_dir, episodes=400)["return_mean"] > 0.9
    others = Crowd(stack).reset(seed=0)[0]["others"]
    backwards = {key: values[::-1] for key, values in others.items()} if stack else others[::-1]
    probabilities = result.policy.probabilities([{"others": others}, {"others": backwards}])
    np.testing.assert_allclose(*probabilities, atol=1e-6)
    exported = greenroom.export(result.run_dir, format="onnx" if stack else "litert", out=tmp_path / "model")
    assert "observation_others: float32 [N, 6, 4]" in exported
    with pytest.raises(greenroom.UsageError, match="elements, and max_sequence_length is 2"):
        train(Crowd, env_kwargs={"stack": stack}, max_sequence_length=2, **QUICK)
