import collections
import queue
from concurrent.futures import Future

import numpy as np
import pytest
import tree
from rigs import Rig

from greenroom.aggregator import Aggregator
from greenroom.core.messages import Pulse, SampleRequest, Weights
from greenroom.learner.export.acting_weights import ActingWeights
from greenroom.parameter_server import ParameterServer, Relay

WEIGHTS = Weights(0, np.zeros(3))


@pytest.fixture(scope="module")
def rig():
    return Rig("envs:Matching-v0")


class Node:
    def __init__(self, server, name, actors):
        self.bundles, self.messages, self.asked, self.pulses = queue.SimpleQueue(), [], [], []
        self.aggregator = Aggregator(lambda weights: weights, [self.bundles.put], self.send_pulses)
        for actor in actors:
            relay = Relay(name, self.aggregator.serve, self.publish)
            server.connect_through(
                relay, actor, lambda weights, *_, actor=actor: self.asked.append((actor, weights.version)), 0
            )

    def publish(self, weights, requests):
        self.messages.append(weights)
        self.aggregator.publish(weights, requests)

    def send_pulses(self, pulses):
        self.pulses.append(pulses)
        self.answer = Future()
        return self.answer


def test_the_server_sends_each_node_one_message_and_each_version_once():
    server = ParameterServer(lambda weights: weights)
    nodes = [Node(server, str(node), range(node, 1000, 32)) for node in range(32)]
    requests = [SampleRequest(actor, 0) for actor in range(1000)]
    for weights in (WEIGHTS, None, WEIGHTS._replace(version=1)):
        server.publish(weights, requests)
    assert all([weights and weights.version for weights in node.messages] == [0, None, 1] for node in nodes)
    asked = collections.Counter(pair for node in nodes for pair in node.asked)
    assert asked == {(actor, version): 2 - version for actor in range(1000) for version in (0, 1)}


def test_a_node_sends_one_bundle_that_unpacks_to_its_fragments_and_waits_for_no_straggler(rig):
    node = Node(server := ParameterServer(lambda weights: weights), "node", range(3))
    server.publish(WEIGHTS, [SampleRequest(actor, 5) for actor in (0, 0, 1, 1, 2)])
    fragments = [rig.collect()._replace(actor=actor, seconds={"environment": 600}) for actor in range(3)]
    for fragment in fragments:
        assert node.bundles.empty()
        node.aggregator.receive(fragment, 5)
    unpacked = node.bundles.get_nowait().unpacked()
    tree.map_structure(
        np.testing.assert_array_equal, unpacked, [(fragment, 5) for fragment in fragments], check_types=False
    )

    node.aggregator.receive(fragments[0]._replace(seconds={}), 5)
    assert len(node.bundles.get(timeout=60).deliveries) == 1


def test_pulses_go_on_together_and_their_answer_comes_back(monkeypatch):
    node = Node(ParameterServer(lambda weights: weights), "node", range(3))
    assert all(node.aggregator.note_collecting([Pulse(actor, 7, 1.0)]) for actor in range(3))
    node.answer.set_result(False)
    monkeypatch.setattr("greenroom.aggregator.SECONDS_BETWEEN_PULSES", 0)
    assert not node.aggregator.note_collecting([Pulse(0, 8, 1.0)])
    assert list(map(len, node.pulses)) == [1, 3]


def test_actors_get_no_weights_of_the_critic(rig):
    acting, whole = ActingWeights([rig.graph]), Weights(0, rig.example.vector)
    picked = acting(whole._replace(rival=whole))
    assert len(picked.vector) == len(picked.rival.vector) < 0.6 * len(whole.vector)
    tree.map_structure(
        np.testing.assert_array_equal, acting.graphs[0].split(picked.vector), rig.graph.split(whole.vector)
    )
