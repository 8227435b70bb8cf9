"""Who may join a run. ``invite`` and ``revoke`` edit the list while ``serve`` reads it."""

import hashlib
import hmac
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import filelock
from pydantic import TypeAdapter, ValidationError

from fedtaste.errors import FedTasteError
from fedtaste.files import write_whole
from fedtaste.invitation import Invitation, check_name
from fedtaste.settings import Role
from fedtaste_aggregator.authority import SERVER_NAME, Identity, create_identity


@dataclass(frozen=True)
class Guest:
    name: str
    role: Role


@dataclass
class _Book:
    format: Literal[1]
    identity: Identity
    local_token: str = field(repr=False)
    invited: dict[str, Guest]
    """By the digest of the token, which is itself never stored."""
    revoked: list[str]


class GuestList:
    """Lives in the run folder's ``secrets``, which only its owner can enter."""

    def __init__(self, run: Path, local_join: bool = False) -> None:
        self.folder = run / "secrets"
        self._path = self.folder / "guests.json"
        self._local_join = local_join
        self._schema = TypeAdapter(_Book)
        self._version: tuple[int, int, int] | None = None
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = filelock.FileLock(self.folder / ".lock")
        with self._lock:
            if not self._path.exists():
                self._write(_Book(1, create_identity(), _new_token(), {}, []))
        self.refresh()

    @property
    def identity(self) -> Identity:
        return self._book.identity

    @property
    def invited(self) -> list[Guest]:
        return list(self._book.invited.values())

    @property
    def revoked(self) -> list[str]:
        return self._book.revoked

    def refresh(self) -> None:
        """Read the list again if it has changed."""
        status = self._path.stat()
        version = (status.st_ino, status.st_mtime_ns, status.st_size)
        if version != self._version:
            try:
                self._book = self._schema.validate_json(self._path.read_bytes())
            except ValidationError:  # which would quote the private key
                raise FedTasteError(
                    f"{self._path} is damaged. Restore it, or delete it and invite all nodes again."
                ) from None
            self._version = version
            self._names = {guest.name for guest in self.invited} | set(self.revoked)

    def knows(self, token: str) -> bool:
        self.refresh()
        return _digest(token) in self._book.invited or self._is_local(token)

    def permits(self, token: str, guest: Guest) -> bool:
        """Whether the token's holder may be this guest, as of the last refresh."""
        if self._is_local(token):
            return guest.name not in self._names
        return self._book.invited.get(_digest(token)) == guest

    def invite(
        self, roles: Mapping[str, Role], address: str, *, replace: bool = False
    ) -> dict[str, Invitation]:
        tokens = {check_name(name): _new_token() for name in roles}
        with self._editing() as book:
            taken = [guest.name for guest in self.invited if guest.name in roles]
            if taken and not replace:
                raise FedTasteError(
                    f"{taken[0]} is already invited. Revoke it first to give it a new invitation."
                )
            book.invited = {key: old for key, old in book.invited.items() if old.name not in roles}
            book.invited |= {_digest(tokens[name]): Guest(name, roles[name]) for name in roles}
            book.revoked = [name for name in book.revoked if name not in roles]
        return {name: self._invitation(address, tokens[name], name, roles[name]) for name in roles}

    def local_invitation(self, address: str) -> Invitation:
        return self._invitation(address, self._book.local_token, None, None)

    def revoke(self, name: str) -> None:
        with self._editing() as book:
            book.invited = {key: old for key, old in book.invited.items() if old.name != name}
            book.revoked = sorted({*book.revoked, name})

    def _invitation(
        self, address: str, token: str, name: str | None, role: Role | None
    ) -> Invitation:
        return Invitation(1, address, name, role, token, self.identity.authority, SERVER_NAME)

    def _is_local(self, token: str) -> bool:
        expected = self._book.local_token
        return self._local_join and hmac.compare_digest(token.encode(), expected.encode())

    @contextmanager
    def _editing(self) -> Iterator[_Book]:
        with self._lock:
            self._version = None
            self.refresh()
            yield self._book
            self._write(self._book)
        self.refresh()

    def _write(self, book: _Book) -> None:
        write_whole(self._path, self._schema.dump_json(book, indent=2), private=True)


def _new_token() -> str:
    return secrets.token_urlsafe(32)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
