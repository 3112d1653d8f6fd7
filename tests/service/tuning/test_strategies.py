"""What a search decides, with made-up scores in place of training."""

import math

import pytest

import greenroom
from greenroom.storage.run_folder import RunFolder
from greenroom.tuning import space, strategies
from greenroom.tuning.ledger import Ledger


def search(kind, tmp_path, score, trials):
    base = greenroom.resolve_config("Acrobot-v1", steps=800)
    ledger = Ledger(RunFolder(tmp_path), {})
    strategy = kind(space.default(base, {}), base, ledger, strategies.Budget(trials, 0, math.inf))
    while trial := strategy.next_trial():
        trial.state, trial.curve = "finished", [(800, score(trial))]
        ledger.note_end(trial)
    return strategy, ledger


def test_the_defaults_come_first_and_a_lucky_seed_does_not_win(tmp_path):
    def score(trial):
        is_lucky = trial.number == 2
        return 100 if is_lucky else -abs(math.log(trial.point["discount"] / 3000))

    strategy, ledger = search(strategies.Sampling, tmp_path, score, 10)
    assert ledger.trials[0].settings == {} and len(ledger.trials) == 10 + 3 * 2
    assert set(ledger.trials[9].settings) == {
        "discount",
        "lambda",
        "learning_rate",
        "entropy_cost",
        "unroll_length",
        "epochs",
    }
    winner = strategy.standings(None)[0]
    assert winner.trial.number == 1 and winner.fresh_scores == [0, 0]
    assert {trial.settings["seed"] for trial in ledger.trials.values() if trial.confirms == 2} == {1, 2}


def test_weak_members_go_on_from_strong_ones_with_the_same_shapes(tmp_path):
    _, ledger = search(strategies.Population, tmp_path, lambda trial: trial.point["discount"], 4)
    trials = ledger.trials
    assert len(trials) == 4 * 8 and trials[31].settings["stop_at_steps"] == 800
    copies = [
        trial
        for trial in trials.values()
        if trial.parent is not None and trials[trial.parent].member != trial.member
    ]
    assert copies[0].member == 2 and copies[0].parent == 1
    for copy in copies:
        parent = trials[copy.parent]
        assert copy.point["epochs"] == parent.point["epochs"] and copy.point != parent.point
        assert copy.settings["stop_at_steps"] == parent.settings["stop_at_steps"] + 100


def test_the_default_space_leaves_out_what_is_given_or_unused():
    config = greenroom.resolve_config("Acrobot-v1", algo="dqn")
    assert set(space.default(config, {"discount": 0.9})) == {
        "learning_rate",
        "epsilon_end",
        "batch_size",
        "replay_ratio",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: [0.1]", "Did you mean 'learning_rate'"),
        ("n_step: [3, 5]", "n_step does not apply to ppo"),
        ("learning_rate: 0.1", "must be a list of choices, or a range"),
        ("learning_rate: {min: 1, max: 2}", "must be a list of choices"),
        ("learning_rate: {low: 0.1, high: 0.01}", "low must be under high"),
        ("learning_rate: {low: 0, high: 1, log: yes}", "cannot have the range"),
        ("discount: {low: 0.9, high: 1.5}", "discount cannot be 1.5"),
        ("epochs: {low: 1, high: 2.5}", "whole numbers"),
        ("activation: [tanh, rleu]", "activation cannot be 'rleu'"),
        ("memory_size: [8, 16]", "does nothing without memory"),
        ("seed: [1, 2]", "cannot be searched"),
        ("clip: [0.1, 0.2]", "both given and in the space"),
        ("# nothing", "nothing left to search"),
        ("a: [", "line 1"),
    ],
)
def test_a_wrong_space_is_refused_before_any_trial(tmp_path, text, message):
    (tmp_path / "space.yaml").write_text(text)
    with pytest.raises(greenroom.UsageError, match=message):
        greenroom.tune("CartPole-v1", space=tmp_path / "space.yaml", clip=0.3, run_dir=tmp_path / "search")
    assert not (tmp_path / "search").exists()
