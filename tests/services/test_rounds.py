"""The state machine alone: no sockets and no sleeping."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import toy
from fedtaste.errors import Rejected
from fedtaste.methods.method import Member, Round
from fedtaste.settings import PatienceSettings, Settings
from fedtaste.wire import tensors
from fedtaste.wire.v1.retrieval_pb2 import RetrievalParcel
from fedtaste_aggregator.rounds import Assign, Checkpoint, Commit, Deliver, Incident, Rounds
from toy import SIZE, Toy

PROFILE = RetrievalParcel(profile={"backbone_digest": "toy"})
DEADLINE, GRACE = 100, 10


class Table:
    """A machine with its actions recorded."""

    def __init__(self, names="abc", rounds=2, saved=None, participation=1):
        method = Toy(Settings(rounds=rounds, participation=participation))
        patience = PatienceSettings(min_nodes=len(names) or 1, deadline_s=DEADLINE, grace_s=GRACE)
        self.machine = Rounds(method, patience, saved or Checkpoint(), 0)
        self.actions, self.now = [], 0
        for name in names:
            self.join(name)

    def join(self, name, role="teacher"):
        self.machine.connected(name)
        self.actions += self.machine.ready(Member(name, role, PROFILE), self.now)

    def answer(self, names, value=1.0, task=None, **extra):
        for name in names:
            asked = task or self.of(Assign, node=name)[-1]
            reply = RetrievalParcel(image_prompts=tensors.encode(np.full(SIZE, value)), **extra)
            self.actions += self.machine.answered(name, asked.round, asked.ticket, reply, self.now)

    def wait(self, seconds):
        self.now += seconds
        self.actions += self.machine.tick(self.now)

    def of(self, action, **fields):
        found = [a for a in self.actions if isinstance(a, action)]
        return [a for a in found if all(getattr(a, key) == fields[key] for key in fields)]

    def asked(self, round):
        return "".join(task.node for task in self.of(Assign, round=round))

    @property
    def stored(self):
        return self.of(Commit)[-1]

    @property
    def value(self):
        return self.stored.following.state["vector"][0]


def test_a_run_from_the_first_node_to_the_last_goodbye():
    table = Table()
    table.answer("abc")
    table.answer("cba", 2.0)
    assert [commit.record["round"] for commit in table.of(Commit)] == [0, 1, 2, 3]
    assert np.frombuffer(table.stored.closing.model, np.float32)[0] == 3
    assert table.of(Deliver) == [Deliver("a"), Deliver("b"), Deliver("c")]
    for name in "abc":
        assert not table.machine.complete
        table.machine.delivered(name)
    assert table.machine.complete


def test_it_says_what_it_waits_for():
    table = Table("")
    table.wait(0)
    assert table.machine.waiting_for == "1 more of 1 nodes"
    table.join("s", "student")
    assert table.machine.waiting_for == "a teacher" and not table.actions


def test_a_node_that_the_method_refuses_is_no_member():
    table = Table("a")
    with pytest.raises(Rejected, match="backbone"):
        table.machine.ready(Member("z", "teacher", RetrievalParcel()), 0)
    assert list(table.machine.members) == ["a"]


def test_a_late_joiner_holds_up_nobody_and_plays_from_the_next_round():
    table = Table("ab", rounds=3)
    table.machine.connected("c")
    table.answer("ab")
    table.join("c")
    table.answer("ab")
    assert [table.asked(number) for number in (1, 2, 3)] == ["ab", "ab", "abc"]


def test_the_deadline_leaves_out_the_slow_until_they_are_heard_from():
    table = Table(rounds=3)
    table.answer("ab")
    table.wait(DEADLINE - 1)
    assert table.machine.awaited == {"c"}
    table.wait(1)
    assert (table.stored.record["nodes"], table.stored.record["missed"]) == (["a", "b"], ["c"])
    table.answer("c", 1000.0)
    table.answer("ab")
    assert table.value == 2 and table.of(Incident, kind="stale", node="c")
    assert [table.asked(number) for number in (2, 3)] == ["ab", "abc"]


def test_a_repeated_upload_counts_once():
    table = Table("ab")
    table.answer("a", 1.0)
    table.answer("a", 50.0)
    table.answer("b", 3.0)
    assert table.value == 2


def test_a_node_that_comes_back_in_time_gets_its_task_again():
    table = Table("ab")
    table.machine.disconnected("b", 0)
    table.answer("a")
    table.wait(GRACE - 1)
    table.machine.connected("b")
    table.wait(5 * GRACE)  # it is loading its model again
    table.join("b")
    table.answer("b")
    assert table.asked(1) == "abb" and table.stored.record["nodes"] == ["a", "b"]


def test_a_dead_node_costs_the_grace_period_once():
    table = Table()
    table.machine.disconnected("c", 0)
    table.answer("ab")
    table.wait(GRACE)
    table.answer("ab")
    table.machine.delivered("a")
    table.machine.delivered("b")
    assert table.machine.complete


def test_without_a_quorum_the_round_waits_and_begins_afresh():
    table = Table()
    first = table.of(Assign, node="b")[0]
    table.answer("a", 1000.0)
    table.wait(DEADLINE)
    assert table.of(Incident, kind="quorum_lost") and table.machine.round == 1
    assert table.machine.waiting_for == "1 more of 2 nodes"
    table.answer("b", 1000.0, first)
    table.answer("ab")
    assert table.value == 1 and table.stored.record["missed"] == ["b", "c"]


def test_phases_that_need_no_quorum_do_not_play_on_when_everyone_is_gone(monkeypatch):
    monkeypatch.setattr(toy, "ask", partial(toy.ask, optional=True))
    table = Table()
    table.answer("a")
    table.wait(DEADLINE)
    assert table.machine.round == 1 and table.machine.waiting_for


def test_bad_answers_are_left_out_and_cannot_stall_the_run():
    table = Table()
    table.answer("a", np.nan)
    table.answer("b", 5.0, text_prompts=tensors.encode([0.0]))
    table.answer("c", 2.0)
    assert table.value == 2
    assert table.stored.record["rejected"]["b"] == "it may not send text_prompts here"
    assert "not finite" in table.stored.record["rejected"]["a"]


def test_a_revoked_node_is_not_awaited():
    table = Table()
    table.answer("ab")
    table.actions += table.machine.removed("c", 0)
    assert table.asked(2) == "ab" and "c" not in table.stored.following.members


def test_a_revoked_nodes_answer_is_not_used():
    table = Table()
    table.answer("c", 1000.0)
    table.actions += table.machine.removed("c", 0)
    table.answer("ab")
    assert table.value == 1


def test_a_node_that_keeps_failing_to_store_the_model_cannot_keep_the_run_open():
    table = Table("ab", rounds=1)
    table.answer("ab")
    table.machine.delivered("a")
    for _ in range(DEADLINE // (GRACE - 1) + 1):
        assert not table.machine.complete
        table.machine.disconnected("b", table.now)
        table.join("b")
        table.wait(GRACE - 1)
    assert table.machine.complete


@pytest.fixture
def set_up_asks(monkeypatch):
    def open(self, round):
        round.state["vector"] = np.zeros(SIZE, np.float32)
        tasks = {member.name: RetrievalParcel() for member in round.members}
        yield from toy.ask("survey", tasks, self.read_update, {"image_prompts"})
        return toy.Outcome()

    monkeypatch.setattr(Toy, "open", open)


def test_a_set_up_without_a_quorum_waits_instead_of_repeating(set_up_asks):
    table = Table("a")
    for name in "bc":
        table.join(name)
        table.machine.disconnected(name, 0)
    table.wait(GRACE)
    table.answer("a")
    assert table.asked(0) == "a" and table.machine.waiting_for == "1 more of 2 nodes"


def test_nodes_that_leave_a_failed_set_up_are_forgotten(set_up_asks):
    table = Table("ab")
    table.wait(DEADLINE)
    for name in "ab":
        table.machine.disconnected(name, table.now)
    for name in "cd":
        table.join(name)
    table.answer("cd")
    assert table.stored.record["nodes"] == ["c", "d"]


def test_a_node_still_preparing_at_the_end_gets_the_model():
    table = Table("a", rounds=1)
    table.machine.connected("z")
    table.answer("a")
    table.machine.delivered("a")
    assert not table.machine.complete
    table.join("z")
    assert table.of(Deliver, node="z")


@given(st.permutations("abcdefgh"), st.integers(1, 4))
def test_a_restart_samples_the_same_nodes_whoever_reconnects_first(order, stop):
    steady = Table("abcdefgh", rounds=5, participation=0.25)
    for number in range(1, 6):
        steady.answer(steady.asked(number))
    resumed = Table(order, 5, steady.of(Commit)[stop].following, 0.25)
    assert sorted(resumed.asked(stop + 1)) == list(steady.asked(stop + 1))


@pytest.mark.parametrize(("size", "share", "count"), [(8, 0.25, 2), (12, 0.125, 2), (2, 0.1, 1)])
def test_sampling_takes_the_rounded_share_and_at_least_one(size, share, count):
    members = list(range(size))
    draws = [Round(number, 0, [], {}).sample(members, share, "pool") for number in range(60)]
    assert {len(set(draw)) for draw in draws} == {count}
    assert {member for draw in draws for member in draw} == set(members)
