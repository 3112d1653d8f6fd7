import envs  # noqa: F401
import pytest
from gymnasium import spaces

from greenroom.core.spec import Spec
from greenroom.learner.progress import Evidence
from greenroom.monitoring.diagnosis import Diagnosis
from greenroom.run.resolving import validate

RECORD = {"env_steps": 9000, "updates": 100, "episode_length": 50, "return_best": None, "entropy": 1.0}
FLAT = Evidence([1, 3] * 10, [3, 1] * 50, has_seen_reward=True)


def said(evidence=FLAT, lines=(), settings=None, **record):
    diagnosis = Diagnosis(Spec(spaces.Box(0, 1, (1,)), spaces.Discrete(4)))
    for line in (*lines, RECORD | record):
        diagnosis.note(line)
    return diagnosis.text(validate({"env": "x"} | (settings or {})), RECORD | record, evidence)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {"steps": 60_000}),
        ("envs:Matching-v0", {"steps": 20_000}),  # Its entropy rightly collapses.
        ("envs:Reaching-v0", {"steps": 9000, "algo": "sac", "replay_start": 500, "replay_ratio": 16}),
    ],
)
@pytest.mark.long
def test_a_healthy_run_says_nothing(train, capsys, env, settings):
    train(env, **settings)
    *_, finished, limit, following = capsys.readouterr().out.splitlines()
    assert finished.startswith("Finished") and " the limit" in limit and following.startswith("Next:")


def test_a_run_that_saw_no_reward_says_so(train, capsys):
    train("envs:Counting-v0", env_kwargs={"reward": 0.0}, steps=3000)
    assert "No reward was ever seen.\n- Exploration may never reach" in capsys.readouterr().out


def test_a_run_whose_return_never_moved_says_so(train, capsys):
    train("MountainCar-v0", env_kwargs={"max_episode_steps": 50}, steps=6000, discount=0.9)
    out = capsys.readouterr().out
    assert "has not clearly risen: -50 in the first" in out and "all had the same return" in out
    assert "Episodes last 50 steps, and the discount looks about 10 ahead" in out and "--discount 0.98" in out


def test_each_finding_needs_its_sign():
    assert said().count("\n") == 1 and "greenroom tune" in said()
    collapsed = {"entropy": 0.01, "env_steps": 700}
    assert "Entropy had collapsed by 700 steps" in said(lines=[collapsed], entropy=0.02)
    assert "Entropy" not in said(lines=[collapsed])
    assert "reached 40 and fell back" in said(return_best=40)
    assert "only 7 updates" in said(updates=7)
    assert "Episodes last" not in said(episode_length=10**6, settings={"discount": 1})


def test_nothing_is_said_of_a_rise_of_too_few_episodes_or_of_a_policy_that_began_trained():
    assert said(Evidence([1, 3] * 10, [3, 5] * 50, True)) is None
    assert said(Evidence([1] * 4, [1] * 4, True)) is None
    assert said(settings={"init_from": "earlier"}) is None
