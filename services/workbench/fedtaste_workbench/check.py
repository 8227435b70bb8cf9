"""`fedtaste check`: what a path holds, what would be skipped or cut, and which role it suits."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtaste.command_line import with_settings
from fedtaste.settings import ColumnSettings, Configuration

if TYPE_CHECKING:
    from fedtaste.data.dataset import Dataset

_DECODE_SECONDS = 5.0
_EXAMPLES = 10


@with_settings(ColumnSettings, also=("cache_dir",))
def check(
    settings: Configuration,
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A data file or folder.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the counts and every notice as JSON.")
    ] = False,
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Decode every image, however long that takes.")
    ] = False,
) -> None:
    """Show what a data path holds, what would be skipped or cut, and the role that it suits."""
    from fedtaste.data.graph_reading import is_graph, read_graph
    from fedtaste.data.notices import printable
    from fedtaste.data.reading import Columns, read_dataset

    columns = Columns.of(settings)
    if is_graph(path):
        graph = read_graph(path, columns)
        facts: dict[str, object] = {
            "images": 0,
            "texts": 0,
            **graph.counts(),
            "role": "owner",
            "notes": graph.notes,
        }
        lines = [f"{path}: a graph", *graph.summary_lines(), "Suits --role owner."]
    else:
        seconds = math.inf if thorough else _DECODE_SECONDS
        dataset = read_dataset(path, columns, cache_dir=settings.cache_dir, decode_seconds=seconds)
        facts, lines = (_facts(dataset), []) if as_json else ({}, _lines(dataset))
    typer.echo(json.dumps(facts, indent=2) if as_json else "\n".join(map(printable, lines)))


def _facts(dataset: "Dataset") -> dict[str, object]:
    return {
        **dataset.counts(),
        "role": dataset.role()[0],
        "splits": _split_sizes(dataset),
        "label_counts": _label_sizes(dataset),
        "formats": dataset.formats,
        "undecoded": dataset.undecoded,
        "notice_counts": Counter(notice.kind.name.lower() for notice in dataset.notices),
        "notices": [
            {**notice._asdict(), "kind": notice.kind.name.lower()} for notice in dataset.notices
        ],
    }


def _lines(dataset: "Dataset") -> list[str]:
    lines = dataset.summary_lines(_EXAMPLES)
    for title, sizes in (("Splits", _split_sizes(dataset)), ("Labels", _label_sizes(dataset))):
        if sizes:
            shown = [f"{name[:60]} ({size:,})" for name, size in list(sizes.items())[:_EXAMPLES]]
            lines.append(f"{title}: {', '.join(shown)}" + ", ..." * (len(sizes) > _EXAMPLES))
    if dataset.undecoded:
        lines.append(
            f"{dataset.undecoded:,} images are there but were not decoded, to save time. "
            "A run decodes them first, and so does --thorough."
        )
    role, reason = dataset.role()
    return [*lines, f"Suits --role {role}: {reason}."]


def _split_sizes(dataset: "Dataset") -> dict[str, int]:
    return Counter(sample.split for sample in dataset.samples if sample.split)


def _label_sizes(dataset: "Dataset") -> dict[str, int]:
    return dict(Counter(s.label for s in dataset.samples if s.label).most_common())
