"""The ``fedtaste`` command. Imports wait until needed, so that ``--help`` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from fedtaste.command_line import create_app, run, with_settings
from fedtaste.errors import FedTasteError
from fedtaste.settings import ColumnSettings, Configuration, NodeSettings, Settings, SplitSettings
from fedtaste_workbench.check import check
from fedtaste_workbench.model_commands import embed, evaluate, report, search
from fedtaste_workbench.studies.command import study

app = create_app("Simulate and study federations, and use the models that they train.")

Data = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="Pairs or a graph.  [default: handwritten digits]"),
]
ImageData = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Another source for the image students.")
]
TextData = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Another source for the text students.")
]


@app.command()
@with_settings(
    SplitSettings, Settings, NodeSettings, ColumnSettings, also=("metrics_listen", "ray")
)
def simulate(
    settings: Configuration,
    data: Data = None,
    image_data: ImageData = None,
    text_data: TextData = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="RUN", help="The run folder; one in progress is resumed.  [default: under runs]"
        ),
    ] = None,
) -> None:
    """Split one data set between nodes, and run the federation on this machine."""
    from fedtaste.run_folder import REPORT
    from fedtaste_workbench.display import Display, show_summary
    from fedtaste_workbench.simulation import simulate_paths

    summary = simulate_paths(settings, out, Display(), data, image_data, text_data)
    show_summary(summary)
    print(f"Model and report: {summary['folder']} (open {REPORT})")


@app.command()
@with_settings(
    SplitSettings, ColumnSettings, also=("seed", "backbone", "weights", "device", "cache_dir")
)
def partition(
    settings: Configuration,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    data: Data = None,
    image_data: ImageData = None,
    text_data: TextData = None,
) -> None:
    """Split one data set into a folder for each node, as simulate would."""
    from fedtaste_workbench.display import Display
    from fedtaste_workbench.splitting import read_source, role_of, split_source, write_parts

    if out.exists() and any(out.iterdir()):
        raise FedTasteError(f"{out} is not empty. Choose a new or empty folder.")
    display = Display()
    source = read_source(settings, display, data, image_data, text_data)
    federation = split_source(source, settings, display)
    write_parts(federation, out)
    for name, part in federation.parts.items():
        print(f"{out / name}  {len(part):,} for --role {role_of(name)}")


app.command()(study)
app.command()(check)
app.command()(evaluate)
app.command()(embed)
app.command()(search)
app.command()(report)


def main() -> None:
    run(app)
