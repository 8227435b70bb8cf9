"""What all image-text methods share. Each changes the loss, the aggregation, or both."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from fedtaste.data.sample import MODALITIES, Modality
from fedtaste.errors import FedTasteError, Rejected
from fedtaste.methods import closing
from fedtaste.methods.averaging import combine
from fedtaste.methods.method import Closing, Member, Method, Outcome, Play, Round, State, ask
from fedtaste.methods.structure_channel import StructureChannel, Survey, expected
from fedtaste.methods.updates import KINDS, Kind, Update, bounded, kind_of, mean_losses, read_update
from fedtaste.methods.validation import Candidate, Scores, judges, merit, no_worse, score
from fedtaste.retrieval import messages
from fedtaste.retrieval.messages import Parcel, Prompts, Shapes, modalities_of, prompt_fields
from fedtaste.retrieval.model_file import SavedModel, write_model
from fedtaste.settings import Role, Settings
from fedtaste.structure.calibration import Floats
from fedtaste.wire.v1.retrieval_pb2 import Orders

if TYPE_CHECKING:
    from torch import Tensor

    from fedtaste.retrieval.step import Step

Terms = Mapping[str, tuple[float, Callable[[], "Tensor"]]]
"""A loss: the weight of each term and how to work it out, by name."""

MAX_WIDTH = 8192
MIN_VALIDATIONS = 5
RECENCY = 2
"""In the running average of the prompts, round r weighs about as r ** (RECENCY − 1)."""


def load(state: State, name: str) -> dict[Modality, Floats]:
    """The set of prompts that the state keeps under that name."""
    return {modality: state[f"{name}/{modality}"] for modality in MODALITIES}


def store(state: State, name: str, prompts: Prompts) -> None:
    state.update({f"{name}/{modality}": values for modality, values in prompts.items()})


def add(state: State, name: str, steps: Prompts) -> None:
    store(state, name, {m: state[f"{name}/{m}"] + step for m, step in steps.items()})


class PromptMethod(Method[Parcel]):
    job = "retrieval"
    roles: ClassVar[Collection[Role]] = ("teacher", "student", "evaluator")
    terms: ClassVar[Sequence[str]] = ("pairs", "task")
    """The names that ``loss`` uses."""
    uses_blueprint: ClassVar[bool] = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.learning_rate * settings.weight_decay > 1:
            raise FedTasteError(
                f"--learning-rate {settings.learning_rate:g} times --weight-decay "
                f"{settings.weight_decay:g} is over 1, so every step would throw the prompts past "
                "zero. Lower one of them."
            )

    def loss(self, step: "Step") -> Terms:
        """Runs on the nodes."""
        return {"pairs": (1, step.pairs)} if step.lesson.teacher else {"task": (1, step.task)}

    def aggregate(self, round: Round[Parcel], updates: Sequence[Update]) -> Play[None]:
        """Each tower moves by the mean step of the nodes that hold it."""
        add(round.state, "prompts", self.mean_steps(updates))
        yield from ()

    def starting_prompts(self, round: Round[Parcel], member: Member[Parcel]) -> Prompts:
        return load(round.state, "prompts")

    def rests(self, round: Round[Parcel], kind: Kind) -> bool:
        """Whether that kind of node sits this round out."""
        return False

    def review(self, round: Round[Parcel]) -> Play[Scores | None]:
        """The validation scores of the model as it stands."""
        scores = yield from score(round, "validate", [Candidate(load(round.state, "model"))])
        return scores[0] if scores else None

    def gauges(self, round: Round[Parcel]) -> dict[str, float]:
        return self.channel(round).gauges()

    @property
    def period(self) -> int:
        """Rounds between validations."""
        return min(self.settings.validate_every, math.ceil(self.settings.rounds / MIN_VALIDATIONS))

    def mean_steps(self, updates: Sequence[Update]) -> dict[Modality, Floats]:
        """For each tower that any of the updates has, under the run's rule."""
        steps = {}
        for modality in MODALITIES:
            if having := [update for update in updates if modality in update.steps]:
                parts, weights = [u.steps[modality] for u in having], [u.samples for u in having]
                steps[modality] = combine(parts, weights, self.settings.aggregation)
        return steps

    def shapes(self, round: Round[Parcel]) -> Shapes:
        return Shapes.of(self.settings, round.members[0].ready.profile)

    def channel(self, round: Round[Parcel]) -> StructureChannel:
        return StructureChannel(round, self.shapes(round))

    def admit(self, member: Member[Parcel], others: Sequence[Member[Parcel]]) -> None:
        profile = member.ready.profile
        sizes = (profile.embedding_size, profile.image_width, profile.text_width)
        if not all(0 < size <= MAX_WIDTH for size in sizes) or len(profile.backbone_digest) > 128:
            raise Rejected("it describes no usable backbone")
        if len(profile.labels) > messages.MAX_LABELS or not all(
            0 < len(label) <= messages.MAX_LABEL_LENGTH for label in profile.labels
        ):
            raise Rejected("its labels are too many, too long or empty")
        if len(modalities_of(profile)) < {"teacher": 2, "student": 1}.get(member.role, 0):
            raise Rejected(f"it lacks the training samples that a {member.role} needs")
        for other in others[:1]:
            theirs = other.ready.profile
            if (profile.backbone_digest, Shapes.of(self.settings, profile)) != (
                theirs.backbone_digest,
                Shapes.of(self.settings, theirs),
            ):
                raise Rejected(
                    f"its backbone's weights differ from those of {other.name}. Every node needs "
                    f"the same weights for {self.settings.backbone}; check --weights"
                )

    def lacks(self, members: Sequence[Member[Parcel]]) -> str | None:
        return None if any(member.role == "teacher" for member in members) else "a teacher"

    def open(self, round: Round[Parcel]) -> Play[Outcome]:
        state, channel = round.state, self.channel(round)
        for name in ("prompts", "model", "best"):
            store(state, name, self.plain(round))
        state["hold_out"] = not judges(round, "validate")
        yield from channel.agree_on_groups()
        if self.uses_blueprint:
            yield from channel.draw_first_blueprint()
        yield from self._set_marks(round)
        return Outcome(scores=state.get("zero_shot", {}), gauges=self.gauges(round))

    def plain(self, round: Round[Parcel]) -> Prompts:
        """The prompts that change nothing."""
        return {modality: self.shapes(round).zeros(modality) for modality in MODALITIES}

    def train(self, round: Round[Parcel]) -> Play[Outcome]:
        state, settings = round.state, self.settings
        updates = yield from self._local_training(round)
        yield from self.aggregate(round, bounded(updates, state, settings))
        share = RECENCY / (round.number + RECENCY - 1) if settings.average_rounds else 1
        model, prompts = load(state, "model"), load(state, "prompts")
        store(state, "model", {m: (1 - share) * model[m] + share * prompts[m] for m in MODALITIES})

        scores = None
        if round.number % self.period == 0 or round.number == settings.rounds:
            yield from self._set_marks(round)
            scores = yield from self.review(round)
        if (
            scores
            and no_worse(scores, state.get("zero_shot", scores))
            and merit(scores) >= state.get("best", {}).get("merit", 0)
        ):
            state["best"] = {"round": round.number, "merit": merit(scores)}
            store(state, "best", load(state, "model"))
        return Outcome(mean_losses(updates, self.terms), scores or {}, self.gauges(round))

    def close(self, round: Round[Parcel]) -> Play[Closing]:
        state, settings, channel = round.state, self.settings, self.channel(round)
        number, by_round = settings.rounds, {settings.rounds: load(state, "model")}
        if settings.keep_best:
            # Validated again, side by side, because the judges may have changed on the way.
            by_round.setdefault(state.get("best", {}).get("round", 0), load(state, "best"))
            by_round[0] = dict(self.plain(round))
            number = yield from closing.choose_prompts(round, by_round)
        prompts = by_round[number]
        names, calibration = yield from closing.choose_calibration(
            round, channel, prompts, settings
        )
        summary = yield from closing.summarise(round, Candidate(prompts, calibration))
        digest = round.members[0].ready.profile.backbone_digest
        model = write_model(SavedModel(settings.backbone, digest, prompts, calibration))
        summary["chosen"] = {"round": number, **names}
        return Closing(model, summary, channel.details())

    def tasks(self, round: Round[Parcel], members: Sequence[Member[Parcel]]) -> dict[str, Parcel]:
        """Nodes of one role and the same modalities share a parcel."""
        alike = {(m.role, modalities_of(m.ready.profile)): m for m in members}
        parcels = {key: self.task(round, member) for key, member in alike.items()}
        return {m.name: parcels[m.role, modalities_of(m.ready.profile)] for m in members}

    def task(self, round: Round[Parcel], member: Member[Parcel]) -> Parcel:
        settings, channel, teacher = self.settings, self.channel(round), member.role == "teacher"
        anchored = settings.anchor_weight > 0 and len(channel.groups.labels) > 0
        first_order = settings.first_order_weight > 0
        orders = Orders(
            hold_out=round.state["hold_out"],
            send_payload=teacher and self.uses_blueprint,
            send_anchors=anchored or (first_order and teacher),
        )
        prompts = self.starting_prompts(round, member)
        return Parcel(
            orders=orders,
            groups=channel.groups,
            blueprint=None if teacher else channel.blueprint,
            anchors=channel.anchors if anchored or first_order else None,
            **prompt_fields({m: prompts[m] for m in modalities_of(member.ready.profile)}),
        )

    def _set_marks(self, round: Round[Parcel]) -> Play[None]:
        """Score plain CLIP and the best round so far, whenever there are other judges.

        Scores on other pairs do not compare: a teacher's few are far easier than an evaluator's.
        """
        state, names = round.state, [judge.name for judge in judges(round, "validate")]
        if names == state.get("judges"):
            return
        number = state.get("best", {}).get("round", 0)
        candidates = [Candidate(), Candidate(load(state, "best"))] if number else [Candidate()]
        if scores := (yield from score(round, "validate", candidates)):
            plain, best = scores[0], scores[-1]
            if not no_worse(best, plain):
                number, best = 0, plain
                store(state, "best", self.plain(round))
            state.update(
                judges=names, zero_shot=plain, best={"round": number, "merit": merit(best)}
            )

    def _local_training(self, round: Round[Parcel]) -> Play[list[Update]]:
        nodes, chosen = round.with_role("teacher", "student"), []
        for kind in (kind for kind in KINDS if not self.rests(round, kind)):
            share = getattr(self.settings, f"{kind}_participation") or self.settings.participation
            chosen += round.sample([node for node in nodes if kind_of(node) == kind], share, kind)
        members, tasks = {member.name: member for member in chosen}, self.tasks(round, chosen)
        channel, shapes = self.channel(round), self.shapes(round)

        def accept(name: str, reply: Parcel) -> tuple[Update, Survey]:
            member = members[name]
            return read_update(member, reply, shapes), channel.read(
                member, reply, tasks[name].orders
            )

        def expects(name: str) -> set[str]:
            return {"prompt_update", "public_features", *expected(tasks[name].orders)}

        replies = yield from ask("train", tasks, accept, expects)
        channel.absorb({name: survey for name, (_, survey) in replies.items()})
        return [update for update, _ in replies.values()]
