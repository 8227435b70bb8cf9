"""FedSage: one GraphSAGE classifier, trained on the owners' subgraphs.

Each round, every owner sends one gradient and the aggregator takes one Adam step. That equals
central training on the subgraphs side by side, but for the bounds on each owner's weight and norm.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean
from typing import Any, ClassVar

import numpy as np

from fedtaste.errors import FedTasteError, Rejected
from fedtaste.graph.classifier import Classifier
from fedtaste.graph.model_file import save_model
from fedtaste.graph.schema import Schema, agree_on_schema, check_names, read_statistics
from fedtaste.graph.weights import BITS, Adam, Floats
from fedtaste.methods.averaging import bounded_counts, bounded_norm, combine, lower_median
from fedtaste.methods.method import Closing, Member, Method, Outcome, Play, Round, ask
from fedtaste.wire import tensors
from fedtaste.wire.v1.graph_pb2 import GraphParcel, GraphSchema

GraphRound = Round[GraphParcel]
Members = Sequence[Member[GraphParcel]]

MAX_NORM_RATIO = 3.0
MAX_LOSS = 1e9
SPLIT_PREFIXES = {"test": "", "validate": "validation_"}


@dataclass(frozen=True)
class Update:
    """An owner's answer to a training task."""

    losses: Mapping[str, float]
    gradient: Floats | None = None
    generator: Floats | None = None


class FedSage(Method[GraphParcel]):
    """Every graph method derives from this, and tells the owners' worker what it needs."""

    mends: ClassVar[bool] = False
    """Whether each owner keeps a NeighGen, and trains and predicts on its mended subgraph."""
    predicts_alone: ClassVar[bool] = False
    """Whether an owner's predictions come from the classifier that it has trained alone."""

    job = "graph"
    roles = ("owner", "evaluator")
    defaults: ClassVar[Mapping[str, Any]] = {"participation": 1.0, "learning_rate": 0.04}

    def admit(self, member: Member[GraphParcel], others: Members) -> None:
        profile = member.ready.profile
        check_names(profile, *(other.ready.profile for other in others))
        if profile.HasField("column_statistics") or profile.training_nodes:
            read_statistics(profile)
        theirs = {name for other in others for name in other.ready.profile.columns}
        if others and theirs.isdisjoint(profile.columns):
            raise Rejected(
                f"none of its feature columns, such as {profile.columns[0]!r}, has a name that "
                f"{others[0].name} uses, such as {others[0].ready.profile.columns[0]!r}. "
                "Columns are matched by name"
            )

    def lacks(self, members: Members) -> str | None:
        return None if any(member.role == "owner" for member in members) else "an owner"

    def open(self, round: GraphRound) -> Play[Outcome]:
        profiles = [owner.ready.profile for owner in round.with_role("owner")]
        if not any(profile.training_nodes and profile.classes for profile in profiles):
            raise FedTasteError(
                "No owner can train: it needs its --min-group of distinct feature rows, of "
                "labelled training nodes and of nodes in one class. Label more nodes, name the "
                "column of classes with --label-column, or use fewer owners."
            )
        round.state["schema"] = agree_on_schema(profiles).encode().SerializeToString()
        round.state.update(self.classifier(round).start()._asdict())
        return Outcome(scores=(yield from self.validate(round)))

    def train(self, round: GraphRound) -> Play[Outcome]:
        task = self.task(round, classifier=tensors.encode(round.state["weights"], BITS))
        tasks = {owner.name: task for owner in self.trainers(round)}
        classifier = self.classifier(round)
        updates = yield from ask(
            "train",
            tasks,
            lambda _, reply: read_update(reply, classifier),
            {"classifier_gradient", "losses"},
        )
        return (yield from self.step(round, updates))

    def close(self, round: GraphRound) -> Play[Closing]:
        weights = round.state["weights"]
        final = yield from self.final_scores(round, weights, round.with_role("owner"))
        return Closing(save_model(self.classifier(round), weights), {"final": final})

    def trainers(self, round: GraphRound) -> Members:
        return round.sample(round.with_role("owner"), self.settings.participation, "owners")

    def classifier(self, round: GraphRound) -> Classifier:
        return Classifier(_read_schema(round.state["schema"])[1], self.settings)

    def task(self, round: GraphRound, **fields: Any) -> GraphParcel:
        return GraphParcel(schema=_read_schema(round.state["schema"])[0], **fields)

    def step(self, round: GraphRound, updates: Mapping[str, Update]) -> Play[Outcome]:
        """Move the classifier against the combined gradient, and validate it."""
        gradients = {name: u.gradient for name, u in updates.items() if u.gradient is not None}
        if gradients:
            state = Adam(*(round.state[field] for field in Adam._fields))
            state = self.classifier(round).step(state, self.merge(round, gradients), round.number)
            round.state.update(state._asdict())
        return Outcome(mean_losses(updates), (yield from self.validate(round)))

    def merge(self, round: GraphRound, vectors: Mapping[str, Floats]) -> Floats:
        """Combine the owners' vectors by their training nodes, with counts and norms bounded."""
        claimed = {member.name: member.ready.profile.training_nodes for member in round.members}
        counts = bounded_counts([claimed[name] for name in vectors])
        bounded = without_outliers(list(vectors.values()))
        return combine(bounded, counts.tolist(), self.settings.aggregation)

    def validate(self, round: GraphRound) -> Play[dict[str, float]]:
        judges = round.with_role("evaluator") or round.with_role("owner")
        task = self.task(round, classifier=tensors.encode(round.state["weights"], BITS))
        accuracy = yield from self.accuracy("validate", task, judges)
        return {} if accuracy is None else {"accuracy": accuracy}

    def final_scores(
        self, round: GraphRound, weights: Floats, owners: Members
    ) -> Play[dict[str, float]]:
        """``accuracy`` is on the evaluator's graph, and ``own_accuracy`` on the owners' subgraphs.

        Without an evaluator, both are the owners'.
        """
        task = self.task(round, classifier=tensors.encode(weights))
        scores: dict[str, float | None] = {}
        evaluators = round.with_role("evaluator")
        for phase, prefix in SPLIT_PREFIXES.items():
            own = yield from self.accuracy(phase, task, owners)
            whole = (yield from self.accuracy(phase, task, evaluators)) if evaluators else own
            scores |= {f"{prefix}accuracy": whole, f"{prefix}own_accuracy": own}
        return {name: score for name, score in scores.items() if score is not None}

    def accuracy(self, phase: str, task: GraphParcel, judges: Members) -> Play[float | None]:
        """In percent, over all the judges' nodes. None if none has enough in that split."""
        tasks = {judge.name: task for judge in judges}
        replies = yield from ask(phase, tasks, _read_tally, {"tally"}, optional=True)
        tallies = [(correct, total) for correct, total in replies.values() if total]
        if not tallies:
            return None
        shares = [correct / total for correct, total in tallies]
        return 100 * fmean(shares, bounded_counts([total for _, total in tallies]).tolist())


class GlobSage(FedSage):
    """The upper reference: the same training, with the whole graph at one owner."""

    pooled = True


def read_update(reply: GraphParcel, classifier: Classifier) -> Update:
    losses = {field.name: value for field, value in reply.losses.ListFields()}
    if not all(abs(loss) <= MAX_LOSS for loss in losses.values()):
        raise Rejected("its losses are not finite or are impossibly large")
    if not reply.HasField("classifier_gradient"):
        return Update(losses)
    return Update(losses, classifier.decode(reply.classifier_gradient, "the gradient"))


def mean_losses(updates: Mapping[str, Update]) -> dict[str, float]:
    names = sorted({name for update in updates.values() for name in update.losses})
    return {n: fmean(u.losses[n] for u in updates.values() if n in u.losses) for n in names}


def without_outliers(vectors: Sequence[Floats]) -> list[Floats]:
    """The vectors, with any that is far longer than the typical one shortened."""
    limit = MAX_NORM_RATIO * lower_median([float(np.linalg.norm(vector)) for vector in vectors])
    return [bounded_norm(vector, limit) for vector in vectors]


def _read_tally(_: str, reply: GraphParcel) -> tuple[int, int]:
    if reply.tally.correct > reply.tally.total:
        raise Rejected("it counts more correct nodes than nodes")
    return reply.tally.correct, reply.tally.total


@lru_cache(maxsize=1)
def _read_schema(stored: bytes) -> tuple[GraphSchema, Schema]:
    message = GraphSchema.FromString(stored)
    return message, Schema.decode(message)
