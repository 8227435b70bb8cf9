"""Playing a graph method against real workers without a network, and graphs to play it on."""

import numpy as np
from scipy.sparse import csr_array

from direct_federation import DirectFederation
from fedtaste.data.graph import UNKNOWN, Graph, link_matrices, numbered_columns
from fedtaste.graph.worker import GraphWorker
from fedtaste.settings import NodeSettings, Settings
from fedtaste.worker import NodeContext


def citation_graph(nodes=600, columns=120, classes=4, words=8, seed=0):
    """Bags of words that hint at a node's class, and edges that mostly stay within it."""
    random = np.random.default_rng(seed)
    labels = np.arange(nodes) % classes

    def mostly_of_class(label, count, share):
        within = random.integers(count // classes, size=len(label)) * classes + label
        return np.where(
            random.random(len(label)) < share, within, random.integers(count, size=len(label))
        )

    rows = np.repeat(np.arange(nodes), words)
    cells = (np.ones(len(rows), bool), (rows, mostly_of_class(labels[rows], columns, 0.3)))
    sources = np.repeat(np.arange(nodes), 4)
    links, dangling = link_matrices(nodes, sources, mostly_of_class(labels[sources], nodes, 0.9))
    return Graph(
        ids=[f"paper {node}" for node in range(nodes)],
        columns=numbered_columns(columns),
        classes=[f"topic {label}" for label in range(classes)],
        features=csr_array(cells, (nodes, columns)).astype(np.float32),
        labels=labels,
        splits=np.full(nodes, UNKNOWN),
        links=links,
        dangling=dangling,
    )


class Federation(DirectFederation):
    def __init__(self, parts, out, min_group=5, tamper=None, **settings):
        super().__init__(Settings(**{"method": "fedsage-plus", **settings}), tamper)
        self.parts, self.out, self.min_group = parts, out, min_group
        for name in parts:
            self.start(name)

    def start(self, name):
        role = "evaluator" if name == "test" else "owner"
        own = NodeSettings(min_group=self.min_group, device="cpu")
        context = NodeContext(name, role, "run", self.method.settings, own, self.out / name)
        self.admit(name, role, GraphWorker(self.parts[name], context))

    def run(self, first=0):
        closing = super().run(first)
        for name in self.members:
            self.workers[name].finish(closing.model)
        return closing
