"""Whole runs on a tiny backbone."""

import numpy as np
import pytest

from fedtaste.errors import FedTasteError, Rejected
from fedtaste.methods import METHODS, method_class, probation
from fedtaste.methods.method import Member
from fedtaste.methods.validation import Candidate, merit, score
from fedtaste.retrieval.messages import Parcel
from fedtaste.retrieval.model_file import read_model, write_model
from fedtaste.retrieval.roles import check_role
from fedtaste.wire.tensors import decode, encode, encode_indices

NAMES = [name for name in METHODS if method_class(name).job == "retrieval"]


def scale(tensor, factor):
    tensor.CopyFrom(encode(factor * decode(tensor, list(tensor.shape), "")))


@pytest.mark.parametrize("method", NAMES)
def test_every_method_learns_from_labelled_pairs(federate, parts, swatches, method):
    federation = federate(parts(), method=method, public=swatches(16, 9), rounds=5)
    summary = federation.run().summary
    assert not federation.rejected
    assert summary["uncalibrated"]["class_map"] > summary["zero_shot"]["class_map"] + 5


def test_students_teach_a_class_that_no_teacher_has(federate, parts):
    default, alone = (federate(parts(), method=m).run() for m in ("fedtaste", "teachers-only"))
    assert default.summary["uncalibrated"]["class_map"] > alone.summary["uncalibrated"]["class_map"]
    assert len(read_model(default.model).calibration.agreement.directions["text"]) == 4
    assert default.summary["final"]["class_map"] > 90


def test_the_saved_model_is_the_one_that_was_scored(federate, parts):
    federation = federate(parts())
    closing = federation.run()
    model = read_model(closing.model)
    play = score(federation.round(4), "test", [Candidate(model.prompts, model.calibration)])
    with pytest.raises(StopIteration) as end:
        play.send(dict(federation.exchange(4, next(play))))
    assert end.value.value == [pytest.approx(closing.summary["final"])]


@pytest.mark.parametrize("labelled", [True, False])
def test_a_replayed_round_on_restarted_nodes_gives_the_same_model(federate, parts, labelled):
    undisturbed, first, second = (federate(parts(labelled)) for _ in range(3))
    first.play(0), first.play(1)
    second.state = dict(first.state)
    first.play(2)
    closing = second.run(first=2)
    assert closing.model == undisturbed.run().model != federate(parts(labelled), seed=1).run().model
    assert (
        len(closing.details["blueprint"]["edges"]) == second.outcomes[0].gauges["active_edges"] > 0
    )
    assert all(
        max(edge[:2]) < len(closing.details["groups"])
        for edge in closing.details["blueprint"]["edges"]
    )


@pytest.mark.parametrize("term", ["task", "topology", "spectral", "norm", "first_order", "anchor"])
def test_each_of_the_students_terms_changes_the_model(federate, parts, term):
    models = {
        federate(
            parts(term != "first_order"), method="fedtaste-paper", rounds=2, **{f"{term}_weight": w}
        )
        .run()
        .model
        for w in (0, 1)
    }
    assert len(models) == 2


def test_a_ruinous_run_hands_back_plain_clip(federate, parts):
    def ruin(round, phase, name, reply):
        for scores in reply.verdict.scores[1 if round in (0, 4) else 0 :]:
            scores.values.update(dict.fromkeys(scores.values, 0))
        return reply

    closing = federate(parts(), tamper=ruin, calibration=0).run()
    assert closing.summary["chosen"]["round"] == 0
    assert not any(prompts.any() for prompts in read_model(closing.model).prompts.values())


def test_students_steps_that_do_not_validate_leave_no_trace(federate, parts):
    def deny(round, phase, name, reply):
        if phase == "validate" and 0 < round < 4:
            for scores in reply.verdict.scores[1:]:
                scores.CopyFrom(reply.verdict.scores[0])
        return reply

    default = federate(parts(False), tamper=deny, calibration=0)
    alone = federate(parts(False), tamper=deny, method="teachers-only", calibration=0)
    assert default.run().model == alone.run().model


def test_students_rest_longer_each_time_that_their_steps_are_refused(federate, parts):
    trained = []

    def deny(round, phase, name, reply):
        trained.extend([round] * ((phase, name) == ("train", "text-0")))
        for scores in reply.verdict.scores[1:]:
            scores.CopyFrom(reply.verdict.scores[0])
        return reply

    federate(parts(), tamper=deny, rounds=10, local_epochs=1, validate_every=1).run()
    assert trained == [1, 2, 5, 9]


def test_a_teacher_whose_step_validates_worse_than_its_opposite_is_left_out(federate, parts):
    def judge(round, phase, name, reply):
        if (round, phase) == (1, "validate"):
            for scores, value in zip(reply.verdict.scores, (50, 40, 40, 50), strict=False):
                scores.values.update(dict.fromkeys(scores.values, value))
        return reply

    def lose(round, phase, name, reply):
        return None if (phase, name) == ("train", "teacher-1") else judge(round, phase, name, reply)

    vetted, lost = (federate(parts(), tamper=t, method="teachers-only") for t in (judge, lose))
    for federation in (vetted, lost):
        federation.play(0), federation.play(1)
    assert vetted.state["probation"] == {"teacher-0": 0, "teacher-1": 3}
    assert lost.state["prompts/text"].any()
    assert np.array_equal(vetted.state["prompts/text"], lost.state["prompts/text"])
    probation.watch(vetted.state, current=-probation.MARGIN)
    assert vetted.state["probation"] == {"teacher-1": 3}  # the others owe a pass again


def test_without_an_evaluator_teachers_validate_on_pairs_they_keep_aside(federate, parts):
    claimed = set()

    def watch(round, phase, name, reply):
        if name == "teacher-0":
            claimed.add((phase, reply.prompt_update.samples + reply.verdict.pairs))
        return reply

    alone = {name: part for name, part in parts().items() if name != "test"}
    summary = federate(alone, tamper=watch).run().summary
    assert claimed == {("survey", 0), ("train", 19), ("validate", 5)}
    assert summary["scored_on"] == "validation"
    assert summary["final"]["r1_sum"] >= summary["zero_shot"]["r1_sum"]


def test_a_tiny_run_with_one_teacher_and_nothing_to_validate_on(federate, parts):
    given = parts(False)
    closing = federate(
        {name: given[name][:10] for name in ("teacher-0", "image-0", "text-0")}
    ).run()
    assert closing.summary["scored_on"] == "nothing"
    assert read_model(closing.model).prompts["image"].any()


def test_no_active_edges_explains_itself(federate, swatches):
    with pytest.raises(FedTasteError, match=r"no active edges.*two groups"):
        federate({"teacher-0": swatches(9, 0)}).run()


def test_a_site_uses_its_unpaired_and_unlabelled_samples(federate, parts, swatches):
    def model(extra):
        return (
            federate({"teacher-0": swatches(24, 0) + extra}, keep_best=False, calibration=0)
            .run()
            .model
        )

    loose = swatches(6, 7, labelled=False)
    extras = [[], [s._replace(texts=()) for s in loose], [s._replace(image=None) for s in loose]]
    assert len({model(extra) for extra in extras}) == 3


def test_late_joiners_and_silent_rounds(federate, parts):
    given = parts()
    late = {name: given.pop(name) for name in ("teacher-1", "text-0")}
    federation = federate(given, tamper=lambda round, *call: None if round == 1 else call[-1])
    federation.play(0)
    assert federation.play(1).losses == {}
    for name, samples in late.items():
        federation.join(name, samples)
    assert read_model(federation.run(first=2).model).prompts["text"].any()
    assert not federation.rejected and "payload/teacher-1" in federation.state


def test_an_evaluator_that_joins_late_takes_over_the_judging(federate, parts):
    given = parts()
    late = given.pop("test")
    federation = federate(given)
    federation.play(0), federation.play(1)
    federation.join("test", late)
    federation.run(first=2)
    assert federation.state["zero_shot"] == federate(parts()).play(0).scores
    best = federation.state["best"]
    assert best["round"] > 1
    assert best["merit"] == merit(federation.outcomes[best["round"]].scores)
    assert federation.state["probation"].keys() == {"teacher-0", "teacher-1"}


def test_copies_of_the_pairs_kept_aside_are_not_trained_on(federate, swatches):
    worker = federate({"teacher-0": swatches(20, 0) * 2}).workers["teacher-0"]
    reply = worker.perform("train", 1, Parcel(orders={"hold_out": True}))
    assert reply.prompt_update.samples == 2 * (20 - 5)


def test_a_rate_at_which_training_diverges_is_refused(federate):
    with pytest.raises(FedTasteError, match=r"--learning-rate 10 times --weight-decay 0\.3"):
        federate({}, learning_rate=10)


SPOILERS = {
    "not finite": lambda reply: scale(reply.prompt_update.image, np.nan),
    "beyond": lambda reply: scale(reply.prompt_update.text, 1e9),
    "shape": lambda reply: reply.prompt_update.text.CopyFrom(reply.prompt_update.image),
    "finite numbers": lambda reply: reply.prompt_update.losses.update({"pairs": np.inf}),
    "positive": lambda reply: scale(reply.structural_payload.affinities, -1),
    "negative eigenvalues": lambda reply: scale(reply.structural_payload.spectrum, -1),
    "ascending": lambda reply: reply.structural_payload.groups.CopyFrom(encode_indices([1, 1])),
    "outside": lambda reply: reply.anchors.image.groups.CopyFrom(encode_indices([0, 99])),
    "longer than 1": lambda reply: scale(reply.anchors.text.vectors, 1.5),
}


@pytest.mark.parametrize("reason", SPOILERS)
def test_a_malformed_reply_is_refused_whole(federate, parts, reason):
    def spoil(round, phase, name, reply):
        if (phase, name) == ("train", "teacher-0"):
            SPOILERS[reason](reply)
        return reply

    def lose(round, phase, name, reply):
        return None if (phase, name) == ("train", "teacher-0") else reply

    spoilt = federate(parts(), tamper=spoil, rounds=1)
    assert spoilt.run().model == federate(parts(), tamper=lose, rounds=1).run().model
    ((name, message),) = spoilt.rejected
    assert name == "teacher-0" and reason in message


def test_a_node_refuses_malformed_tasks(federate, parts):
    workers = federate(parts()).workers
    with pytest.raises(Rejected, match="shape"):
        workers["image-0"].perform("train", 1, Parcel(image_prompts=encode([1.0])))
    with pytest.raises(Rejected, match="does not have"):
        workers["test"].perform("test", 1, Parcel(trial={"entries": [{"calibration": 1}]}))
    for name, phase in [("test", "survey"), ("text-0", "validate"), ("teacher-0", "dance")]:
        with pytest.raises(Rejected, match="no data for the phase"):
            workers[name].perform(phase, 1, Parcel())


def test_another_backbone_is_refused_by_name(federate, parts):
    federation = federate(parts())
    known, ready = federation.members["teacher-0"], federation.workers["image-0"].describe()
    ready.profile.backbone_digest = "other"
    with pytest.raises(Rejected, match="differ from those of teacher-0"):
        federation.method.admit(Member("new", "student", ready), [known])


def test_creamfl_asks_for_public_data(federate, parts):
    with pytest.raises(FedTasteError, match="--public-data"):
        federate(parts(), method="creamfl")


@pytest.mark.parametrize(
    ("part", "role", "advice"),
    [
        ("image-0", "teacher", "join as a student"),
        ("text-0", "evaluator", "paired data"),
        ("test", "student", "join as an evaluator"),
    ],
)
def test_data_that_does_not_suit_the_role(parts, part, role, advice):
    with pytest.raises(FedTasteError, match=advice):
        check_role(parts()[part], role)


def test_the_model_file_reads_back_and_refuses_damage(federate, parts):
    given = {name: part[:12] for name, part in parts().items() if name != "test"}
    contents = federate(given).run().model
    model = read_model(contents)
    again = read_model(write_model(model))
    assert again.calibration.means["text"] == pytest.approx(
        model.calibration.means["text"], abs=1e-6
    )
    for damaged in (b"", contents[:-1], contents.replace(b"text.bank.", b"text.tank.")):
        with pytest.raises(FedTasteError, match="damaged"):
            read_model(damaged)
    with pytest.raises(FedTasteError, match="format 2"):
        read_model(contents.replace(b'format\\": 1', b'format\\": 2'))


def test_odd_sites_can_take_part(federate, parts, swatches):
    """Mostly unpaired texts, one caption a class, no labels, and a student with both kinds."""
    given = parts()
    given["teacher-2"] = swatches(5, 11) + given["text-0"][:6]
    given["teacher-3"] = [s._replace(texts=(s.label,)) for s in swatches(20, 12)]
    given["teacher-4"] = swatches(12, 13, labelled=False)
    given["image-1"] = swatches(12, 14)
    for method in ("fedtaste", "fedcola"):
        federation = federate(given, method=method, rounds=2, local_epochs=1)
        assert federation.run().summary["scored_on"] == "test"
        assert not federation.rejected
