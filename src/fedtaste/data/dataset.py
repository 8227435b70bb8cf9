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

    def role(self) -> tuple[str, str]:
        """The role of a node that joins with this data, and the reason."""
        counts = self.counts()
        if not counts["pairs"]:
            held = " and ".join(key for key in ("images", "texts") if counts[key])
            return "student", f"it has {held} but no pairs"
        if all(sample.split in ("validation", "test") for sample in self.samples):
            return "evaluator", "it has pairs, all of them held out"
        unpaired = len(self.samples) - counts["pairs"]
        return "teacher", "it has pairs" + f", and {unpaired:,} unpaired samples" * bool(unpaired)

    def summary_lines(self, examples: int = 3) -> list[str]:
        """Plain text for a command to print: what was read, and what was skipped or cut."""
        counts = self.counts()
        amounts = ", ".join(
            f"{counts[key]:,} {key.removesuffix('s') if counts[key] == 1 else key}"
            for key in ("images", "texts", "labels", "skipped")
        )
        head = [f"{self.path}: {amounts}", *(f"Read as {form}" for form in self.formats[:3])]
        return [*map(printable, head), *notice_lines(self.notices, examples)]
