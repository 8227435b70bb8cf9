"""One aggregator

The real `serve` command with the tests' toy method, over TLS. Real nodes with toy workers share one
process, each with a connection of its own. Every node gets 400 KB and returns 400 KB in every
round, which is four times the default participation. The cost is the aggregator's processor time
over the same 30 rounds at either size, after the first, and memory is its resident peak.
"""

import asyncio
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
from rows import ROOT, Row, at_most, peak_mb, report

from fedtaste.files import allow_many_open
from fedtaste.settings import Configuration
from fedtaste_aggregator.guests import GuestList
from fedtaste_node.connection import take_part
from fedtaste_node.node import Node

os.environ["TOY_SIZE"] = "100000"
sys.path.append(str(ROOT / "tests"))
import toy
from processes import Shell, finished_rounds
from toy_federation import ToyFederation

FEW, MANY = 100, 1000
ROUNDS = 30
MAX_GROWTH, MAX_MB = 1.25, 1000


async def cost(count: int, folder: Path) -> tuple[float, float]:
    """The aggregator's milliseconds a node and round, and its MB."""
    folder.mkdir()
    with Shell(folder, toy=True) as shell, ThreadPoolExecutor(1) as executor:
        federation = ToyFederation(shell)
        server = psutil.Process(federation.serve(nodes=count, rounds=10_000).pid)
        roles = {f"node-{number}": "teacher" for number in range(count)}
        invited = GuestList(federation.run).invite(roles, federation.address)
        own, create = Configuration(connect_s=600), partial(toy.ToyWorker, {})
        nodes = [
            Node(name, "teacher", "retrieval", create, own, folder / name, executor)
            for name in roles
        ]

        async def reading(round: int) -> tuple[int, float]:
            while len(records := finished_rounds(federation.run)) <= round:
                await asyncio.sleep(0.05)
            assert all(len(record["nodes"]) == count for record in records[1:])
            return len(records) * count, sum(server.cpu_times()[:2])

        async with asyncio.timeout(600), asyncio.TaskGroup() as group:
            tasks = [group.create_task(take_part(n, partial(invited.get, n.name))) for n in nodes]
            first, last = await reading(1), await reading(1 + ROUNDS)
            memory = peak_mb(server.pid)
            for task in tasks:
                task.cancel()
    return 1000 * (last[1] - first[1]) / (last[0] - first[0]), memory


async def both_costs(scratch: Path) -> list[tuple[float, float]]:
    return [await cost(count, scratch / str(count)) for count in (FEW, MANY)]


def measure(scratch: Path) -> Iterator[Row]:
    toy.register()
    allow_many_open()  # for this process's many nodes
    (few_ms, few_mb), (many_ms, many_mb) = asyncio.run(both_costs(scratch))
    path, against = f"{MANY:,} connected nodes", f"{FEW} nodes"
    figures = f"{many_ms:.2f} ms, {few_ms:.2f} ms"
    yield at_most(MAX_GROWTH, many_ms / few_ms, "×", f"{path}: cost a node", against, figures)
    yield at_most(MAX_MB, many_mb, " MB", f"{path}: memory", against, f"{few_mb:.0f} MB")


if __name__ == "__main__":
    report(measure)
