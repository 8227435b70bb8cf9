"""The methods, by name. Each lives in one module and is registered by one line here."""

from importlib import import_module
from typing import Any

from fedtaste.errors import FedTasteError
from fedtaste.methods.method import Method
from fedtaste.settings import Settings

METHODS: dict[str, str] = {
    # name: "module.Class"
    "fedtaste": "fedtaste.FedTaste",
    "fedtaste-paper": "fedtaste_paper.FedTastePaper",
    "teachers-only": "teachers_only.TeachersOnly",
    "centralized": "teachers_only.Centralized",
    "fedavg": "fedavg.FedAvg",
    "fedprox": "fedprox.FedProx",
    "fediot": "fediot.FedIoT",
    "creamfl": "creamfl.CreamFL",
    "fedcola": "fedcola.FedCola",
    "fedsage-plus": "fedsage_plus.FedSagePlus",
    "fedsage": "fedsage.FedSage",
    "locsage": "locsage.LocSage",
    "globsage": "fedsage.GlobSage",
}


def method_class(name: str) -> type[Method[Any]]:
    if name not in METHODS:
        raise FedTasteError(f"There is no method {name!r}. Choose one of: {', '.join(METHODS)}.")
    module, _, attribute = METHODS[name].partition(".")
    found: type[Method[Any]] = getattr(import_module(f"{__name__}.{module}"), attribute)
    return found


def create_method(settings: Settings) -> Method[Any]:
    """The method that the settings name. Its own defaults fill the settings that nobody gave."""
    chosen = method_class(settings.method)
    given = settings.model_dump(include=set(Settings.model_fields), exclude_unset=True)
    return chosen(Settings(**{**chosen.defaults, **given}))
