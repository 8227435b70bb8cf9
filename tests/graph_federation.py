"""Playing a graph method against real workers without a network, and graphs to play it on."""

import numpy as np
from scipy.sparse import csr_array

from fedtaste.data.graph import UNKNOWN, Graph, link_matrices, numbered_columns
from fedtaste.errors import Rejected
from fedtaste.graph.worker import GraphWorker
from fedtaste.methods import create_method
from fedtaste.methods.method import Member, Round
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


class Federation:
    """``tamper(round, phase, name, reply)`` may change a reply, or lose it by returning None."""

    def __init__(self, parts, out, min_group=5, tamper=lambda *call: call[-1], **settings):
        self.method = create_method(Settings(**{"method": "fedsage-plus", **settings}))
        self.parts, self.out, self.min_group, self.tamper = parts, out, min_group, tamper
        self.workers, self.members, self.state = {}, {}, {}
        self.rejected, self.outcomes = [], []
        for name in parts:
            self.start(name)

    def start(self, name):
        role = "evaluator" if name == "test" else "owner"
        own = NodeSettings(min_group=self.min_group, device="cpu")
        context = NodeContext(name, role, "run", self.method.settings, own, self.out / name)
        self.workers[name] = GraphWorker(self.parts[name], context)
        member = Member(name, role, self.workers[name].describe())
        self.method.admit(member, [m for m in self.members.values() if m.name != name])
        self.members[name] = member

    def round(self, number):
        members = [self.members[name] for name in sorted(self.members)]
        return Round(number, self.method.settings.seed, members, self.state)

    def play(self, number):
        stage = {0: self.method.open, self.method.settings.rounds + 1: self.method.close}
        play = stage.get(number, self.method.train)(self.round(number))
        replies = None
        try:
            while True:
                replies = self.exchange(number, play.send(replies))
        except StopIteration as end:
            self.outcomes.append(end.value)
            return end.value

    def exchange(self, number, phase):
        replies = {}
        for name, task in sorted(phase.tasks.items()):
            reply = self.workers[name].perform(phase.name, number, task)
            assert {field.name for field, _ in reply.ListFields()} <= set(phase.expects(name))
            if (reply := self.tamper(number, phase.name, name, reply)) is not None:
                try:
                    replies[name] = phase.accept(name, reply)
                except Rejected as error:
                    self.rejected.append((number, phase.name, name, str(error)))
        return replies

    def run(self, first=0):
        for number in range(first, self.method.settings.rounds + 2):
            closing = self.play(number)
        for name in self.members:
            self.workers[name].finish(closing.model)
        return closing
