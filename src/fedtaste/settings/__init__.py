"""One validated model of every setting, filled from flags, variables and a TOML file."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedtaste.errors import FedTasteError
from fedtaste.settings.federation import (
    ClusterSettings,
    ColumnSettings,
    DialSettings,
    NodeSettings,
    PatienceSettings,
    Role,
    RunSettings,
    ServerSettings,
    ServiceSettings,
    SplitSettings,
)
from fedtaste.settings.graph import GraphSettings
from fedtaste.settings.retrieval import RetrievalSettings

__all__ = [
    "ColumnSettings",
    "Configuration",
    "DialSettings",
    "GraphSettings",
    "NodeSettings",
    "PatienceSettings",
    "RetrievalSettings",
    "Role",
    "RunSettings",
    "ServerSettings",
    "ServiceSettings",
    "Settings",
    "SplitSettings",
    "configure",
    "load_configuration",
]

PREFIX = "FEDTASTE_"
MAX_FILE_BYTES = 100_000


class Settings(GraphSettings, RetrievalSettings, RunSettings):
    """All that decides the model. The aggregator sends these, and a run folder is bound to them."""


class Configuration(
    ClusterSettings,
    SplitSettings,
    ColumnSettings,
    NodeSettings,
    DialSettings,
    ServiceSettings,
    ServerSettings,
    PatienceSettings,
    Settings,
):
    """Every setting. Each command reads the ones that concern it, so one file can serve all."""


def configure(values: Mapping[str, Any], origins: Mapping[str, str] = {}) -> Configuration:
    """Validate settings. ``origins`` says how the user wrote each, for the error message."""
    try:
        return Configuration(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        where = origins.get(key, key)
        if problem["type"] == "extra_forbidden":
            raise FedTasteError(f"{where} is not a setting.{_suggestion(key)}") from None
        reason = problem["msg"].replace("Input should", "it should")
        raise FedTasteError(f"{where} cannot be {problem['input']!r}: {reason}.") from None


def load_configuration(flags: Mapping[str, Any], file: Path | None = None) -> Configuration:
    """Flags win over variables, and variables over the file."""
    found = [
        *((key, value, f"{key} in {file}") for key, value in _read_file(file)),
        *((key, value, PREFIX + key.upper()) for key, value in _read_variables()),
        *((key, value, "--" + key.replace("_", "-")) for key, value in flags.items()),
    ]
    return configure(
        {key: value for key, value, _ in found}, {key: origin for key, _, origin in found}
    )


def _read_file(file: Path | None) -> list[tuple[str, Any]]:
    if file is None:
        return []
    if file.stat().st_size > MAX_FILE_BYTES:
        raise FedTasteError(f"{file} is over {MAX_FILE_BYTES} bytes; is it a settings file?")
    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise FedTasteError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FedTasteError(f"{file} is not valid TOML: {error}.") from None
    values = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise FedTasteError(f"{file} gives one setting twice, in different spellings.")
    return list(values.items())


def _read_variables() -> list[tuple[str, Any]]:
    """Other programs share the prefix (Kubernetes does), so only near misses count as mistakes."""
    named = {
        name.removeprefix(PREFIX).lower(): value
        for name, value in os.environ.items()
        if name.startswith(PREFIX) and value
    }
    return [(key, value) for key, value in named.items() if _suggestion(key, cutoff=0.85)]


def _suggestion(key: str, cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(key, Configuration.model_fields, n=1, cutoff=cutoff)
    return f" Did you mean {close[0]}?" if close else ""
