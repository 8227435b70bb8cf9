"""CreamFL (Yu et al. 2023): nodes keep their own models, and meet in features of public pairs.

A node's prompts are kept for it between rounds, since workers have no memory. The aggregator has
no model, so a teacher distils the mixed features into the global prompts.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy.special import log_softmax, softmax

from fedtaste.data.sample import MODALITIES, Modality
from fedtaste.errors import Rejected
from fedtaste.methods.method import Member, Play, Round, ask
from fedtaste.methods.prompt_method import PromptMethod, Terms, add, load, store
from fedtaste.methods.updates import Update, bounded, read_update
from fedtaste.retrieval.messages import Parcel, Prompts, bank_message, prompt_fields
from fedtaste.structure.calibration import OTHER, SHARPNESS, Floats
from fedtaste.wire.v1.retrieval_pb2 import Means

if TYPE_CHECKING:
    from torch import Tensor

    from fedtaste.retrieval.step import Step

TEMPERATURE = 0.5


def mix(features: Sequence[Floats], partners: Floats) -> Floats:
    """Each pair's feature [pairs, d], from the nodes most likely to retrieve its partner."""
    fits = [log_softmax(SHARPNESS * own @ partners.T, axis=1).diagonal() for own in features]
    mixed: Floats = np.einsum("np,npd->pd", softmax(fits, axis=0), np.stack(features))
    return mixed


class CreamFL(PromptMethod):
    defaults: ClassVar = {"learning_rate": 0.02, "public_pairs": 500}
    terms: ClassVar = (*PromptMethod.terms, "inter_modal", "intra_modal")

    def loss(self, step: "Step") -> Terms:
        shared = step.lesson.public_features

        def inter(modality: Modality) -> "Tensor":
            pairs, features = step.public_batch
            logits = features[modality] @ shared[OTHER[modality]].T / TEMPERATURE
            return -logits.log_softmax(1).gather(1, pairs[:, None]).mean()

        def intra(modality: Modality) -> "Tensor":
            pairs, features = step.public_batch
            towards = shared[modality][pairs] - step.lesson.public_at_start[modality][pairs]
            return -((features[modality] * towards).sum(1) / TEMPERATURE).sigmoid().log().mean()

        return {
            **super().loss(step),
            "inter_modal": (1, lambda: step.total(inter)),
            "intra_modal": (1, lambda: step.total(intra)),
        }

    def admit(self, member: Member[Parcel], others: Sequence[Member[Parcel]]) -> None:
        super().admit(member, others)
        if member.role == "evaluator":
            return
        profile = member.ready.profile
        if not 2 <= profile.public_pairs <= self.settings.public_pairs:
            raise Rejected(f"it must have from 2 to {self.settings.public_pairs} public pairs")
        for other in [other for other in others if other.role != "evaluator"][:1]:
            theirs = other.ready.profile
            if (theirs.public_pairs, theirs.public_digest) != (
                profile.public_pairs,
                profile.public_digest,
            ):
                raise Rejected(f"its --public-data differs from that of {other.name}")

    def starting_prompts(self, round: Round[Parcel], member: Member[Parcel]) -> Prompts:
        return self._own(round, member.name)

    def tasks(self, round: Round[Parcel], members: Sequence[Member[Parcel]]) -> dict[str, Parcel]:
        tasks = {member.name: self.task(round, member) for member in members}
        for task in tasks.values():
            task.public_features.MergeFromString(round.state.get("public", b""))
        return tasks

    def aggregate(self, round: Round[Parcel], updates: Sequence[Update]) -> Play[None]:
        state, shapes = round.state, self.shapes(round)
        for update in updates:
            own = self._own(round, update.node)
            store(state, f"own/{update.node}", {m: own[m] + s for m, s in update.steps.items()})
        teachers = [update for update in updates if update.kind == "teacher"]
        if not teachers:
            return
        (distiller,) = (member for member in round.members if member.name == teachers[0].node)
        stored = Means.FromString(state.get("public", b""))
        pairs = distiller.ready.profile.public_pairs
        partners = shapes.features(stored, pairs) or teachers[0].public_features
        targets = {
            m: mix([u.public_features[m] for u in updates if m in u.steps], partners[OTHER[m]])
            for m in MODALITIES
        }
        task = Parcel(
            public_features=bank_message(targets), **prompt_fields(load(state, "prompts"))
        )
        replies = yield from ask(
            "distil",
            {distiller.name: task},
            lambda _, reply: read_update(distiller, reply, shapes),
            {"prompt_update", "public_features"},
        )
        for update in bounded(list(replies.values()), {}, self.settings):
            add(state, "prompts", update.steps)
            state["public"] = bank_message(update.public_features).SerializeToString()

    def _own(self, round: Round[Parcel], node: str) -> Prompts:
        return {m: round.state.get(f"own/{node}/{m}", p) for m, p in self.plain(round).items()}
