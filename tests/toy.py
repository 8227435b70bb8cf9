"""A method with no model, for testing the services without torch.

Each node nudges a vector by seeded noise and a function of the vector itself, so a lost or repeated
update changes the result. Run as a program, this file is either service's real command
with the toy plugged in: ``python toy.py aggregator serve ...`` or ``python toy.py node join ...``.
A node's data is a JSON file, such as ``{"task_s": 0.1}``. Its ``limit`` names a file with the last
round that may be played so far, by which a test keeps a run from outrunning it.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from fedtaste.errors import Rejected
from fedtaste.events import log
from fedtaste.methods import METHODS
from fedtaste.methods.method import Closing, Method, Outcome, ask
from fedtaste.seeds import random_for
from fedtaste.wire import tensors
from fedtaste.wire.v1.retrieval_pb2 import RetrievalParcel, RetrievalProfile

SIZE = int(os.environ.get("TOY_SIZE", 1000))


class Toy(Method):
    job = "retrieval"
    roles = ("teacher", "student")

    def admit(self, member, others):
        if member.ready.profile.backbone_digest != "toy":
            raise Rejected("its backbone is not the toy")

    def lacks(self, members):
        return None if any(member.role == "teacher" for member in members) else "a teacher"

    def open(self, round):
        round.state["vector"] = np.zeros(SIZE, np.float32)
        yield from ()
        return Outcome()

    def train(self, round):
        task = RetrievalParcel(image_prompts=tensors.encode(round.state["vector"]))
        chosen = round.sample(round.members, self.settings.participation, "all")
        tasks = {member.name: task for member in chosen}
        updates = yield from ask("train", tasks, self.read_update, {"image_prompts"})
        step = sum(updates.values()) / max(len(updates), 1)
        round.state["vector"] = round.state["vector"] + step
        return Outcome(
            losses={"task": 1 / round.number},
            scores={"r1_sum": round.number},
            gauges={"updates": len(updates)},
        )

    def read_update(self, name, reply):
        return tensors.decode(reply.image_prompts, [SIZE], "the update")

    def close(self, round):
        yield from ()
        return Closing(round.state["vector"].tobytes(), {"final": {"r1_sum": 1.0}})


class ToyWorker:
    def __init__(self, data, context):
        log("loading")
        time.sleep(data.get("prepare_s", 0))
        self.data, self.context, self.tasks = data, context, []
        self.noise = random_for(context.settings.seed, context.name).random(SIZE, np.float32)

    def describe(self):
        digest = self.data.get("backbone", "toy")
        return RetrievalParcel(profile=RetrievalProfile(backbone_digest=digest))

    def perform(self, phase, round, task):
        self.tasks.append(round)
        time.sleep(self.data.get("task_s", 0))
        while "limit" in self.data and round > int(Path(self.data["limit"]).read_text()):
            time.sleep(0.01)
        vector = tensors.decode(task.image_prompts, [SIZE], "the vector")
        if self.data.get("idle"):  # one pass over the vector, like the rival's node in benchmarks
            return RetrievalParcel(image_prompts=tensors.encode(round - vector))
        update = self.noise * (round % 7) - 0.01 * vector + float(self.data.get("offset", 0))
        return RetrievalParcel(image_prompts=tensors.encode(update))

    def finish(self, model):
        assert len(model) == 4 * SIZE


def register(setitem=dict.__setitem__):
    setitem(sys.modules, "fedtaste.methods.toy", sys.modules[__name__])
    setitem(METHODS, "toy", "toy.Toy")


if __name__ == "__main__":
    register()
    if sys.argv.pop(1) == "node":
        from fedtaste_node import cli, joining

        joining.read_data = lambda path, _: ("retrieval", json.loads(path.read_text()), [])
        joining.data_digest = lambda data: data.get("samples", "")
        joining.check_role = lambda job, data, role: None
        joining.create_worker = lambda job, data, context: ToyWorker(data, context)
    else:
        from fedtaste_aggregator import cli
    cli.main()
