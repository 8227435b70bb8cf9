"""What the three commands share: flags made from the settings, and how failures are shown."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from fedtaste.errors import FedTasteError, error_line
from fedtaste.settings import PREFIX, Configuration, load_configuration
from fedtaste.settings.group import Group

Command = Callable[..., None]
_METAVARS = {int: "N", float: "X", Path: "PATH"}


def create_app(help: str) -> typer.Typer:
    # Plain help: Rich's panels take longer to draw than all the rest of `--help`.
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def with_settings(*groups: type[Group], also: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command ``--config`` and a flag for each setting in ``groups`` or named in ``also``.

    The command's first parameter, ``settings``, receives the validated ``Configuration``.
    """
    names = [*also, *(name for group in groups for name in group.model_fields)]
    config = typer.Option(
        metavar="FILE", envvar=PREFIX + "CONFIG", help="A TOML file of settings; flags win over it."
    )
    options = {
        "config": Annotated[Path | None, config],
        **{name: _option(name, Configuration.model_fields[name]) for name in names},
    }

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(config: Path | None, **arguments: Any) -> None:
            flags = {name: value for name in names if (value := arguments.pop(name)) is not None}
            command(load_configuration(flags, config), **arguments)

        parameters = list(inspect.signature(command, eval_str=True).parameters.values())[1:] + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
            for name, option in options.items()
        ]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call

    return decorate


def _option(name: str, field: Any) -> Any:
    """Values stay text, so that one validator words the errors of flags, variables and files."""
    flag = name.replace("_", "-")
    help = field.description + ("" if field.default is None else f"  [default: {field.default}]")
    if field.annotation is bool:
        return Annotated[bool | None, typer.Option(f"--{flag}/--no-{flag}", help=help)]
    if get_origin(field.annotation) is Literal:
        metavar = "|".join(map(str, get_args(field.annotation)))
    else:
        metavar = _METAVARS.get((*get_args(field.annotation), field.annotation)[0], "TEXT")
    return Annotated[str | None, typer.Option(f"--{flag}", metavar=metavar, help=help)]


def run(app: typer.Typer) -> None:
    """Run a command. The user's mistakes and the system's refusals get one line and exit code 1."""
    try:
        app()
    except (FedTasteError, OSError) as error:
        sys.exit(error_line(error))
