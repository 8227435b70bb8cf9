"""The node's half of the image-text job. It keeps nothing from one task to the next."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedtaste.clip.backbone import load_backbone
from fedtaste.clip.cache import ActivationCache
from fedtaste.clip.encoder import Encoder
from fedtaste.data.sample import MODALITIES, Modality, Sample
from fedtaste.errors import FedTasteError, Rejected
from fedtaste.methods import create_method
from fedtaste.methods.prompt_method import PromptMethod
from fedtaste.retrieval import messages
from fedtaste.retrieval.grouping import Grouping
from fedtaste.retrieval.holdings import Holdings, Towers, on_host
from fedtaste.retrieval.judging import judge
from fedtaste.retrieval.messages import Parcel, Shapes
from fedtaste.retrieval.model_file import read_model
from fedtaste.retrieval.releases import Releases
from fedtaste.retrieval.roles import MIN_PAIRS, check_role, is_pair, samples_by_use
from fedtaste.retrieval.step import Lesson
from fedtaste.retrieval.training import train
from fedtaste.seeds import random_for
from fedtaste.wire.tensors import encode
from fedtaste.wire.v1.retrieval_pb2 import PromptUpdate, RetrievalProfile
from fedtaste.worker import NodeContext

__all__ = ["RetrievalWorker", "check_role"]

VALIDATION_SHARE = 0.15
MAX_VALIDATION_PAIRS = 500
CELLS_FILE = "cells.safetensors"


class RetrievalWorker:
    def __init__(self, samples: Sequence[Sample], context: NodeContext) -> None:
        check_role(samples, context.role)
        method = create_method(context.settings)
        assert isinstance(method, PromptMethod)
        self._method, self._context, own = method, context, context.own
        self._settings = settings = method.settings
        self._backbone = backbone = load_backbone(settings.backbone, own.weights, own.device)
        cache = ActivationCache(own.cache_dir, own.cache_gb)
        encoders = {m: Encoder(backbone, m, settings.prompt_depth, cache) for m in MODALITIES}
        widths = {modality: tower.width for modality, tower in backbone.towers.items()}
        self._shapes = Shapes(settings, backbone.embedding_size, widths)

        random = random_for(settings.seed, "hold out", context.name)
        uses = samples_by_use(samples, context.role, random, own.min_group)
        public = self._public_pairs()
        parts = [uses["train"], uses["validation"], uses["test"], public]
        sizes = [sum((s.image is not None) + len(s.texts) for s in part) for part in parts]

        def encoded(index: int) -> Holdings:
            before, total = sum(sizes[:index]), sum(sizes)
            return Holdings(
                parts[index],
                encoders,
                lambda done, _: context.progress(before + done, total),
                own.min_group,
            )

        self._train, self._validation, self._test, self._public = map(encoded, range(len(parts)))
        self._check_floor()
        run = f"{context.run_id} {context.name} {backbone.digest}"
        self._releases = Releases(self._train, context.out / CELLS_FILE, run)

        paired, floor = self._train.paired, max(MIN_PAIRS, own.min_group)
        pairs = paired[np.unique(self._train.items[paired], return_index=True)[1]]
        share = max(floor, min(int(VALIDATION_SHARE * len(pairs)), MAX_VALIDATION_PAIRS))
        needed = context.role == "teacher" and len(pairs) >= 3 * floor and not uses["validation"]
        self._reserve = random.permutation(pairs)[: share if needed else 0]
        """The pairs to validate on in a run without an evaluator, each with an image of its own."""

    def describe(self) -> Parcel:
        captions = "\n".join(sample.texts[0] for sample in self._public.samples)
        profile = RetrievalProfile(
            backbone_digest=self._backbone.digest,
            embedding_size=self._shapes.embedding_size,
            image_width=self._shapes.widths["image"],
            text_width=self._shapes.widths["text"],
            has_images="image" in self._train.modalities,
            has_texts="text" in self._train.modalities,
            labels=self._releases.labels(),
            can_validate=bool(self._validation.samples or len(self._reserve)),
            can_test=bool(self._test.samples),
            public_pairs=len(self._public.samples),
            public_digest=hashlib.sha256(captions.encode()).hexdigest() if captions else "",
        )
        return Parcel(profile=profile)

    def perform(self, phase: str, round: int, task: Parcel) -> Parcel:
        trains = bool(self._train.samples)
        self._releases.keep()
        if phase == "train" and trains:
            return self._learn(round, task)
        if phase == "survey" and trains:
            grouping = Grouping(task.groups, self._shapes, self._train)
            return self._survey(task, self._received(task), grouping)
        if phase == "distil" and self._public.samples:
            return self._distil(round, task)
        if phase == "validate" and len(self._reserve):
            return Parcel(verdict=judge(task.trial, self._shapes, self._train, self._reserve))
        held_out = {"validate": self._validation, "test": self._test}.get(phase)
        if held_out and held_out.samples:
            everything = np.arange(len(held_out.samples))
            return Parcel(verdict=judge(task.trial, self._shapes, held_out, everything))
        raise Rejected(f"this {self._context.role} has no data for the phase {phase[:40]!r}")

    def finish(self, model: bytes) -> None:
        saved = read_model(model, "The aggregator's model")
        fits = all(saved.prompts[m].shape == self._shapes.zeros(m).shape for m in MODALITIES)
        if saved.digest != self._backbone.digest or not fits:
            raise Rejected("the final model does not fit this run's backbone and settings")

    def _check_floor(self) -> None:
        role, what = self._context.role, "pairs"
        if role == "student":
            enough, what = bool(self._train.modalities), "samples"
        else:
            parts = [self._train] if role == "teacher" else [self._validation, self._test]
            enough = any(part.enough(part.paired) for part in parts)
        if not enough:
            raise FedTasteError(
                f"This {role} has too few different {what}: what it sent would be about fewer "
                f"than {self._context.own.min_group}, its --min-group. Give it more data."
            )

    def _learn(self, round: int, task: Parcel) -> Parcel:
        lesson, items = self._lesson(round, task, self._train), self._train.items
        aside = items[self._reserve] if task.orders.hold_out else []
        samples = np.flatnonzero(~np.isin(items, aside))
        lent = None
        if task.HasField("lent_prompts") and len(lesson.received) == 1:
            lent = self._sent(self._shapes.prompts(self._train.modalities[0], task.lent_prompts))
        random = random_for(self._settings.seed, "train", round, self._context.name)
        trained, losses = train(lesson, self._method.loss, samples, random, lent)
        reply = self._survey(task, trained, lesson.grouping)
        reply.MergeFrom(self._update(lesson, trained, len(samples)))
        reply.prompt_update.losses.update(losses)
        return reply

    def _distil(self, round: int, task: Parcel) -> Parcel:
        """One pass over the public pairs, towards the features that the task brings."""
        lesson = self._lesson(round, task, self._public)
        lesson = replace(lesson, settings=self._settings.model_copy(update={"local_epochs": 1}))
        pairs = self._public.paired
        random = random_for(self._settings.seed, "distil", round)
        trained, _ = train(lesson, lambda step: {"": (1, step.distillation)}, pairs, random)
        return self._update(lesson, trained, len(pairs))

    def _update(self, lesson: Lesson, trained: Towers, samples: int) -> Parcel:
        steps = {m: encode(on_host(trained[m] - lesson.received[m]), 4) for m in trained}
        update = PromptUpdate(image=steps.get("image"), text=steps.get("text"), samples=samples)
        if not self._public.samples:
            return Parcel(prompt_update=update)
        features = {m: self._public.embed(m, prompts) for m, prompts in trained.items()}
        return Parcel(prompt_update=update, public_features=messages.bank_message(features))

    def _survey(self, task: Parcel, prompts: Towers, grouping: Grouping) -> Parcel:
        """The means that the orders ask for."""
        reply, orders, releases = Parcel(), task.orders, self._releases
        if orders.bank_cells:
            reply.bank.CopyFrom(messages.bank_message(releases.bank(prompts, orders.bank_cells)))
        if orders.send_anchors:
            clusters_too = self._settings.first_order_weight > 0
            anchors = releases.anchors(prompts, grouping, clusters_too=clusters_too)
            reply.anchors.CopyFrom(messages.anchors_message(anchors))
        if orders.send_payload and self._context.role == "teacher":
            payload = releases.payload(prompts, grouping, self._settings)
            reply.structural_payload.CopyFrom(messages.payload_message(payload))
        return reply

    def _lesson(self, round: int, task: Parcel, holdings: Holdings) -> Lesson:
        shapes, grouping = self._shapes, Grouping(task.groups, self._shapes, holdings)
        size = (grouping.count, grouping.count)
        graph, spectrum = sparse.csr_array(size, dtype=np.float32), np.zeros(0, np.float32)
        if task.HasField("blueprint"):
            blueprint = shapes.blueprint(task.blueprint, grouping.count)
            graph = sparse.csr_array((blueprint.affinities, tuple(blueprint.edges)), size)
            spectrum = blueprint.spectrum
        anchors = {
            modality: (self._sent(means.vectors), means.groups)
            for modality, means in shapes.anchors(task.anchors, grouping.count).items()
        }
        features = {m: activations.frozen for m, activations in self._public.activations.items()}
        given = shapes.features(task.public_features, len(self._public.samples))
        return Lesson(
            self._settings,
            round,
            self._context.role == "teacher",
            holdings,
            grouping,
            self._received(task),
            graph,
            self._sent(spectrum),
            anchors,
            self._public,
            features | {modality: self._sent(values) for modality, values in given.items()},
            self._backbone.towers["image"].arithmetic.send,
        )

    def _received(self, task: Parcel) -> dict[Modality, Tensor]:
        return {
            m: self._sent(
                self._shapes.prompts(m, getattr(task, f"{m}_prompts"))
                if task.HasField(f"{m}_prompts")
                else self._shapes.zeros(m)
            )
            for m in self._train.modalities
        }

    def _sent(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._backbone.device)

    def _public_pairs(self) -> list[Sample]:
        wanted = self._settings.public_pairs if self._context.role != "evaluator" else 0
        pairs = [Sample(s.image, s.texts[:1]) for s in self._context.public if is_pair(s)][:wanted]
        if wanted and len(pairs) < MIN_PAIRS:
            raise FedTasteError(
                f"{self._settings.method} trains on public images with captions that every node "
                "has. Give the same ones to all nodes with --public-data."
            )
        return pairs
