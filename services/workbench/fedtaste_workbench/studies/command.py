"""The ``fedtaste study`` command."""

from pathlib import Path
from typing import Annotated

import typer

from fedtaste.command_line import with_settings
from fedtaste.errors import FedTasteError
from fedtaste.settings import ColumnSettings, Configuration, NodeSettings, Settings, SplitSettings
from fedtaste_workbench.studies import STUDIES, find_study
from fedtaste_workbench.studies.grid import Budget

MAX_SEEDS = 100


@with_settings(SplitSettings, Settings, NodeSettings, ColumnSettings, also=("ray",))
def study(
    settings: Configuration,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Leave it out to list the studies.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Pairs or a graph.  [default: handwritten digits]"),
    ] = None,
    image_data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Images from another domain.")
    ] = None,
    text_data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Texts from another domain.")
    ] = None,
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="For tables and runs. Studies share the runs in it."),
    ] = Path("runs/studies"),
    seeds: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=MAX_SEEDS,
            help="How many, from --seed on.  [default: as listed]",
        ),
    ] = None,
    budget: Annotated[
        Budget, typer.Option(help="A reduced budget trains less, in every cell alike.")
    ] = "full",
) -> None:
    """Run or resume a grid of simulations, and write its CSV, table and plot."""
    if name is None:
        width = max(map(len, STUDIES))
        for known in STUDIES.values():
            print(f"{known.name:{width}}  {known.title} ({known.seeds} seeds)")
        return
    chosen = find_study(name)
    from fedtaste_workbench.display import Display
    from fedtaste_workbench.studies.running import run_study

    results = run_study(
        chosen, settings, out, Display(), data, image_data, text_data, seeds=seeds, budget=budget
    )
    print(results.markdown())
    print(f"Written to {out / name}.csv, .md and .png")
    if failures := results.failures:
        raise FedTasteError(
            f"{len(failures)} of {len(results.results)} cells failed; the same command tries them "
            f"again. The first: {failures[0].error}"
        )
