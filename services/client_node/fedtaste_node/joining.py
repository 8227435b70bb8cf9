"""What ``fedtaste-node join`` does: read the data, find the aggregator and take part."""

import asyncio
import hashlib
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from fedtaste import run_folder
from fedtaste.data.digest import data_digest
from fedtaste.data.sample import Sample
from fedtaste.errors import FedTasteError
from fedtaste.events import log
from fedtaste.invitation import Invitation, check_name, local_invitation_path, read_invitation
from fedtaste.settings import Configuration, Role
from fedtaste_node.connection import take_part
from fedtaste_node.node import Node
from fedtaste_node.roles import check_role, create_worker, read_data

PROGRESS_S = 10


async def join(
    settings: Configuration,
    data_path: Path,
    role: Role | None = None,
    invite: Path | None = None,
    name: str | None = None,
    out: Path | None = None,
    public_path: Path | None = None,
) -> Path:
    """Take part in a run to its end, and return the model's path."""
    issued = read_invitation(invite) if invite else None
    if issued:
        for flag, given in (("role", role), ("name", name)):
            if given and (invited := getattr(issued, flag)) not in (None, given):
                raise FedTasteError(f"--{flag} is {given}, but the invitation is for {invited}.")
        role, name = role or issued.role, name or issued.name
    if role is None:
        raise FedTasteError("Say with --role what this is: teacher, student, owner or evaluator.")
    name = check_name(name or _name_after(data_path, role))
    job, data, description = await asyncio.to_thread(read_data, data_path, settings)
    for line in description:
        log("data", note=line)
    public: list[Sample] = []
    if public_path:
        public_job, public, _ = await asyncio.to_thread(read_data, public_path, settings)
        if public_job != "retrieval":
            raise FedTasteError(
                f"--public-data must hold images with texts, but {public_path} is a graph."
            )
    await asyncio.to_thread(check_role, job, data, role)
    invitation = issued or await _await_local(settings.connect_s)
    executor = ThreadPoolExecutor(1, "worker")
    create = partial(create_worker, job, data)
    digest = await asyncio.to_thread(data_digest, data)
    node = Node(name, role, job, create, settings, Path(), executor, _Reporter(), public, digest)

    def current() -> Invitation:
        nonlocal invitation
        with suppress(OSError, FedTasteError):  # the file may have gone or changed since
            latest = read_invitation(invite or local_invitation_path())
            # A killed aggregator leaves its local invitation behind, until the next replaces it.
            if latest.token == invitation.token or not (invite or node.welcomed):
                invitation = latest
        # Each run has its own folder, so that joining the next one overwrites nothing.
        run = hashlib.sha256(invitation.token.encode()).hexdigest()[:6]
        node.out = out or Path("runs/nodes") / f"{node.name}-{run}"
        return invitation

    await take_part(node, current)
    log("complete", model=str(node.out / run_folder.MODEL))
    return node.out / run_folder.MODEL


async def _await_local(patience_s: float) -> Invitation:
    """The aggregator may have been started a moment after this node."""
    give_up = time.monotonic() + patience_s
    while not local_invitation_path().exists():
        if time.monotonic() >= give_up:
            raise FedTasteError(
                "Cannot reach an aggregator: you are running none on this machine. Start "
                "`fedtaste-aggregator serve`, or give the invitation of a remote one with --invite."
            )
        await asyncio.sleep(0.1)
    return read_invitation(local_invitation_path())


def _name_after(data_path: Path, role: Role) -> str:
    """The same for the same command, so that a restarted node takes its old place."""
    path = data_path.resolve()
    stem = re.sub(r"[^A-Za-z0-9]+", "-", path.stem).strip("-")[:40] or role
    return f"{stem}-{hashlib.sha256(bytes(path) + role.encode()).hexdigest()[:4]}"


class _Reporter:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() - self._last >= PROGRESS_S:
            self._last = time.monotonic()
            log("encoding", done=done, total=total)
