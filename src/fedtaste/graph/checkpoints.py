"""NeighGen's state on its owner's disk, so that a restart or a replayed round changes nothing."""

import re
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError

from fedtaste.errors import FedTasteError
from fedtaste.files import write_whole
from fedtaste.graph.weights import Adam

FORMAT_VERSION = 1


class Checkpoints:
    """The states after the last two rounds in which the owner trained. The last may be replayed."""

    def __init__(self, folder: Path, key: str) -> None:
        """``key`` names the run and the schema. States under other keys are never read."""
        self.folder, self.prefix = folder, f"neighgen{FORMAT_VERSION}-{key}-"

    def last_before(self, round: int) -> int | None:
        pattern = re.compile(re.escape(self.prefix) + r"(\d+)\.safetensors")
        matches = (pattern.fullmatch(file.name) for file in self.folder.glob("neighgen*"))
        return max((int(m[1]) for m in matches if m and int(m[1]) < round), default=None)

    def read(self, round: int) -> Adam:
        try:
            return Adam(**safetensors.numpy.load_file(self._path(round)))
        except (SafetensorError, TypeError) as error:
            raise FedTasteError(
                f"{self._path(round)} is damaged. Delete it, and this owner goes on from an "
                "earlier generator."
            ) from error

    def write(self, round: int, state: Adam) -> None:
        write_whole(self._path(round), safetensors.numpy.save(state._asdict()), private=True)
        kept = {self._path(round), self._path(self.last_before(round))}
        for file in set(self.folder.glob(f"{self.prefix}*")) - kept:
            file.unlink()

    def _path(self, round: int | None) -> Path:
        return self.folder / f"{self.prefix}{round}.safetensors"
