"""The one file that a node needs: where the aggregator is, how to recognise it, and a token."""

import json
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import platformdirs
from pydantic import TypeAdapter

from fedtaste.errors import FedTasteError
from fedtaste.files import write_whole
from fedtaste.settings import Role

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class Invitation:
    format: Literal[1]
    address: str
    name: str | None
    """None, like the role, in the local invitation, whose holder chooses both."""
    role: Role | None
    token: str = field(repr=False)
    authority: str | None = field(repr=False)
    """The PEM certificates to trust, or None for the public authorities."""
    server_name: str | None
    """The name that the aggregator's certificate must bear, if not the address's host."""


def check_name(name: str) -> str:
    """Names become folders, metric labels and spreadsheet cells, so they are kept plain."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
        raise FedTasteError(
            f"{name[:80]!r} cannot name a node: use up to 63 letters, digits, dots, hyphens and "
            "underscores, starting with a letter or digit."
        )
    return name


def local_invitation_path() -> Path:
    """Where the latest ``serve`` of this user leaves its local invitation."""
    return platformdirs.user_state_path("fedtaste") / "local" / "latest.invite"


def write_invitation(invitation: Invitation, path: Path) -> None:
    write_whole(path, TypeAdapter(Invitation).dump_json(invitation, indent=2) + b"\n", private=True)


def read_invitation(path: Path) -> Invitation:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES)
    # The causes are dropped because they quote the file, and so the token.
    damaged = FedTasteError(f"{path} is not an invitation, or is damaged. Ask for a new one.")
    try:
        document = json.loads(data)
        if document["format"] > FORMAT_VERSION:
            raise FedTasteError(f"{path} was written by a newer FedTaste. Upgrade this one.")
        invitation = TypeAdapter(Invitation).validate_python(document)
        if invitation.authority:
            ssl.create_default_context(cadata=invitation.authority)
    except (ValueError, ssl.SSLError, LookupError, TypeError, RecursionError):
        raise damaged from None
    if not re.fullmatch(r"[\w-]+", invitation.token, re.ASCII):
        raise damaged
    return invitation
