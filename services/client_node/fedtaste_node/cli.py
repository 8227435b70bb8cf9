"""The ``fedtaste-node`` command. Imports wait until needed, so that ``--help`` is quick."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fedtaste.command_line import create_app, run, with_settings
from fedtaste.settings import (
    ColumnSettings,
    Configuration,
    DialSettings,
    NodeSettings,
    Role,
    ServiceSettings,
)

app = create_app("Take part in a federation with this site's data.")


@app.callback()
def _commands() -> None:
    """Keeps ``join`` a sub-command: Typer would make a lone command the whole program."""


@app.command()
@with_settings(NodeSettings, ColumnSettings, DialSettings, ServiceSettings, also=("backbone",))
def join(
    settings: Configuration,
    data: Annotated[Path, typer.Option(metavar="PATH", help="This site's data. It stays here.")],
    role: Annotated[
        Role | None, typer.Option(help="What this node is.  [default: the invitation's role]")
    ] = None,
    invite: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            envvar="FEDTASTE_INVITE",
            help="The invitation. Not needed for your own aggregator on this machine.",
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="This node's name, where no invitation gives one.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the model goes.  [default: under runs/nodes]"),
    ] = None,
    public_data: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="For creamfl: the pairs that all nodes have."),
    ] = None,
) -> None:
    """Train with the others until the run is complete, then store the model."""
    from fedtaste.events import show_events
    from fedtaste.stopping import run_until_stopped
    from fedtaste_node import joining

    show_events(settings.log_format)
    run_until_stopped(joining.join(settings, data, role, invite, name, out, public_data))


def main() -> None:
    # torch's idle threads spin 30 times as long by default, which more than halves the speed of
    # nodes that share their cores.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    run(app)
