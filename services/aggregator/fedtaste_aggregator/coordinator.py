"""Joins the state machine to the world: events from the links, actions to them and to disk."""

import asyncio
import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from grpc import StatusCode

from fedtaste.errors import Rejected
from fedtaste.events import log
from fedtaste.methods.method import Member, Method
from fedtaste.run_folder import MB
from fedtaste.settings import PatienceSettings
from fedtaste.wire.parcels import unwrap
from fedtaste.wire.v1.federation_pb2 import AggregatorMessage, Done, Parcel, Result, Welcome
from fedtaste_aggregator.guests import GuestList
from fedtaste_aggregator.link import Link, Packet, SharedTask
from fedtaste_aggregator.rounds import Action, Assign, Commit, Deliver, Incident, Rounds
from fedtaste_aggregator.status import Presence, Stage, Status, finished_rounds
from fedtaste_aggregator.store import Store, Traffic

OnRound = Callable[[dict[str, Any]], None]


class Coordinator:
    def __init__(
        self,
        method: Method[Any],
        patience: PatienceSettings,
        store: Store,
        guests: GuestList,
        on_round: OnRound,
    ) -> None:
        self.guests = guests
        self.traffic: Traffic = Counter()
        """What has moved since the last commit."""
        self.outcome: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Set when the run is complete, or to the error that ends it."""
        self.seconds: dict[str, float] = dict.fromkeys(("total", "encode", "rounds"), 0.0)
        self.seconds |= store.facts.get("seconds", {})
        self._method = method
        self._store = store
        self._on_round = on_round
        self._links: dict[str, Link] = {}
        self._incidents: Counter[str] = Counter(store.facts.get("incidents", {}))
        self._clocked = time.monotonic()
        self._halted = False
        self._done: Packet | None = None
        self._rounds = Rounds(method, patience, store.load(), self._clocked)
        self._delivered = set(store.facts.get("delivered", ()))
        for name in list(self._rounds.members) if "summary" in store.facts else self._delivered:
            self._rounds.delivered(name)

    def attach(self, link: Link) -> None:
        name, role, method = link.guest.name, link.guest.role, self._method
        if role not in method.roles:
            roles = ", ".join(sorted(method.roles))
            reason = f"method {method.settings.method} has no {role}s; its roles are {roles}"
            link.end(StatusCode.FAILED_PRECONDITION, reason)
            return
        if old := self._links.get(name):
            old.end(StatusCode.FAILED_PRECONDITION, f"another node has now joined as {name}")
        self._links[name] = link
        self._rounds.connected(name)
        facts = self._store.facts
        welcome = Welcome(run_id=facts["run_id"], settings=json.dumps(facts["settings"]))
        link.post(Packet(AggregatorMessage(welcome=welcome)))
        log("connected", node=name, role=role)

    def detach(self, link: Link) -> None:
        name, ending = link.guest.name, link.ended.result()
        if self._links.get(name) is link:
            del self._links[name]
            self._rounds.disconnected(name, time.monotonic())
        if ending.code != StatusCode.OK and not self._halted:
            log("disconnected", logging.WARNING, node=name, reason=ending.reason)

    def still_welcome(self, link: Link) -> bool:
        if not self.guests.permits(link.token, link.guest):
            link.end(StatusCode.PERMISSION_DENIED, "the invitation was revoked")
        return not link.ended.done() and not self._halted

    def ready(self, link: Link, parcel: Parcel) -> None:
        member = Member(link.guest.name, link.guest.role, unwrap(self._method.job, parcel))
        now = time.monotonic()
        with self._acting():
            try:
                actions = self._rounds.ready(member, now)
            except Rejected as error:
                link.end(StatusCode.FAILED_PRECONDITION, str(error))
                return
            link.ready = True
            if not self._store.begun:
                self.seconds["encode"] = max(self.seconds["encode"], now - link.opened)
            log("ready", node=member.name, role=member.role)
            self._perform(actions)

    def answered(self, link: Link, result: Result) -> None:
        name, parcel = link.guest.name, unwrap(self._method.job, result.parcel)
        with self._acting():
            now = time.monotonic()
            self._perform(self._rounds.answered(name, result.round, result.ticket, parcel, now))

    def farewell(self, link: Link) -> None:
        if not self._rounds.closed:
            raise Rejected("a Goodbye came before the model")
        with self._acting():
            self._delivered.add(link.guest.name)
            self._rounds.delivered(link.guest.name)
            self.account()
            link.end(StatusCode.OK, "")

    def tick(self) -> None:
        with self._acting():
            self.guests.refresh()
            for link in self._links.values():
                self.still_welcome(link)
            for name in self._rounds.members.keys() & self.guests.revoked:
                log("revoked", node=name)
                self._perform(self._rounds.removed(name, time.monotonic()))
            self._perform(self._rounds.tick(time.monotonic()))

    def account(self) -> None:
        """Store the traffic that no finished round has taken with it."""
        round = min(self._rounds.round, self._method.settings.rounds + 1)
        self._store.account(round, self.traffic, delivered=sorted(self._delivered), **self._tally())
        self.traffic.clear()

    def halt(self) -> None:
        """Take no more events, and send the nodes away to dial again."""
        self._halted = True
        for link in self._links.values():
            link.end(StatusCode.UNAVAILABLE, "the aggregator is stopping")

    def summary(self) -> dict[str, Any]:
        settings = self._method.settings
        return {
            "method": settings.method,
            "seed": settings.seed,
            "rounds": settings.rounds,
            **self._store.facts["scores"],
            "bytes": {direction: self._store.bytes[direction] for direction in ("up", "down")},
            "seconds": {key: round(value, 3) for key, value in self.seconds.items()},
        }

    def status(self) -> Status:
        rounds, total = self._rounds, self._method.settings.rounds
        roles = {guest.name: guest.role for guest in self.guests.invited}
        roles |= {member.name: member.role for member in rounds.members.values()}
        roles |= {name: link.guest.role for name, link in self._links.items()}
        moved = Counter(self._store.bytes)
        for (_, _, direction, _), size in self.traffic.items():
            moved[direction] += size
        stage: Stage = "waiting" if rounds.waiting_for else "running"
        if rounds.closed:
            stage = "complete" if rounds.complete else "delivering"
        return Status(
            stage=stage,
            finished_rounds=finished_rounds(rounds.round, total),
            rounds=total,
            bytes=dict(moved),
            phase=rounds.phase,
            waiting_for=rounds.waiting_for,
            nodes={name: (role, self._presence(name)) for name, role in roles.items()},
            incidents=dict(self._incidents),
        )

    def _presence(self, name: str) -> Presence:
        link = self._links.get(name)
        if link and not link.ready:
            return "preparing"
        if name not in self._rounds.members:
            return "invited"
        if name in self._rounds.absent:
            return "absent"
        if link is None:
            return "disconnected"
        return "awaited" if name in self._rounds.awaited else "ready"

    @contextmanager
    def _acting(self) -> Iterator[None]:
        """A failure in the method or the store ends the run, not just the stream that met it."""
        try:
            yield
        except Exception as error:
            self.halt()
            if not self.outcome.done():
                self.outcome.set_exception(error)
        if self._rounds.complete and not self.outcome.done():
            self.outcome.set_result(None)

    def _perform(self, actions: list[Action]) -> None:
        shared: dict[tuple[int, int], SharedTask] = {}
        for action in actions:
            match action:
                case Assign(node=node, ticket=ticket, parcel=parcel):
                    if (key := (ticket, id(parcel))) not in shared:
                        shared[key] = SharedTask(self._method.job, action)
                    self._links[node].post(shared[key])
                case Deliver(node):
                    self._done = self._done or Packet(
                        AggregatorMessage(done=Done(model=self._store.model()))
                    )
                    self._links[node].post(self._done)
                case Incident(kind, number, node, reason):
                    self._incidents[kind] += 1
                    log(kind, logging.WARNING, round=number, node=node, reason=reason)
                case Commit():
                    self._commit(action)

    def _commit(self, commit: Commit) -> None:
        self.seconds["rounds"] += commit.record["seconds"]
        record = self._store.commit(commit, self.traffic, **self._tally())
        self.traffic.clear()
        measures = {**record["scores"], "seconds": record["seconds"]}
        log(
            "closed" if commit.closing else "round",
            round=record["round"],
            nodes=len(record["nodes"]),
            mb=round(sum(record["bytes"].values()) / MB, 3),
            **{name: round(value, 2) for name, value in measures.items()},
        )
        self._on_round(record)

    def _tally(self) -> dict[str, Any]:
        """The running totals that outlive a restart."""
        now = time.monotonic()
        if "summary" not in self._store.facts:  # lingering is not part of the run
            self.seconds["total"] += now - self._clocked
        self._clocked = now
        return {"seconds": dict(self.seconds), "incidents": dict(self._incidents)}
