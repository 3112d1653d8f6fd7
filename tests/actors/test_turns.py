import games
import numpy as np
import pytest

from greenroom.actors.actor import Actor
from greenroom.actors.envs import factory, registry
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.messages import Weights
from greenroom.learner.learners import Learners
from greenroom.run import jobs, workers


def rig(env, **given):
    job = jobs.new({"env": env, "serial": True, "num_envs": 4, "unroll_length": 3, "hidden": [8]} | given)
    learners = Learners(job.spec, job.config)
    graphs, examples = workers.export_graphs(learners)
    games.Logged.log.clear()
    actor = Actor(job.recipe, job.config, 0, opponents=job.opponents)
    actor.load([own["act"] for own in graphs], examples)
    vector = np.concatenate([example.vector for example in examples])
    learners.start_from(vector)
    return learners, lambda: actor.collect(Weights(0, vector))


def steps_of(rollout):
    serials = rollout.states[0][..., 0]
    return [
        (serials[t, b], rollout.rewards[t, b, 0], serials[t + 1, b], not rollout.discounts[t, b])
        for t, b in np.argwhere(rollout.weights)
    ]


@pytest.mark.parametrize("env", ["games:Bazaar", "games:Field"])
def test_rollouts_hold_each_agents_own_steps_once_with_every_reward_since_its_last_move(env):
    learners, collect = rig(env, memory="gru", memory_size=4, central_critic=True, epochs=1, minibatches=1)
    fragments = [collect() for _ in range(40)]
    recorded = [step for one in fragments for step in steps_of(one.rollouts[0]) + steps_of(one.rollouts[1])]
    assert len(recorded) > 300 and sorted(recorded) == sorted(games.Logged.log)

    # Each scout has a column of its own, is told which it is, and the critic sees it among the others.
    numbers, _, seats, scouts, _, _ = fragments[-1].rollouts[0].states
    times, columns = np.nonzero(fragments[-1].rollouts[0].weights)
    assert (seats[times, columns] == columns % 3).all()
    assert (
        scouts[times, columns].reshape(-1, 3, 3)[np.arange(len(times)), columns % 3]
        == numbers[times, columns]
    ).all()

    # The learner's memory is the actor's, also where a move was made before the fragment began.
    learner, start = learners[0], learners[0].save()
    for fragment in fragments[5:12]:
        learner.restore(start)
        assert (
            learner.name_metrics(learner.update(fragment.rollouts[0], 0, 0).metrics)["behaviour_gap"] < 1e-6
        )


def test_an_agent_that_leaves_early_gets_its_last_reward_and_no_further_step():
    class Early(games.Ladder):
        def move(self, agent, action):
            self.rewards = {"left": 7, "right": 1} if "left" in self.agents else {"right": 1}
            self.agent_selection = "right"
            self.terminations = {one: self.time == (2 if one == "left" else 4) for one in self.agents}

    fragment = rig(Early, num_envs=1, unroll_length=4, minibatches=1)[1]()
    (rollout,) = fragment.rollouts
    assert rollout.weights.T.tolist() == [[1, 0, 0, 0], [1, 1, 1, 0]]
    assert rollout.rewards[..., 0].T.tolist() == [[14, 0, 0, 0], [1, 1, 1, 0]]
    assert rollout.discounts[0, 0] == rollout.discounts[2, 1] == 0
    assert fragment.episodes.results.returns.ravel().tolist() == [14, 4]  # One came before its first move.
    assert fragment.episodes.lengths.tolist() == [4]


def play(env, moves, **given):
    config = Config(env=env, serial=True, **given)
    envs = factory.make(registry.recipe(config), config, 1, 0)
    shown = [envs.reset()]
    for move in moves:
        shown.append(envs.step([(0, agent, move) for agent in shown[-1].agents[~shown[-1].ended]]))
    return shown


def test_a_time_limit_cuts_off_every_agent_with_what_it_is_owed():
    last = play("games:Ladder", [1, 1, 1], env_kwargs={"max_episode_steps": 3})[-1]
    assert last.ended.all() and not last.terminated.any()
    assert dict(zip(last.agents.tolist(), last.rewards[:, 0].tolist(), strict=True)) == {0: 3, 1: 2 - 3}
    assert list(last.observations) == [3, 3]


def test_openspiel_pays_the_loser_and_shows_the_legal_moves():
    shown = play("openspiel/tic_tac_toe", [0, 3, 1, 4, 2])
    assert [one.agents.tolist() for one in shown] == [[0], [1], [0], [1], [0], [0, 1]]
    assert shown[2].infos[0]["action_mask"].tolist() == [0, 1, 1, 0, 1, 1, 1, 1, 1]
    assert shown[-1].rewards.ravel().tolist() == [1, -1] and shown[-1].terminated.all()
    together = play("openspiel/matrix_pd", [1])
    assert together[0].agents.tolist() == [0, 1] and together[1].rewards.ravel().tolist() == [1, 1]
    with pytest.raises(UsageError, match="Did you mean 'kuhn_poker'"):
        play("openspiel/kuhn-poker", [])
