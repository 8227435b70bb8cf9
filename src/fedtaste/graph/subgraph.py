"""A node's graph in the federation's terms, and training and using the classifier on it."""

import logging
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import csr_array
from torch.nn.functional import cross_entropy

from fedtaste.data.graph import UNKNOWN, Graph
from fedtaste.events import log
from fedtaste.graph.classifier import Classifier
from fedtaste.graph.sage import (
    Parts,
    View,
    as_parts,
    differentiate,
    draw_batch,
    dropping,
    graph_sage,
)
from fedtaste.graph.schema import Schema, positions
from fedtaste.graph.weights import Floats

MAX_SCALED_VALUE = 20


def align(graph: Graph, schema: Schema) -> Graph:
    """Match columns and classes by name, and scale the features.

    A column that the graph lacks is 0, its typical value. A class that the schema lacks becomes no
    label. Outliers are clipped, so that one wrong cell cannot swamp a gradient.
    """
    places = np.array(positions(graph.columns, schema.columns))
    shared = np.flatnonzero(places != UNKNOWN)
    classes = np.array([*positions(graph.classes, schema.classes), UNKNOWN])
    labels = classes[graph.labels]
    lost_labels = np.count_nonzero(labels == UNKNOWN) - np.count_nonzero(graph.labels == UNKNOWN)
    if len(shared) < len(places) or lost_labels:
        log(
            "data_not_used",
            logging.WARNING,
            columns=len(places) - len(shared),
            labelled_nodes=int(lost_labels),
            reason="no owner named these columns or classes when the run began; an owner names "
            "only classes with at least its --min-group of nodes",
        )
    shift = csr_array(schema.shift[None, places[shared]])
    values = graph.features[:, shared] - csr_array(np.ones((len(graph), 1), np.float32)) @ shift
    columns = places[shared][values.indices]
    scaled = (values.data / schema.scale[columns]).clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)
    features = csr_array((scaled, columns, values.indptr), (len(graph), len(schema.columns)))
    features.sort_indices()
    return replace(
        graph, columns=schema.columns, classes=schema.classes, features=features, labels=labels
    )


def classifier_gradient(
    classifier: Classifier, weights: Floats, graph: Graph, view: View, random: np.random.Generator
) -> tuple[float, Floats]:
    """Equation 1: the mean cross-entropy over a batch of training nodes, and its gradient."""
    settings, training = classifier.settings, graph.labelled("train")
    batch = places = draw_batch(training, settings.batch_nodes, random)
    if len(batch) < len(training):
        view, places = view.around(batch)

    def loss(parts: Parts) -> torch.Tensor:
        logits = graph_sage(parts, view, dropping(settings.classifier_dropout, random))
        chosen = logits.index_select(0, torch.as_tensor(places))
        return cross_entropy(chosen, torch.as_tensor(graph.labels[batch]))

    return differentiate(loss, weights, classifier.layout)


def class_probabilities(classifier: Classifier, weights: Floats, view: View, nodes: int) -> Floats:
    """[nodes, classes] for the first ``nodes`` of the view, which are the real ones."""
    logits = graph_sage(as_parts(weights, classifier.layout), view)[:nodes]
    return logits.softmax(dim=1).numpy(force=True)
