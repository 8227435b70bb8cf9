"""All that decides a simulation's result, so that no run is taken for another."""

import hashlib
from pathlib import Path
from typing import Any

import xxhash

from fedtaste.methods import create_method
from fedtaste.settings import (
    Configuration,
    GraphSettings,
    RetrievalSettings,
    SplitSettings,
    configure,
)

_OF_GRAPHS = {*GraphSettings.model_fields, "owners", "partition"}
_OF_RETRIEVAL = {
    *RetrievalSettings.model_fields,
    *SplitSettings.model_fields,
    "weights",
} - _OF_GRAPHS


def resolved(settings: Configuration) -> Configuration:
    """Each training setting spelt out, and those that the method cannot heed at their defaults.

    A resumed run takes what is not spelt out from its folder, but a simulation's command is the
    whole description of its run.
    """
    method = create_method(settings)
    unheeded = set(_OF_RETRIEVAL if method.job == "graph" else _OF_GRAPHS)
    if method.pooled:
        unheeded |= SplitSettings.model_fields.keys()
    if "student" not in method.roles:
        unheeded |= {"image_participation", "text_participation"}
    heeded = configure(settings.model_dump(exclude_unset=True, exclude=unheeded))
    return heeded.model_copy(update=dict(create_method(heeded).settings))


def own_choices(settings: Configuration) -> dict[str, Any]:
    """What decides the result besides the data, the weights and the training settings."""
    return settings.model_dump(include={*SplitSettings.model_fields, "min_group"})


def weights_digest(weights: Path | None) -> str | None:
    if weights is None:
        return None
    with weights.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
