"""Writing a file so that a crash or a full disk leaves the old one whole."""

import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path

from fedtaste.errors import FedTasteError

MAX_OPEN = 65_536


def write_whole(path: Path, contents: bytes | str, *, private: bool = False) -> None:
    """Replace ``path`` in one step. A private file is readable by its owner alone."""
    if path.exists() and not path.is_file():
        raise FedTasteError(f"Cannot write {path}: it is a folder or a device, not a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    mode = 0o600 if private else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(contents.encode() if isinstance(contents, str) else contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def allow_many_open() -> int:
    """Raise the usual limit of 1,024 open files and connections, and return the new one."""
    if sys.platform == "win32":
        return MAX_OPEN
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS has a further limit of its own
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MAX_OPEN)), hard))
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], MAX_OPEN)
