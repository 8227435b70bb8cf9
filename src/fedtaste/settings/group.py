"""The base of every group of settings."""

from pydantic import BaseModel, ConfigDict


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
