"""LocSage, the lower reference: each owner trains a classifier of its own."""

from statistics import fmean

from fedtaste.errors import FedTasteError
from fedtaste.graph.model_file import save_model
from fedtaste.graph.weights import Floats
from fedtaste.methods.fedsage import FedSage, GraphRound, mean_losses, read_update
from fedtaste.methods.method import Closing, Outcome, Play, ask
from fedtaste.wire.v1.graph_pb2 import GraphParcel


class LocSage(FedSage):
    predicts_alone = True

    def train(self, round: GraphRound) -> Play[Outcome]:
        classifier = self.classifier(round)
        updates = yield from ask(
            "train_alone",
            self._for_owners(round),
            lambda _, reply: read_update(reply, classifier),
            {"losses"},
        )
        return Outcome(mean_losses(updates))

    def close(self, round: GraphRound) -> Play[Closing]:
        """Scores are means over the owners' classifiers. The one that validates best is saved."""
        classifier = self.classifier(round)

        def read(_: str, reply: GraphParcel) -> Floats | None:
            return classifier.decode(reply.classifier) if reply.HasField("classifier") else None

        handed_in = yield from ask("hand_in", self._for_owners(round), read, {"classifier"})
        results = []
        for owner in round.with_role("owner"):
            if (weights := handed_in.get(owner.name)) is not None:
                results.append((weights, (yield from self.final_scores(round, weights, [owner]))))
        if not results:
            raise FedTasteError("No owner handed in a classifier. Reconnect them and serve again.")
        names = dict.fromkeys(name for _, scores in results for name in scores)
        final = {name: fmean(s[name] for _, s in results if name in s) for name in names}
        best, _ = max(results, key=lambda result: result[1].get("validation_accuracy", 0))
        return Closing(save_model(classifier, best), {"final": final})

    def _for_owners(self, round: GraphRound) -> dict[str, GraphParcel]:
        return dict.fromkeys((owner.name for owner in round.with_role("owner")), self.task(round))
