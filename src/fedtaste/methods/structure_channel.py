"""The aggregator's side of the structure channel: groups, anchors, the blueprint and the bank."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedtaste.data.sample import MODALITIES, Modality
from fedtaste.errors import FedTasteError, Rejected
from fedtaste.methods.averaging import bounded_counts
from fedtaste.methods.method import Member, Play, Round, ask
from fedtaste.retrieval import messages
from fedtaste.retrieval.messages import Anchors, Bank, Parcel, Prompts, Shapes, modalities_of
from fedtaste.seeds import random_for
from fedtaste.structure.blueprint import Blueprint, Payload, consolidate
from fedtaste.structure.groups import GroupMeans, cluster, group_means, same_domain
from fedtaste.wire.v1 import retrieval_pb2 as wire

ANCHOR_MEMORY = 0.5
"""The share of an anchor's weight that is carried into the next round that reports it."""
MAX_REPORTED_EDGES = 5_000


@dataclass(frozen=True)
class Survey:
    """The means that one node released."""

    bank: Bank
    anchors: Anchors
    payload: Payload | None


def expected(orders: wire.Orders) -> set[str]:
    """The fields that a reply to these orders may have."""
    asked = {
        "bank": orders.bank_cells,
        "anchors": orders.send_anchors,
        "structural_payload": orders.send_payload,
    }
    return {field for field, wanted in asked.items() if wanted}


class StructureChannel:
    """A view of one round's state."""

    def __init__(self, round: Round[Parcel], shapes: Shapes) -> None:
        self._round, self._state, self._shapes = round, round.state, shapes
        self.groups = wire.Groups.FromString(round.state.get("groups", b""))

    @property
    def anchors(self) -> wire.Means:
        return wire.Means.FromString(self._state.get("anchors", b""))

    @property
    def blueprint(self) -> wire.Blueprint | None:
        stored = self._state.get("blueprint")
        return wire.Blueprint.FromString(stored) if stored else None

    def agree_on_groups(self) -> Play[None]:
        """Labels are the groups if a teacher holds two. Otherwise, clusters of teachers' data."""
        round, settings = self._round, self._shapes.settings
        teachers, nodes = round.with_role("teacher"), round.with_role("teacher", "student")
        holders = Counter(
            label for node in nodes for label in sorted(set(node.ready.profile.labels))
        )
        labels = sorted(label for label, _ in holders.most_common(messages.MAX_LABELS))
        self.groups = wire.Groups(labels=labels)
        if labels:
            labelled = [node for node in nodes if node.ready.profile.labels]
            self.absorb((yield from self.survey(labelled, wire.Orders(send_anchors=True), {})))
        if any(len(teacher.ready.profile.labels) > 1 for teacher in teachers):
            self.groups.centroids.CopyFrom(self.anchors)
        else:
            bank, _, _ = yield from self.gather(teachers, {}, cells=True, anchors=False)
            if len(bank["image"]):
                centroids = cluster(bank, settings.clusters, random_for(round.seed, "clusters"))
                self.groups.clusters = count = len(centroids["image"])
                numbers = len(labels) + np.arange(count)
                means = {m: GroupMeans(numbers, c, np.ones(count)) for m, c in centroids.items()}
                self.groups.centroids.CopyFrom(messages.anchors_message(means))
        self._state["groups"] = self.groups.SerializeToString()

    def draw_first_blueprint(self) -> Play[None]:
        teachers = self._round.with_role("teacher")
        self.absorb((yield from self.survey(teachers, wire.Orders(send_payload=True), {})))
        if self.blueprint is None:
            raise FedTasteError(
                "The blueprint has no active edges, so students could learn nothing from it. An "
                "edge needs a teacher with two groups, each of at least --min-group (5 by default) "
                "different images with captions. Give a teacher more, or more varied, pairs."
            )

    def gather(
        self, nodes: Sequence[Member[Parcel]], prompts: Prompts, *, cells: bool, anchors: bool
    ) -> Play[tuple[Bank, dict[Modality, int], Anchors]]:
        """The nodes' cell means with the teachers' first, how many those are, and the anchors.

        Where no labels can link another domain to the teachers', its means would only blur the
        bank, by too little for validation to see. They are left out.
        """
        size = self._shapes.settings.bank_size
        held = Counter(m for node in nodes for m in modalities_of(node.ready.profile))
        quota = max(1, size // max(held.values(), default=1))
        orders = wire.Orders(bank_cells=quota if cells else 0, send_anchors=anchors)
        surveys = yield from self.survey(nodes, orders, prompts)
        teachers = {node.name for node in nodes if node.role == "teacher"} & surveys.keys()
        bank, familiar = {}, {}
        for modality, nothing in self._shapes.bank(wire.Means(), 0).items():
            means = {name: survey.bank[modality] for name, survey in surveys.items()}
            known = np.concatenate([nothing, *(means.pop(name) for name in sorted(teachers))])
            others = list(means.values())
            if self.groups.clusters:
                others = same_domain(others, known)
            bank[modality], familiar[modality] = np.concatenate([known, *others])[:size], len(known)
        return bank, familiar, _refreshed({}, surveys)

    def survey(
        self, nodes: Sequence[Member[Parcel]], orders: wire.Orders, prompts: Prompts
    ) -> Play[dict[str, Survey]]:
        members = {node.name: node for node in nodes}
        held = {name: modalities_of(node.ready.profile) for name, node in members.items()}
        parcels = {
            modalities: Parcel(
                orders=orders,
                groups=self.groups,
                **messages.prompt_fields({m: prompts[m] for m in modalities if m in prompts}),
            )
            for modalities in set(held.values())
        }
        tasks = {name: parcels[modalities] for name, modalities in held.items()}

        def accept(name: str, reply: Parcel) -> Survey:
            return self.read(members[name], reply, orders)

        return (yield from ask("survey", tasks, accept, expected(orders)))

    def read(self, member: Member[Parcel], reply: Parcel, orders: wire.Orders) -> Survey:
        count = messages.group_count(self.groups)
        bank = self._shapes.bank(reply.bank, orders.bank_cells)
        anchors = self._shapes.anchors(reply.anchors, count)
        sent = {modality for modality in MODALITIES if len(bank[modality])} | anchors.keys()
        if not sent <= set(modalities_of(member.ready.profile)):
            raise Rejected("it sent means of a modality that it does not hold")
        payload = None
        if orders.send_payload:
            payload = self._shapes.payload(reply.structural_payload, count)
        return Survey(bank, anchors, payload)

    def absorb(self, surveys: Mapping[str, Survey]) -> None:
        """Bring the anchors and the blueprint up to date."""
        if any(survey.anchors for survey in surveys.values()):
            old = self._shapes.anchors(self.anchors, messages.group_count(self.groups))
            anchors = _refreshed(old, surveys)
            self._state["anchors"] = messages.anchors_message(anchors).SerializeToString()
        payloads = {name: survey.payload for name, survey in surveys.items() if survey.payload}
        for name, payload in payloads.items():
            self._state[f"payload/{name}"] = messages.payload_message(payload).SerializeToString()
        if payloads:
            blueprint = self._consolidated()
            if len(blueprint.affinities):
                self._state["blueprint"] = messages.blueprint_message(blueprint).SerializeToString()

    def gauges(self) -> dict[str, float]:
        gauges: dict[str, float] = {"groups": self.groups.clusters or len(self.groups.labels)}
        if (blueprint := self.blueprint) is not None:
            gauges["active_edges"] = blueprint.affinities.shape[0]
        return gauges

    def details(self) -> dict[str, Any]:
        """The groups and the blueprint, for the report."""
        clusters = [f"cluster {number + 1}" for number in range(self.groups.clusters)]
        details: dict[str, Any] = {"groups": clusters or list(self.groups.labels)}
        if (message := self.blueprint) is not None:
            blueprint = self._shapes.blueprint(message, messages.group_count(self.groups))
            strongest = np.argsort(-blueprint.affinities, kind="stable")[:MAX_REPORTED_EDGES]
            ends = blueprint.edges[:, strongest] - (len(self.groups.labels) if clusters else 0)
            edges = zip(*ends.tolist(), blueprint.affinities[strongest].tolist(), strict=True)
            details["blueprint"] = {
                "edges": [list(edge) for edge in edges if min(edge[:2]) >= 0],
                "spectrum": blueprint.spectrum.tolist(),
            }
        return details

    def _consolidated(self) -> Blueprint:
        """Over each teacher's latest payload: a round's own are too few for a variance."""
        settings, count = self._shapes.settings, messages.group_count(self.groups)
        stored = (self._state.get(f"payload/{t.name}") for t in self._round.with_role("teacher"))
        decoded = [wire.StructuralPayload.FromString(payload) for payload in stored if payload]
        payloads = [self._shapes.payload(message, count) for message in decoded]
        return consolidate(payloads, settings.neighbours, settings.stable_share)


def _refreshed(old: Anchors, surveys: Mapping[str, Survey]) -> Anchors:
    anchors = dict(old)
    for modality in MODALITIES:
        if reports := [s.anchors[modality] for s in surveys.values() if modality in s.anchors]:
            groups = np.concatenate([report.groups for report in reports])
            vectors = np.concatenate([report.vectors for report in reports])
            counts = bounded_counts(np.concatenate([report.counts for report in reports]).tolist())
            if earlier := old.get(modality):
                fading = np.where(np.isin(earlier.groups, groups), ANCHOR_MEMORY, 1)
                groups = np.concatenate([groups, earlier.groups])
                vectors = np.concatenate([vectors, earlier.vectors])
                counts = np.concatenate([counts, fading * earlier.counts])
            anchors[modality] = group_means(vectors, groups, counts)
    return anchors
