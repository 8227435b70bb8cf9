"""A node's part in one run, across however many connections that takes."""

import asyncio
import hashlib
import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from fedtaste import run_folder
from fedtaste.data.sample import Sample
from fedtaste.errors import FedTasteError
from fedtaste.events import log
from fedtaste.files import write_whole
from fedtaste.methods import method_class
from fedtaste.methods.method import Job
from fedtaste.settings import Configuration, Role, Settings
from fedtaste.wire.parcels import wrap
from fedtaste.wire.v1.federation_pb2 import Parcel, Welcome
from fedtaste.worker import NodeContext, Progress, Worker

T = TypeVar("T")
RECORD = "joined.json"


@dataclass
class Node:
    """Work runs on ``executor``, so the stream stays alive meanwhile and may break without loss."""

    name: str
    role: Role
    job: Job
    create_worker: Callable[[NodeContext], Worker[Any]]
    own: Configuration
    out: Path
    executor: Executor
    progress: Progress = lambda done, total: None
    public: Sequence[Sample] = ()
    data_digest: str = ""
    """Tells this node's data from any other. It stays in the node's folder."""

    def __post_init__(self) -> None:
        self._welcome: Welcome | None = None
        self._worker: Worker[Any]
        self._latest: Future[Any] | None = None
        self._latest_key: object = None
        self._profile: Future[Parcel] | None = None
        self._record: dict[str, Any] = {}
        self._holding: list[object] = []

    @property
    def welcomed(self) -> bool:
        return self._welcome is not None

    def has_finished(self, token: str) -> bool:
        """Whether this folder already holds the model of a run that the token is for."""
        finished = self._read_record().get("finished") == _digest(token.encode())
        return finished and (self.out / run_folder.MODEL).exists()

    async def prepare(self, welcome: Welcome) -> Parcel:
        """Make the worker, once, and return its profile."""
        if self._profile is None:
            self._welcome = welcome
            self._profile = self.executor.submit(self._prepare, welcome)
        elif welcome != self._welcome:
            raise FedTasteError(
                "The aggregator now runs another run, or has other settings. Start this node again "
                "to join it."
            )
        return await _result_of(self._profile)

    async def perform(self, phase: str, round: int, task: Any) -> Any:
        """A task that is sent again, because its result was lost, is not worked out again."""

        def work() -> Any:
            started = time.monotonic()
            self._bind_to_data()
            reply = self._worker.perform(phase, round, task)
            log("worked", round=round, phase=phase, seconds=f"{time.monotonic() - started:.2f}")
            return reply

        return await self._in_turn((phase, round, task), work)

    async def finish(self, model: bytes, token: str) -> None:
        def work() -> None:
            self._worker.finish(model)
            write_whole(self.out / run_folder.MODEL, model)
            self._write_record(finished=_digest(token.encode()))

        await self._in_turn("finish", work)

    async def _in_turn(self, key: object, work: Callable[[], T]) -> T:
        if self._latest is None or key != self._latest_key:
            if self._latest is not None and not self._latest.done():
                await _result_of(self._latest)  # a worker's calls never overlap
            self._latest, self._latest_key = self.executor.submit(work), key
        result: T = await _result_of(self._latest)
        return result

    def _prepare(self, welcome: Welcome) -> Parcel:
        settings = self._accept_settings(welcome.settings)
        self._refuse_other_model(welcome.run_id)
        context = NodeContext(
            self.name,
            self.role,
            welcome.run_id,
            settings,
            self.own,
            self.out,
            self.progress,
            self.public,
        )
        self._worker = self.create_worker(context)
        profile = wrap(self.job, self._worker.describe())
        described = _digest(profile.SerializeToString(deterministic=True))
        self._holding = [self.data_digest, described, self.own.min_group]
        if (before := self._read_record()).get("run_id") == welcome.run_id:
            self._record = before
        if self._record.get("holding", self._holding) != self._holding:
            raise FedTasteError(
                f"{self.name} joined this run with other data or another --min-group. Changing "
                "them during a run could expose single samples: go back to what it had, or accept "
                f"that risk by deleting {self.out / RECORD}."
            )
        self._write_record(run_id=welcome.run_id)
        if self.job == "graph":  # its profile holds means already
            self._bind_to_data()
        return profile

    def _bind_to_data(self) -> None:
        """Means over two slightly different sets would give away the samples between them.

        Until the first mean may leave, the operator is free to correct the data or the weights.
        """
        if "holding" not in self._record:
            self._write_record(holding=self._holding)

    def _accept_settings(self, document: str) -> Settings:
        try:
            settings = Settings.model_validate_json(document)
        except ValueError:
            raise FedTasteError(
                "The aggregator's settings are not valid here. Install the same FedTaste on both."
            ) from None
        if method_class(settings.method).job != self.job:
            kind = "a graph" if self.job == "graph" else "images or texts"
            raise FedTasteError(f"The aggregator runs {settings.method}, which cannot use {kind}.")
        if "backbone" in self.own.model_fields_set and self.own.backbone != settings.backbone:
            raise FedTasteError(
                f"This node's backbone is {self.own.backbone}, but the aggregator's is "
                f"{settings.backbone}. Leave --backbone out to follow the aggregator."
            )
        return settings

    def _refuse_other_model(self, run_id: str) -> None:
        if (self.out / run_folder.MODEL).exists() and self._read_record().get("run_id") != run_id:
            raise FedTasteError(
                f"{self.out} holds the model of another run. Choose another folder with --out."
            )

    def _read_record(self) -> dict[str, Any]:
        path = self.out / RECORD
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (ValueError, TypeError):
            raise FedTasteError(f"{path} is damaged. Delete it and join again.") from None

    def _write_record(self, **facts: Any) -> None:
        self._record |= {"format": 1, **facts}
        write_whole(self.out / RECORD, json.dumps(self._record))


async def _result_of(future: Future[T]) -> T:
    """Wait for work that goes on even if the waiter is cancelled."""
    wrapped = asyncio.wrap_future(future)
    # Or a failure that nobody waits for any more would be printed with its traceback.
    wrapped.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(wrapped)


def _digest(data: bytes) -> str:
    return hashlib.sha256(b"node record" + data).hexdigest()
