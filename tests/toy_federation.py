"""The real services, as processes, playing the toy method."""

import json
import queue

import grpc
import numpy as np

from fedtaste.files import write_whole
from fedtaste.invitation import read_invitation
from fedtaste.run_folder import read_run
from fedtaste.seeds import random_for
from fedtaste.wire.framing import Assembler, to_frames
from fedtaste.wire.v1.federation_pb2 import AggregatorMessage, Hello, NodeMessage, Parcel
from fedtaste_aggregator.invitations import issue_invitation
from fedtaste_aggregator.status import read_status
from processes import finished_rounds, free_port, wait_until


class ToyFederation:
    def __init__(self, shell):
        self.shell, self.port = shell, free_port()
        self.address, self.run = f"127.0.0.1:{self.port}", shell.folder / "run"

    def serve(self, *flags, nodes=1, rounds=3, wait=True, **options):
        process = self.shell.start(
            *("fedtaste-aggregator", "serve", "--method", "toy", "--participation", 1),
            *("--state", self.run, "--listen", self.address),
            *("--min-nodes", nodes, "--rounds", rounds, *flags),
            **options,
        )
        if wait:
            process.await_output("listening")
        return process

    def invite(self, name, role="teacher", address=None):
        path = self.shell.folder / f"{name}.invite"
        if not path.exists():
            issue_invitation(self.run, name, role, address or self.address, path)
        return path

    def join(self, name, *flags, role="teacher", address=None, **behaviour):
        data = self.shell.folder / f"{name}.json"
        data.write_text(json.dumps(behaviour))
        invite = self.invite(name, role, address)
        return self.shell.start(
            "fedtaste-node", "join", "--invite", invite, "--data", data, "--out", name, *flags
        )

    def allow(self, last_round):
        """Nodes that joined with this ``limit`` answer no later round, until it is raised."""
        write_whole(path := self.shell.folder / "limit", str(last_round))
        return str(path)

    def await_round(self, number):
        wait_until(lambda: len(finished_rounds(self.run)) > number)

    def await_presence(self, name, presence):
        wait_until(lambda: read_status(self.run).nodes.get(name, [0, 0])[1] == presence)

    @property
    def record(self):
        return read_run(self.run)

    def model(self, holder="run"):
        return np.fromfile(self.shell.folder / holder / "model.safetensors", np.float32)


def undisturbed_model(names, rounds, size=1000):
    """What the toy gives when these nodes all answer in every round."""
    vector = np.zeros(size, np.float32)
    noises = [random_for(0, name).random(size, np.float32) for name in sorted(names)]
    for number in range(1, rounds + 1):
        vector = vector + sum(noise * (number % 7) - 0.01 * vector for noise in noises) / len(
            noises
        )
    return vector


class RawNode:
    """A node driven by hand, to send what a real one never would."""

    def __init__(self, invite, token=None):
        self.invitation = invitation = read_invitation(invite)
        self._channel = grpc.secure_channel(
            invitation.address,
            grpc.ssl_channel_credentials(invitation.authority.encode()),
            [("grpc.ssl_target_name_override", invitation.server_name)],
        )
        self._frames, self._assembler = queue.Queue(), Assembler(AggregatorMessage)
        self._call = self._channel.stream_stream("/fedtaste.v1.Federation/Join")(
            iter(self._frames.get, None),
            metadata=[("authorization", f"Bearer {token or invitation.token}")],
            timeout=60,
        )

    def send(self, **body):
        for frame in to_frames(NodeMessage(**body)):
            self.send_frame(frame)

    def send_frame(self, frame):
        self._frames.put(frame)

    def hello(self, **changes):
        said = {"protocol": 1, "name": self.invitation.name, "role": self.invitation.role}
        self.send(hello=Hello(**{**said, **changes}))

    def enter(self):
        self.hello()
        assert self.receive().HasField("welcome")
        self.send(ready=Parcel(retrieval={"profile": {"backbone_digest": "toy"}}))

    def receive(self):
        while not (whole := self._assembler.add(next(self._call))):
            pass
        return whole[0]

    def ending(self):
        """The status with which the aggregator ends the call."""
        try:
            list(self._call)
        except grpc.RpcError:
            return self._call.code(), self._call.details()
        return grpc.StatusCode.OK, ""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._frames.put(None)
        self._channel.close()
