"""The ``fedtaste-aggregator`` command. Imports wait until needed, so that ``--help`` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from fedtaste.command_line import create_app, run, with_settings
from fedtaste.settings import (
    Configuration,
    PatienceSettings,
    Role,
    ServerSettings,
    ServiceSettings,
    Settings,
)

app = create_app("Run the rounds of a federation, and decide who may join it.")

DEFAULT_STATE = Path("runs/federation")
State = Annotated[
    Path, typer.Option(metavar="RUN", envvar="FEDTASTE_STATE", help="The run folder.")
]


@app.command()
@with_settings(ServerSettings, PatienceSettings, ServiceSettings, Settings)
def serve(settings: Configuration, state: State = DEFAULT_STATE) -> None:
    """Run a federation to its end, or resume the one in the run folder."""
    from fedtaste.events import show_events
    from fedtaste.stopping import run_until_stopped
    from fedtaste_aggregator import server

    show_events(settings.log_format)
    run_until_stopped(server.serve(settings, state))


@app.command()
def invite(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The node's name.")],
    role: Annotated[Role, typer.Option(help="The one role that it may take.")],
    address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where that node reaches the aggregator.")
    ] = "127.0.0.1:7878",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The file to write.  [default: NAME.invite]")
    ] = None,
    trust: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|public",
            help="Have the node check serve's --certificate against this authority's PEM file, or "
            "against the public authorities, instead of the run's own.",
        ),
    ] = None,
    state: State = DEFAULT_STATE,
) -> None:
    """Write the file that lets one named node join in one role. Works before and during serve."""
    from fedtaste_aggregator.invitations import issue_invitation

    out = out or Path(f"{name}.invite")
    issue_invitation(state, name, role, address, out, trust)
    print(f"Wrote {out}, for the run in {state}.")
    print(f"It is a secret: send it to {name} over a channel that you trust.")


@app.command()
def revoke(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The node's name.")],
    state: State = DEFAULT_STATE,
) -> None:
    """Withdraw a node's invitation, and cut its connection if it has one."""
    from fedtaste_aggregator.invitations import revoke_invitation

    revoke_invitation(state, name)
    print(f"Revoked {name}.")


@app.command()
def status(
    state: State = DEFAULT_STATE,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the round, who has joined, who is awaited and the traffic so far."""
    from fedtaste_aggregator.status import read_status

    found = read_status(state)
    print(found.as_json() if json else "\n".join(found.lines()))


def main() -> None:
    run(app)
