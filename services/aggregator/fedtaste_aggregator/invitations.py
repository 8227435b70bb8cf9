"""What ``invite`` and ``revoke`` do."""

from dataclasses import replace
from pathlib import Path

from fedtaste import run_folder
from fedtaste.errors import FedTasteError
from fedtaste.invitation import check_name, read_invitation, write_invitation
from fedtaste.settings import Role
from fedtaste.wire.transport import split_address
from fedtaste_aggregator.authority import read_trusted
from fedtaste_aggregator.guests import GuestList
from fedtaste_aggregator.status import read_status


def issue_invitation(
    run: Path, name: str, role: Role, address: str, out: Path, trust: str | None = None
) -> None:
    check_name(name)
    host, port = split_address(address, "--address")
    if host in ("0.0.0.0", "[::]") or port == 0:
        raise FedTasteError(f"A node cannot dial {address}. Give the address as that node sees it.")
    if out.exists() and not _invites(out, name):
        raise FedTasteError(f"{out} exists already. Choose another file with --out.")
    authority = read_trusted(Path(trust)) if trust and trust != "public" else None
    guests = GuestList(run)
    invitation = guests.invite({name: role}, address)[name]
    if trust:
        invitation = replace(invitation, authority=authority, server_name=None)
    try:
        write_invitation(invitation, out)
    except OSError:
        guests.revoke(name)  # so that the name can be invited again
        raise


def _invites(path: Path, name: str) -> bool:
    try:
        return path.is_file() and read_invitation(path).name == name
    except FedTasteError:
        return False


def revoke_invitation(run: Path, name: str) -> None:
    """A name that nobody has is refused: a misspelt one would leave the real node in place."""
    if not (run / "secrets").is_dir():
        raise FedTasteError(f"Nobody has been invited to {run}. Name the run with --state.")
    guests = GuestList(run)
    known = {guest.name for guest in guests.invited} | set(guests.revoked)
    if (run / run_folder.DATABASE).exists():
        known |= read_status(run).nodes.keys()
    if name not in known:
        raise FedTasteError(f"There is no node {name!r}. There are: {', '.join(sorted(known))}.")
    guests.revoke(name)
