"""What an owner or an evaluator does in each phase, once the schema is known."""

import hashlib
from functools import cached_property

import numpy as np

from fedtaste.data.graph import Graph
from fedtaste.data.sample import Split
from fedtaste.errors import Rejected
from fedtaste.graph import relay
from fedtaste.graph.checkpoints import Checkpoints
from fedtaste.graph.classifier import Classifier
from fedtaste.graph.generator import Generator
from fedtaste.graph.groups import Groups
from fedtaste.graph.sage import View
from fedtaste.graph.subgraph import align, class_probabilities, classifier_gradient
from fedtaste.graph.weights import BITS, MAX_WEIGHT, Adam, Floats, size_of
from fedtaste.seeds import random_for
from fedtaste.wire import tensors
from fedtaste.wire.v1.graph_pb2 import (
    GraphLosses,
    GraphParcel,
    GraphTally,
    RelayRequest,
    RelayResponse,
)
from fedtaste.worker import NodeContext


class Site:
    """Answers depend on the task and the checkpoints alone; all else here is a cache."""

    def __init__(
        self,
        graph: Graph,
        groups: Groups | None,
        classifier: Classifier,
        context: NodeContext,
        *,
        mends: bool,
    ) -> None:
        self.given, self.graph = graph, align(graph, classifier.schema)
        self.classifier, self.context = classifier, context
        self.settings = settings = context.settings
        self.trains = (
            groups is not None and len(self.graph.labelled("train")) >= context.own.min_group
        )
        self.generator = None
        if groups is not None and mends:
            self.generator = Generator(self.graph, groups, settings, context.name)
        key = repr((context.run_id, context.name)).encode()
        key += classifier.schema.encode().SerializeToString()
        self.checkpoints = Checkpoints(context.out, hashlib.blake2b(key, digest_size=8).hexdigest())
        self._mended: tuple[int, View] | None = None
        self._alone: tuple[Adam, float] | None = None

    def generate(self, round: int, task: GraphParcel) -> GraphParcel:
        if self.generator is None:
            return GraphParcel()
        state = self._generator_before(self.generator, round, task)
        generated = self.generator.generate(state.weights, self.generator.request(round))
        return GraphParcel(relay_request=RelayRequest(generated=tensors.encode(generated, BITS)))

    def relay(self, round: int, task: GraphParcel) -> GraphParcel:
        most = relay.POINTS * relay.MAX_PEERS
        generated = relay.read_request(task.relay_request, most, len(self.graph.columns))
        if self.generator is None:
            return GraphParcel()
        gradient = relay.nearest_gradient(generated, self.generator.means)
        return GraphParcel(relay_response=RelayResponse(gradient=tensors.encode(gradient, BITS)))

    def train(self, round: int, task: GraphParcel) -> GraphParcel:
        """Train NeighGen if the task has the relay's response; take the classifier's gradient."""
        weights, reply = self.classifier.decode(task.classifier), GraphParcel()
        if self.generator is not None and task.HasField("relay_response"):
            state, reply.losses.generator = self._train_generator(self.generator, round, task)
            if task.HasField("generator"):
                reply.generator.CopyFrom(tensors.encode(state.weights))
        if self.trains:
            reply.losses.classifier, gradient = self._gradient(weights, round)
            reply.classifier_gradient.CopyFrom(tensors.encode(gradient, BITS))
        return reply

    def train_alone(self, round: int, task: GraphParcel) -> GraphParcel:
        if not self.trains:
            return GraphParcel()
        return GraphParcel(losses=GraphLosses(classifier=self.own_classifier(round)[1]))

    def hand_in(self, round: int, task: GraphParcel) -> GraphParcel:
        if not self.trains:
            return GraphParcel()
        return GraphParcel(classifier=tensors.encode(self.own_classifier(round)[0].weights))

    def validate(self, round: int, task: GraphParcel) -> GraphParcel:
        return self._tally("validation", round, task)

    def test(self, round: int, task: GraphParcel) -> GraphParcel:
        return self._tally("test", round, task)

    def predict(self, weights: Floats, round: int) -> Floats:
        """[nodes, classes]: probabilities."""
        return class_probabilities(self.classifier, weights, self._view(round), len(self.graph))

    def own_classifier(self, round: int) -> tuple[Adam, float]:
        """LocSage after that round, and its last loss. After a restart it is trained anew."""
        steps = min(max(round, 1), self.settings.rounds)
        if self._alone is None or self._alone[0].steps[0] > steps:
            self._alone = self.classifier.start(), 0
        for step in range(self._alone[0].steps[0] + 1, steps + 1):
            loss, gradient = self._gradient(self._alone[0].weights, step)
            self._alone = self.classifier.step(self._alone[0], gradient, step), loss
        return self._alone

    def _gradient(self, weights: Floats, round: int) -> tuple[float, Floats]:
        random = random_for(self.settings.seed, "train", round, self.context.name)
        return classifier_gradient(self.classifier, weights, self.graph, self._view(round), random)

    def _tally(self, split: Split, round: int, task: GraphParcel) -> GraphParcel:
        """Nodes of a class that the schema lacks count as wrong."""
        weights, nodes = self.classifier.decode(task.classifier), self.given.labelled(split)
        if len(nodes) < self.context.own.min_group:
            return GraphParcel()
        predicted = self.predict(weights, round).argmax(axis=1)
        correct = int((predicted[nodes] == self.graph.labels[nodes]).sum())
        return GraphParcel(tally=GraphTally(correct=correct, total=len(nodes)))

    @cached_property
    def _unmended(self) -> View:
        return View.of(self.graph.features, self.graph.links)

    def _view(self, round: int) -> View:
        """The subgraph, mended by the generator as it stands after that round."""
        if self.generator is None:
            return self._unmended
        trained = self.checkpoints.last_before(round + 1) or 0
        if self._mended is None or self._mended[0] != trained:
            state = self.checkpoints.read(trained) if trained else self.generator.start()
            self._mended = trained, self.generator.mended(state.weights)
        return self._mended[1]

    def _generator_before(self, generator: Generator, round: int, task: GraphParcel) -> Adam:
        trained = self.checkpoints.last_before(round)
        state = generator.start() if trained is None else self.checkpoints.read(trained)
        if task.HasField("generator") and self.context.own.min_group > 1:
            raise Rejected("NeighGen leaves an owner only if that owner gives --min-group 1")
        if task.generator.data:
            shape = [size_of(generator.layout)]
            return state._replace(
                weights=tensors.decode(task.generator, shape, "the averaged NeighGen", MAX_WEIGHT)
            )
        return state

    def _train_generator(
        self, generator: Generator, round: int, task: GraphParcel
    ) -> tuple[Adam, float]:
        request, peers = generator.request(round), task.relay_response.peers
        if peers > relay.MAX_PEERS:
            raise Rejected(f"the relay's response sums more than {relay.MAX_PEERS} peers")
        shape = request.mean.matrix.shape[0], len(self.graph.columns)
        relayed = np.zeros(shape, np.float32)
        if peers:
            relayed = relay.read_response(task.relay_response, shape, peers)
        before = self._generator_before(generator, round, task)
        state, loss = generator.train(before, round, request, relayed, peers)
        self.checkpoints.write(round, state)
        self._mended = round, generator.mended(state.weights)
        return state, loss
