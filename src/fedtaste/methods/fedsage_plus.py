"""FedSage+ (its algorithm 1): FedSage on subgraphs that their owners have mended.

The first rounds also train each owner's NeighGen. Its requests go to the peers through the
aggregator, and their gradients come back summed. A silent peer costs its term, not the round.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedtaste.graph import relay
from fedtaste.graph.weights import BITS, MAX_WEIGHT, Floats, generator_layout, size_of
from fedtaste.methods.fedsage import FedSage, GraphRound, Update, read_update, without_outliers
from fedtaste.methods.method import Outcome, Play, ask
from fedtaste.seeds import random_for
from fedtaste.wire import tensors
from fedtaste.wire.v1.graph_pb2 import GraphParcel, RelayRequest, RelayResponse


class FedSagePlus(FedSage):
    mends = True

    def train(self, round: GraphRound) -> Play[Outcome]:
        if round.number > self.settings.generator_rounds:
            return (yield from super().train(round))
        classifier, owners = self.classifier(round), [owner.name for owner in self.trainers(round)]
        columns, classes = len(classifier.schema.columns), len(classifier.schema.classes)
        shared = {}
        if self.settings.generator == "averaged":
            shared["generator"] = tensors.encode(round.state.get("generator", []))

        def read_request(_: str, reply: GraphParcel) -> Floats | None:
            if not reply.HasField("relay_request"):
                return None
            return relay.read_request(reply.relay_request, relay.POINTS, columns)

        def read(_: str, reply: GraphParcel) -> Update:
            update = read_update(reply, classifier)
            if not reply.HasField("generator"):
                return update
            shape = [size_of(generator_layout(columns, classes))]
            generator = tensors.decode(reply.generator, shape, "NeighGen", MAX_WEIGHT)
            return replace(update, generator=generator)

        tasks = dict.fromkeys(owners, self.task(round, **shared))
        replies = yield from ask("generate", tasks, read_request, {"relay_request"}, optional=True)
        requests = {name: points for name, points in replies.items() if points is not None}
        responses = yield from self.relay(round, requests)
        weights = tensors.encode(round.state["weights"], BITS)
        tasks = {
            name: self.task(
                round,
                classifier=weights,
                relay_response=responses.get(name, RelayResponse()),
                **shared,
            )
            for name in owners
        }
        updates = yield from ask("train", tasks, read, {"classifier_gradient", "losses", *shared})
        if generators := {n: u.generator for n, u in updates.items() if u.generator is not None}:
            round.state["generator"] = self.merge(round, generators)
        outcome = yield from self.step(round, updates)
        return replace(outcome, gauges={"relay_terms": sum(r.peers for r in responses.values())})

    def relay(
        self, round: GraphRound, requests: Mapping[str, Floats]
    ) -> Play[dict[str, RelayResponse]]:
        """For each owner that some peer answered, the sum of the peers' gradients."""
        served = _assign_peers(round, list(requests))
        stacks = {peer: np.vstack([requests[name] for name in served[peer]]) for peer in served}
        tasks = {
            peer: self.task(
                round, relay_request=RelayRequest(generated=tensors.encode(stack, BITS))
            )
            for peer, stack in stacks.items()
        }

        def read(peer: str, reply: GraphParcel) -> Floats:
            return relay.read_response(reply.relay_response, stacks[peer].shape)

        answers = yield from ask("relay", tasks, read, {"relay_response"}, optional=True)
        terms: dict[str, list[Floats]] = {}
        for peer, stack in answers.items():
            ends = np.cumsum([len(requests[name]) for name in served[peer]])
            for name, gradient in zip(served[peer], np.split(stack, ends[:-1]), strict=True):
                terms.setdefault(name, []).append(gradient)
        return {
            name: RelayResponse(
                gradient=tensors.encode(np.sum(without_outliers(gradients), axis=0), BITS),
                peers=len(gradients),
            )
            for name, gradients in terms.items()
        }


def _assign_peers(round: GraphRound, owners: list[str]) -> dict[str, list[str]]:
    """Whose requests each owner answers: all the others', or those of the next few in a ring."""
    ring = [
        owners[i] for i in random_for(round.seed, "ring", round.number).permutation(len(owners))
    ]
    steps = range(1, min(len(ring) - 1, relay.MAX_PEERS) + 1)
    return {
        peer: [ring[(place + step) % len(ring)] for step in steps]
        for place, peer in enumerate(ring)
        if steps
    }
