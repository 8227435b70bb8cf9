"""The node's half of the graph job."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from fedtaste.clip.backbone import choose_device
from fedtaste.data.graph import SPLITS, UNKNOWN, Graph
from fedtaste.data.table import write_table
from fedtaste.errors import FedTasteError, Rejected
from fedtaste.graph.classifier import Classifier
from fedtaste.graph.groups import column_statistics, form_groups
from fedtaste.graph.model_file import load_model
from fedtaste.graph.schema import Schema
from fedtaste.graph.site import Site
from fedtaste.methods import method_class
from fedtaste.methods.fedsage import FedSage
from fedtaste.settings import Role
from fedtaste.wire import tensors
from fedtaste.wire.v1.graph_pb2 import GraphParcel, GraphProfile, GraphSchema
from fedtaste.worker import NodeContext

PREDICTIONS = "predictions.csv"
PHASES = {
    "evaluator": ("validate", "test"),
    "owner": ("validate", "test", "generate", "relay", "train", "train_alone", "hand_in"),
}


def check_role(graph: Graph, role: Role) -> None:
    if role not in PHASES:
        raise FedTasteError(f"A {role} cannot use a graph. Join as an owner or an evaluator.")
    if role == "evaluator" and not graph.counts()["labelled"]:
        raise FedTasteError("An evaluator needs labelled nodes. Add a column named label.")


class GraphWorker:
    def __init__(self, graph: Graph, context: NodeContext) -> None:
        check_role(graph, context.role)
        settings, is_owner = context.settings, context.role == "owner"
        method = method_class(settings.method)
        assert issubclass(method, FedSage)
        self._method = method
        shares_generator = is_owner and method.mends and settings.generator == "averaged"
        if shares_generator and context.own.min_group > 1:
            raise FedTasteError(
                "This run averages NeighGen, whose weights would leave this owner. "
                "To allow that, give --min-group 1."
            )
        graph = graph.with_splits(settings.seed)
        if settings.dangling_edges == "ignore":
            graph = replace(graph, dangling=csr_array((len(graph), 0), dtype=np.float32))
        if settings.batch_nodes < context.own.min_group:  # a gradient is a mean over its batch
            settings = settings.model_copy(update={"batch_nodes": context.own.min_group})
        self.graph, self.context = graph, replace(context, settings=settings)
        self.groups = form_groups(graph, context.own.min_group) if is_owner else None
        device = choose_device(context.own.device)
        # Inside a device's context, which is per thread, new tensors are made on that device.
        self._on_device: AbstractContextManager[object] = (
            nullcontext() if device.type == "cpu" else device
        )
        self._known: tuple[GraphSchema, Site] | None = None

    def describe(self) -> GraphParcel:
        graph, profile = self.graph, GraphProfile(columns=self.graph.columns)
        # A rarer label could be a sample's own: in Gephi's tables, Label is the node's name.
        sizes = np.bincount(graph.labels[graph.labels != UNKNOWN])
        common = np.flatnonzero(sizes >= self.context.own.min_group)
        profile.classes.extend(graph.classes[label] for label in common.tolist())
        if self.groups is not None:
            statistics = column_statistics(graph.features, self.groups)
            profile.column_statistics.CopyFrom(tensors.encode(statistics))
            if (training := len(graph.labelled("train"))) >= self.context.own.min_group:
                profile.training_nodes = training
        return GraphParcel(profile=profile)

    def perform(self, phase: str, round: int, task: GraphParcel) -> GraphParcel:
        if phase not in PHASES[self.context.role]:
            raise Rejected(f"an {self.context.role} has no phase {phase[:40]!r}")
        with self._on_device:
            reply: GraphParcel = getattr(self._site(task.schema), phase)(round, task)
        return reply

    def finish(self, model: bytes) -> None:
        """Write a prediction for each of the node's own graph nodes."""
        settings, graph = self.context.settings, self.graph
        classifier, weights = load_model(model, settings)
        with self._on_device:
            site = self._site(classifier.schema.encode())
            if self._method.predicts_alone and site.trains:
                weights = site.own_classifier(settings.rounds)[0].weights
            probabilities = site.predict(weights, settings.rounds)
        columns = {
            "id": graph.ids,
            "predicted": np.array(classifier.schema.classes)[probabilities.argmax(axis=1)].tolist(),
            "confidence": probabilities.max(axis=1).astype(float).round(4).tolist(),
            "label": np.array([*graph.classes, ""])[graph.labels].tolist(),
            "split": np.where(graph.labels < 0, "", np.array(SPLITS)[graph.splits]).tolist(),
        }
        write_table(
            self.context.out / PREDICTIONS, list(columns), zip(*columns.values(), strict=True)
        )

    def _site(self, schema: GraphSchema) -> Site:
        if self._known is None or self._known[0] != schema:
            classifier = Classifier(Schema.decode(schema), self.context.settings)
            site = Site(self.graph, self.groups, classifier, self.context, mends=self._method.mends)
            self._known = classifier.schema.encode(), site
        return self._known[1]
