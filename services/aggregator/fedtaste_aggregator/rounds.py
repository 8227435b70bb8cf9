"""The round state machine: events in, actions out. It has no sockets, files or clock.

The rules, and the reasons for them:

- A round's members are fixed when it begins, and are stored with the round before it. Who is
  sampled therefore never depends on who happens to be connected, and a restart changes nothing.
- A node becomes a member when it is ready, not when it connects, so its first encoding pass holds
  up nobody.
- A phase ends when nobody is awaited. A node stops being awaited when it answers, at the deadline,
  or when it has been disconnected for longer than the grace period. In the last two cases it is
  *absent*, and is not asked again until it is heard from.
- A rejected answer counts towards the quorum but not towards the result. Otherwise one bad node
  could have a round played again for ever.
- A phase without a quorum abandons the round, which begins again with those who are left, from the
  same state. No round begins or goes on unless a quorum of all members is present.
- Only the first answer with the current phase's ticket counts.
- A node has one deadline for taking the final model, however often it comes back. Otherwise one
  that fails each time, and is restarted, would keep the run from ever completing.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedtaste.errors import Rejected
from fedtaste.methods.method import Closing, Member, Method, Outcome, Phase, Play, Round, State
from fedtaste.settings import PatienceSettings
from fedtaste.wire.parcels import fields

MAX_REASON = 300
# Input that a method's checks did not foresee costs that node's answer, and not the run.
_MALFORMED = (Rejected, ValueError, LookupError, ArithmeticError)


@dataclass(frozen=True)
class Checkpoint:
    """All that is needed to begin a round."""

    round: int = 0
    state: State = field(default_factory=dict)
    members: Mapping[str, Member[Any]] = field(default_factory=dict)
    absent: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Assign:
    """Send a task."""

    node: str
    round: int
    phase: str
    ticket: int
    parcel: Any


@dataclass(frozen=True)
class Commit:
    """Store a finished round before acting on anything that follows."""

    record: dict[str, Any]
    following: Checkpoint
    closing: Closing | None


@dataclass(frozen=True)
class Deliver:
    """Send the final model."""

    node: str


@dataclass(frozen=True)
class Incident:
    """Tell the operator. ``kind`` is rejected, stale, missed or quorum_lost."""

    kind: str
    round: int
    node: str = ""
    reason: str = ""


Action = Assign | Commit | Deliver | Incident


@dataclass
class _Attempt:
    """The round being played."""

    play: Play[Outcome] | Play[Closing]
    state: State
    began: float
    answered: set[str] = field(default_factory=set)
    phase: Phase | None = None
    replies: dict[str, Any] = field(default_factory=dict)
    answers: int = 0


class Rounds:
    def __init__(
        self, method: Method[Any], patience: PatienceSettings, saved: Checkpoint, now: float
    ) -> None:
        self.round = saved.round
        self.members = dict(saved.members)
        self.absent = set(saved.absent)
        self.awaited: set[str] = set()
        self.waiting_for: str | None = None
        """Why no round is being played."""
        self._method = method
        self._patience = patience
        self._state = saved.state
        self._preparing: set[str] = set()
        self._ready: set[str] = set()
        self._gone_since = dict.fromkeys(self.members, now)
        self._attempt: _Attempt | None = None
        self._offered: set[str] = set()
        self._missed: set[str] = set()
        self._rejected: dict[str, str] = {}
        self._ticket = 0
        self._deadline = now + patience.deadline_s
        self._actions: list[Action] = []
        if self.closed:
            self.awaited = set(self.members) - self.absent

    @property
    def closed(self) -> bool:
        """Whether the model is final."""
        return self.round > self._method.settings.rounds + 1

    @property
    def complete(self) -> bool:
        """Whether the model is final, and every node that can still be reached has it."""
        return self.closed and not self.awaited and not self._preparing

    @property
    def phase(self) -> str | None:
        return self._attempt.phase.name if self._attempt and self._attempt.phase else None

    def connected(self, name: str) -> None:
        """A node is on the line, but is still preparing."""
        self._preparing.add(name)
        self._ready.discard(name)
        self._gone_since.pop(name, None)

    def ready(self, member: Member[Any], now: float) -> list[Action]:
        """Raises ``Rejected`` if the method cannot use the node."""
        name = member.name
        if self.members.get(name) != member:
            try:
                self._method.admit(member, [m for m in self.members.values() if m.name != name])
            except _MALFORMED as error:
                raise Rejected(str(error)) from None
            self.members[name] = member
        self.absent.discard(name)
        self._gone_since.pop(name, None)
        self._preparing.discard(name)
        self._ready.add(name)
        if self.closed:
            self.awaited.add(name)
            if name not in self._offered:
                self._deadline = now + self._patience.deadline_s
        if name in self.awaited:
            self._send(name)
        return self._advance(now)

    def disconnected(self, name: str, now: float) -> None:
        self._preparing.discard(name)
        self._ready.discard(name)
        if self.round == 0 and self._attempt is None:
            self._forget(name)  # nothing depends on it yet
        elif name in self.members:
            self._gone_since[name] = now

    def removed(self, name: str, now: float) -> list[Action]:
        """A node's invitation is revoked. Its answer in the current phase goes with it."""
        self._forget(name)
        if self._attempt:
            self._attempt.replies.pop(name, None)
        return self._advance(now)

    def answered(self, name: str, round: int, ticket: int, parcel: Any, now: float) -> list[Action]:
        attempt = self._attempt
        current = name in self.awaited and (round, ticket) == (self.round, self._ticket)
        self.absent.discard(name)
        if not (current and attempt and attempt.phase):
            self._actions.append(Incident("stale", self.round, name))
            return self._advance(now)
        self.awaited.remove(name)
        attempt.answers += 1
        try:
            if extra := set(fields(parcel)) - set(attempt.phase.expects(name)):
                raise Rejected(f"it may not send {', '.join(sorted(extra))} here")
            attempt.replies[name] = attempt.phase.accept(name, parcel)
            attempt.answered.add(name)
        except _MALFORMED as error:
            reason = self._rejected[name] = str(error)[:MAX_REASON]
            self._actions.append(Incident("rejected", self.round, name, reason))
        return self._advance(now)

    def delivered(self, name: str) -> None:
        if self.closed:
            self.awaited.discard(name)

    def tick(self, now: float) -> list[Action]:
        """Let time pass."""
        lost = {n for n, since in self._gone_since.items() if now - since >= self._patience.grace_s}
        late = self.awaited if now >= self._deadline else self.awaited & lost
        for name in sorted(late):
            reason = "disconnected" if name in lost else "past the deadline"
            self._actions.append(Incident("missed", self.round, name, reason))
        if self.closed and now >= self._deadline:
            self._preparing.clear()
        self._missed |= late
        self.absent |= lost | late
        self.awaited = self.awaited - late
        return self._advance(now)

    def _forget(self, name: str) -> None:
        self.members.pop(name, None)
        self._gone_since.pop(name, None)
        for group in (self._ready, self.absent, self.awaited):
            group.discard(name)

    def _advance(self, now: float) -> list[Action]:
        while not self.awaited and not self.closed:
            attempt = self._attempt or self._begin(now)
            if attempt is None:
                break
            self._step(attempt, now)
        actions, self._actions = self._actions, []
        return actions

    def _begin(self, now: float) -> _Attempt | None:
        present = [self.members[name] for name in sorted(self.members.keys() - self.absent)]
        needed = max(self._quorum(len(self.members)), 0 if self.round else self._patience.min_nodes)
        short = needed - len(present)
        self.waiting_for = f"{short} more of {needed} nodes" if short > 0 else None
        self.waiting_for = self.waiting_for or self._method.lacks(present)
        if self.waiting_for:
            return None
        method = self._method
        round = Round(self.round, method.settings.seed, present, dict(self._state))
        play: Play[Outcome] | Play[Closing]
        if self.round == 0:
            play = method.open(round)
        elif self.round <= method.settings.rounds:
            play = method.train(round)
        else:
            play = method.close(round)
        self._attempt = _Attempt(play, round.state, now)
        return self._attempt

    def _step(self, attempt: _Attempt, now: float) -> None:
        """Hand the finished phase's replies to the method, and begin whatever comes next."""
        phase = attempt.phase
        deserted = len(self.members) - len(self.absent) < self._quorum(len(self.members))
        unanswered = (
            phase and not phase.optional and attempt.answers < self._quorum(len(phase.tasks))
        )
        if phase and (deserted or unanswered):
            reason = f"{attempt.answers} of {len(phase.tasks)} answered in {phase.name}"
            self._actions.append(Incident("quorum_lost", self.round, reason=reason))
            self._attempt = None
            return
        try:
            replies = dict(sorted(attempt.replies.items()))
            attempt.phase = attempt.play.send(replies) if phase else next(attempt.play)
        except StopIteration as end:
            self._finish(attempt, end.value, now)
            return
        attempt.replies, attempt.answers = {}, 0
        self._ticket += 1
        self._await(set(attempt.phase.tasks), now)

    def _finish(self, attempt: _Attempt, result: Outcome | Closing, now: float) -> None:
        outcome = result if isinstance(result, Outcome) else Outcome()
        record = {
            "round": self.round,
            "seconds": now - attempt.began,
            "nodes": sorted(attempt.answered),
            "missed": sorted(self._missed),
            "rejected": self._rejected,
            "losses": _finite(outcome.losses),
            "scores": _finite(outcome.scores),
            "gauges": _finite(outcome.gauges),
        }
        self.round += 1
        self._state, self._attempt, self._missed, self._rejected = attempt.state, None, set(), {}
        following = Checkpoint(self.round, self._state, dict(self.members), frozenset(self.absent))
        closing = result if isinstance(result, Closing) else None
        self._actions.append(Commit(record, following, closing))
        if self.closed:
            self.absent -= self._ready  # too slow for a round, but still owed the model
            self._await(set(self.members), now)

    def _await(self, names: set[str], now: float) -> None:
        self._deadline = now + self._patience.deadline_s
        self.awaited = (names & self.members.keys()) - self.absent
        for name in sorted(self.awaited & self._ready):
            self._send(name)

    def _send(self, name: str) -> None:
        if self._attempt and (phase := self._attempt.phase):
            task = Assign(name, self.round, phase.name, self._ticket, phase.tasks[name])
            self._actions.append(task)
        else:
            self._offered.add(name)
            self._actions.append(Deliver(name))

    def _quorum(self, count: int) -> int:
        return math.ceil(self._patience.quorum * count - 1e-9)


def _finite(measures: Mapping[str, float]) -> dict[str, float]:
    return {name: float(value) for name, value in measures.items() if math.isfinite(value)}
