"""Playing a method of either job against real workers, without a network."""

from fedtaste.errors import Rejected
from fedtaste.methods import create_method
from fedtaste.methods.method import Member, Round
from fedtaste.wire.parcels import fields


class DirectFederation:
    """``tamper(round, phase, name, reply)`` may change a reply, or lose it by returning None."""

    def __init__(self, settings, tamper=None):
        self.method = create_method(settings)
        self.tamper = tamper or (lambda round, phase, name, reply: reply)
        self.workers, self.members, self.state = {}, {}, {}
        self.rejected, self.outcomes = [], []

    def admit(self, name, role, worker):
        self.workers[name] = worker
        member = Member(name, role, worker.describe())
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
                replies = self.exchange(number, play.send(replies))
        except StopIteration as end:
            self.outcomes.append(end.value)
            return end.value

    def exchange(self, number, phase):
        replies = {}
        for name, task in sorted(phase.tasks.items()):
            reply = self.workers[name].perform(phase.name, number, task)
            assert set(fields(reply)) <= set(phase.expects(name))
            if (reply := self.tamper(number, phase.name, name, reply)) is not None:
                try:
                    replies[name] = phase.accept(name, reply)
                except Rejected as error:
                    self.rejected.append((name, str(error)))
        return replies

    def run(self, first=0):
        return [self.play(n) for n in range(first, self.method.settings.rounds + 2)][-1]
