"""Two references: the default with the students left out, and with all data in one place."""

from typing import ClassVar

from fedtaste.methods.fedtaste import FedTaste


class TeachersOnly(FedTaste):
    roles: ClassVar = ("teacher", "evaluator")
    uses_blueprint = False  # only students read it


class Centralized(TeachersOnly):
    pooled = True
    defaults: ClassVar = {**FedTaste.defaults, "rounds": 15, "local_epochs": 1, "validate_every": 1}
