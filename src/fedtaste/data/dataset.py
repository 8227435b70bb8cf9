"""The samples at a path, with an account of everything that did not become one."""

from dataclasses import dataclass
from pathlib import Path

from fedtaste.data.notices import Notice, notice_lines, printable
from fedtaste.data.sample import Sample


@dataclass(frozen=True)
class Dataset:
    path: Path
    samples: list[Sample]
    notices: list[Notice]
    formats: list[str]
    """How the files were understood."""
    undecoded: int = 0
    """Images that a read in a hurry saw to be whole but did not decode."""

    def counts(self) -> dict[str, int]:
        """Texts count with their repeats, labels without; skipped are records not used at all."""
        return {
            "images": sum(sample.image is not None for sample in self.samples),
            "texts": sum(len(sample.texts) for sample in self.samples),
            "labels": len({sample.label for sample in self.samples} - {None}),
            "skipped": sum(notice.kind.skips for notice in self.notices),
            "pairs": sum(s.image is not None and bool(s.texts) for s in self.samples),
        }

    def summary_lines(self, examples: int = 3) -> list[str]:
        """Plain text for a command to print: what was read, and what was skipped or cut."""
        counts = self.counts()
        amounts = ", ".join(
            f"{counts[key]:,} {key.removesuffix('s') if counts[key] == 1 else key}"
            for key in ("images", "texts", "labels", "skipped")
        )
        head = [f"{self.path}: {amounts}", *(f"Read as {form}" for form in self.formats[:3])]
        return [*map(printable, head), *notice_lines(self.notices, examples)]
