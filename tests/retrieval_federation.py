"""Playing an image-text method against real workers without a network."""

from pathlib import Path

from fedtaste.errors import Rejected
from fedtaste.methods import create_method
from fedtaste.methods.method import Member, Round
from fedtaste.retrieval.worker import RetrievalWorker
from fedtaste.settings import configure
from fedtaste.wire.parcels import fields
from fedtaste.worker import NodeContext
from fedtaste_workbench.splitting import role_of


class Federation:
    """``tamper(round, phase, name, reply)`` may change a reply, or lose it by returning None."""

    def __init__(self, parts, public=(), tamper=lambda *call: call[-1], **settings):
        self.own = configure(settings)
        self.method = create_method(self.own)
        self.public, self.tamper = public, tamper
        self.workers, self.members, self.state = {}, {}, {}
        self.rejected, self.outcomes = [], []
        for name, samples in parts.items():
            if role_of(name) in self.method.roles:
                self.join(name, samples)

    def join(self, name, samples):
        role, settings = role_of(name), self.method.settings
        context = NodeContext(name, role, "run", settings, self.own, Path(), public=self.public)
        self.workers[name] = RetrievalWorker(samples, context)
        member = Member(name, role, self.workers[name].describe())
        self.method.admit(member, [m for m in self.members.values() if m.name != name])
        self.members[name] = member

    def round(self, number):
        members = [self.members[name] for name in sorted(self.members)]
        return Round(number, self.method.settings.seed, members, self.state)

    def play(self, number):
        stage = {0: self.method.open, self.method.settings.rounds + 1: self.method.close}
        play, replies = stage.get(number, self.method.train)(self.round(number)), None
        try:
            while True:
                replies = dict(self.exchange(number, play.send(replies)))
        except StopIteration as end:
            self.outcomes.append(end.value)
            return end.value

    def exchange(self, number, phase):
        for name, task in sorted(phase.tasks.items()):
            reply = self.workers[name].perform(phase.name, number, task)
            assert set(fields(reply)) <= set(phase.expects(name))
            if (reply := self.tamper(number, phase.name, name, reply)) is not None:
                try:
                    yield name, phase.accept(name, reply)
                except Rejected as error:
                    self.rejected.append((name, str(error)))

    def run(self, first=0):
        return [self.play(n) for n in range(first, self.method.settings.rounds + 2)][-1]
