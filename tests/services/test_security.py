"""Who may join, as whom, and what they may send."""

import json
import stat

import grpc
import numpy as np
import pytest
from grpc import StatusCode

from fedtaste.errors import FedTasteError
from fedtaste.invitation import read_invitation, write_invitation
from fedtaste.wire import tensors
from fedtaste.wire.framing import CHUNK_BYTES, MAX_MESSAGE_BYTES
from fedtaste.wire.v1.federation_pb2 import Chunk, Goodbye, Heartbeat, Parcel, Result
from fedtaste_aggregator import authority
from fedtaste_aggregator.guests import GuestList
from processes import Shell
from toy_federation import RawNode, ToyFederation, undisturbed_model


@pytest.fixture(scope="module")
def waiting(tmp_path_factory):
    """One aggregator that never gets enough nodes, for the tests that only knock."""
    with Shell(tmp_path_factory.mktemp("waiting"), toy=True) as shell:
        federation = ToyFederation(shell)
        server = federation.serve(nodes=1000)
        yield federation
        assert server.poll() is None and "Traceback" not in server.output


def test_plaintext_is_not_spoken(waiting):
    with grpc.insecure_channel(waiting.address) as channel:
        call = channel.stream_stream("/fedtaste.v1.Federation/Join")(iter([b""]), timeout=20)
        assert call.code() == StatusCode.UNAVAILABLE


def test_nobody_joins_uninvited(waiting):
    with RawNode(waiting.invite("real"), token="guessed") as node:
        node.hello()
        assert node.ending()[0] == StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("claim", [{"name": "real"}, {"role": "teacher"}])
def test_an_invitation_gives_one_name_and_one_role(waiting, claim):
    waiting.invite("real")
    with RawNode(waiting.invite("pupil", "student")) as node:
        node.hello(**claim)
        assert node.ending()[0] == StatusCode.PERMISSION_DENIED


@pytest.mark.parametrize(
    ("name", "code"),
    [("real", StatusCode.PERMISSION_DENIED), ("../=x\n", StatusCode.INVALID_ARGUMENT)],
)
def test_the_local_invitation_takes_no_invited_or_odd_name(waiting, name, code):
    waiting.invite("real")
    with RawNode(waiting.run / "secrets/local.invite") as node:
        node.hello(name=name, role="teacher")
        assert node.ending()[0] == code


def test_another_protocol_is_named(waiting):
    with RawNode(waiting.invite("future")) as node:
        node.hello(protocol=2)
        assert "protocol 2" in node.ending()[1]


def test_a_message_past_the_limit_is_refused_at_its_first_chunk(waiting):
    with RawNode(waiting.invite("large")) as node:
        node.enter()
        node.send_frame(
            b"\n\x8a\x80\x40"  # NodeMessage.chunk, by hand: the library would not send it
            + Chunk(data=bytes(CHUNK_BYTES), total_bytes=MAX_MESSAGE_BYTES + 1).SerializeToString()
        )
        code, reason = node.ending()
        assert code == StatusCode.INVALID_ARGUMENT and "over the limit of 268,435,456" in reason


def test_nonsense_and_messages_out_of_turn_end_the_stream(waiting):
    with RawNode(waiting.invite("odd")) as node:
        node.enter()
        node.send_frame(b"\xff\xff")
        assert node.ending() == (StatusCode.INVALID_ARGUMENT, "a message could not be parsed")
    with RawNode(waiting.invite("odd")) as node:
        node.enter()
        node.send(goodbye=Goodbye())
        assert node.ending()[0] == StatusCode.INVALID_ARGUMENT


def test_a_flood_is_cut_off(waiting):
    with RawNode(waiting.invite("chatty")) as node:
        node.enter()
        for _ in range(1000):
            node.send(heartbeat=Heartbeat())
        assert node.ending()[0] == StatusCode.RESOURCE_EXHAUSTED


def test_a_role_that_the_method_lacks_is_refused(waiting):
    assert "toy has no owners" in waiting.join("lost", role="owner").fails()


def test_a_node_does_not_talk_to_an_impostor(waiting, tmp_path):
    elsewhere = GuestList(tmp_path).invite({"wary": "teacher"}, waiting.address)["wary"]
    write_invitation(elsewhere, waiting.shell.folder / "wary.invite")
    assert "certificate does not match" in waiting.join("wary", "--connect-s", 0.1).fails()


def test_revoke_cuts_a_live_connection_and_the_run_goes_on(federation):
    server = federation.serve(nodes=2)
    good, bad = federation.join("good"), federation.join("bad", task_s=600)
    federation.await_presence("bad", "awaited")
    revoke = ("fedtaste-aggregator", "revoke", "--state", federation.run)
    assert "There is no node 'bda'" in federation.shell.start(*revoke, "bda").fails()
    federation.shell.run(*revoke, "bad")
    assert "revoked" in bad.fails(30)
    server.succeeds()
    good.succeeds()
    assert np.array_equal(federation.model(), undisturbed_model(["good"], 3))


def test_forbidden_repeated_and_non_finite_uploads_leave_no_mark(federation):
    server = federation.serve(nodes=2)
    good = federation.join("good")
    update, poison = tensors.encode(np.ones(1000)), tensors.encode(np.full(1000, np.nan))
    replies = [{"image_prompts": update, "text_prompts": update}, {"image_prompts": poison}, {}]
    with RawNode(federation.invite("bad", "student")) as node:
        node.enter()
        for reply in replies:
            task = node.receive().task
            for parcel in (reply, {"image_prompts": update}):
                answer = Parcel(retrieval=parcel)
                node.send(result=Result(round=task.round, ticket=task.ticket, parcel=answer))
        assert node.receive().HasField("done")
        node.send(goodbye=Goodbye())
        server.succeeds()
    good.succeeds()
    assert np.array_equal(federation.model(), undisturbed_model(["good"], 3))
    assert all(list(line["rejected"]) == ["bad"] for line in federation.record.rounds[1:])


def test_bare_commands_find_each_other_and_secrets_stay_private(toy_shell):
    folder = toy_shell.folder
    allow = ToyFederation(toy_shell).allow
    (folder / "site.json").write_text(json.dumps({"limit": allow(1)}))
    join = ("join", "--role", "teacher", "--data", "site.json", "--connect-s", 120)
    node = toy_shell.start("fedtaste-node", *join)
    flags = ("--method", "toy", "--min-nodes", 1, "--rounds", 3, "--listen", "127.0.0.1:0")
    server = toy_shell.start("fedtaste-aggregator", "serve", *flags, "--log-format", "json")
    server.await_output("listening")
    local, secrets = folder / "state/fedtaste/local", folder / "runs/federation/secrets"
    for path in (local, local / "latest.invite", secrets, secrets / "guests.json"):
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    token = read_invitation(local / "latest.invite").token
    allow(3)
    node.succeeds()
    events = [json.loads(line)["event"] for line in server.succeeds().splitlines()]
    assert events.count("round") == 4 and events[-1] == "complete"
    assert not (local / "latest.invite").exists()
    public = [path for path in folder.rglob("*") if path.is_file() and path.parent != secrets]
    assert len(public) > 10
    for path in public:
        assert token.encode() not in path.read_bytes() and b"PRIVATE KEY" not in path.read_bytes()


def test_an_operators_certificate_serves_beside_the_runs_own(federation, monkeypatch):
    monkeypatch.setattr(authority, "SERVER_NAME", "localhost")
    theirs, shell = authority.create_identity(), federation.shell
    for name in ("authority", "certificate", "private_key"):
        (shell.folder / f"{name}.pem").write_text(getattr(theirs, name))
    monkeypatch.undo()
    wrong = ("--certificate", "authority.pem", "--private-key", "private_key.pem")
    assert "not a PEM certificate and its" in federation.serve(*wrong, wait=False).fails()
    server = federation.serve("--certificate", "certificate.pem", *wrong[2:], nodes=2)
    shell.run(
        *("fedtaste-aggregator", "invite", "far", "--role", "student", "--state", federation.run),
        *("--address", f"localhost:{federation.port}", "--trust", "authority.pem"),
    )
    assert read_invitation(shell.folder / "far.invite").authority == theirs.authority
    for process in (federation.join("far"), federation.join("near"), server):
        process.succeeds()


def test_a_name_is_invited_once_and_a_new_invitation_ends_the_old(tmp_path):
    guests = GuestList(tmp_path)
    old = guests.invite({"a": "teacher"}, "host:1")["a"]
    with pytest.raises(FedTasteError, match="already invited"):
        guests.invite({"a": "student"}, "host:1")
    guests.revoke("a")
    new = guests.invite({"a": "student"}, "host:1")["a"]
    assert guests.knows(new.token) and not guests.knows(old.token)
    assert new.token not in (tmp_path / "secrets/guests.json").read_text() + repr(new)
    assert not guests.knows(guests.local_invitation("host:1").token)


def test_an_invitation_survives_an_editor_and_a_damaged_one_is_not_quoted(tmp_path):
    invitation = GuestList(tmp_path).invite({"a": "teacher"}, "host:1")["a"]
    path = tmp_path / "a.invite"
    write_invitation(invitation, path)
    text = path.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(text, encoding, newline="\r\n")
        assert read_invitation(path) == invitation
    cut = text.replace(invitation.authority.splitlines()[2], "")
    for damaged in (text[:-20], cut, text.replace("teacher", "king"), "[]", ""):
        path.write_text(damaged)
        with pytest.raises(FedTasteError, match="damaged") as caught:
            read_invitation(path)
        assert invitation.token not in str(caught.value)
    path.write_text(text.replace('"format": 1', '"format": 2'))
    with pytest.raises(FedTasteError, match="newer"):
        read_invitation(path)
