"""The base of every group of settings."""

import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError


class Group(BaseModel):
    """Each field is at once a flag, a ``FEDTASTE_*`` variable and a key of the TOML file.

    Its description is the flag's help. Fields are numbers, booleans, text, paths or choices.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        str_strip_whitespace=True,
        defer_build=True,  # `--help` needs the fields but no validator
    )

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: object, info: ValidationInfo) -> object:
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise PydanticCustomError("not_a_switch", "it is not a switch")
        return value

    @field_validator("*")
    @classmethod
    def _home_is_spelt_out(cls, value: object) -> object:
        """No shell has seen a ``~`` in a file or in ``--flag=~/path``."""
        return Path(os.path.expanduser(value)) if isinstance(value, Path) else value
