"""What `resume` and `init_from` carry over."""

import envs
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import greenroom

QUICK = {"steps": 2000, "num_envs": 16, "unroll_length": 16, "hidden": [8], "learning_rate": 0.03}


class Paying(envs.Tiny):
    length = 9

    def __init__(self, pay, goal=None, table=None):
        assert goal is None or (goal == (1, 2) and table[3].dtype == np.float16)
        self.pay = pay

    def earn(self, action):
        return self.pay

    def info(self):
        return {"cost": 1.0}


class Plainer(Paying):
    def __init__(self, pay):
        super().__init__(pay)


TASK = {
    "env_kwargs": {"pay": 5.0, "goal": (1, 2), "table": {3: np.ones(2, np.float16)}},
    "wrappers": [{TimeLimit: {"max_episode_steps": 2}}],
    "reward_keys": ["reward", "cost"],
    "reward_weights": [1, -1],
    "discount": [0.9, 0.5],
}


def test_init_from_keeps_the_task_and_the_objective_under_what_is_given(train):
    run_dir = train(Paying, **TASK, **QUICK).run_dir
    for env, changes, expected in [
        (None, {}, 8),
        (Paying, {"env_kwargs": {"pay": 3.0}}, 4),
        (Plainer, {}, 8),
    ]:
        result = train(env, init_from=run_dir, **QUICK | changes)
        assert result.history[-1]["return_mean"] == expected
        assert greenroom.resolve_config(env, init_from=run_dir).discount == (0.9, 0.5)


def test_a_resume_keeps_the_other_keywords_and_only_a_changed_task_loses_its_scores(train):
    run_dir = train(Paying, **TASK, **QUICK).run_dir
    same = greenroom.resume(run_dir, steps=2200, env_kwargs={"pay": 5.0}, stop_at_return=7)
    assert same.outcome == "return" and same.history[-1]["return_best"] == 8
    changed = greenroom.resume(run_dir, steps=4000, env_kwargs={"pay": 2.0})
    assert changed.outcome == "steps"
    assert changed.history[-1]["return_mean"] == changed.history[-1]["return_best"] == 2
    assert greenroom.resume(run_dir, steps=6000, reward_weights=[0.5, -1]).history[-1]["return_best"] == 0


@pytest.mark.long
def test_the_best_policy_outlives_a_collapse_and_can_start_another_run(train):
    run_dir = train("envs:Matching-v0", **QUICK | {"steps": 12_000}).run_dir
    greenroom.resume(run_dir, steps=20_000, learning_rate=30, learning_rate_schedule="constant", clip=100)
    scores = [greenroom.evaluate(run_dir, episodes=50, best=best)["return_mean"] for best in (False, True)]
    assert scores[0] < 3.5 and scores[1] == 4
    started = train(None, init_from=run_dir, best=True, steps=1, learning_rate=1e-9)
    assert greenroom.evaluate(started.run_dir, episodes=50)["return_mean"] == 4


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"memory_size": 32}, "memory_size does nothing without memory"),
        ({"best": True}, "best does nothing without init_from"),
        ({"initial_log_std": 0}, "without a Box action"),
        ({"algo": "dqn", "value_range": [0, 5]}, "without atoms above 1"),
        ({"algo": "dqn", "lambda_": 0.5}, "without q_target lambda"),
        ({"algo": "dqn", "q_target": "lambda", "n_step": 5}, "without q_target n_step"),
        ({"algo": "dqn", "burn_in": False}, "without memory"),
        ({"algo": "dqn", "priority_exponent": 0, "importance_exponent": 1}, "without prioritised replay"),
        ({"entropy_cost": 0, "entropy_schedule": "cosine"}, "without entropy_cost"),
        ({"action_space": {"type": "Discrete", "n": 2}}, "without a run without env"),
        ({"num_envs": 1e8}, "num_envs cannot be.*262144"),
        ({"unroll_length": 1e9}, "A batch of .* steps needs about"),
        ({"hidden": [10**6, 10**6]}, "would have over"),
    ],
)
def test_a_setting_that_would_do_nothing_or_is_past_its_limit_is_refused(given, message):
    with pytest.raises(greenroom.UsageError, match=message):
        greenroom.resolve_config("CartPole-v1", **given)
