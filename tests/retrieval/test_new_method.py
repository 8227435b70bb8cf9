"""A new method takes one module and one registration."""

import json
import sys

from fedtaste import methods
from fedtaste.data.partition import write_part
from fedtaste_workbench import simulate

MODULE = """
from fedtaste.methods.prompt_method import PromptMethod, add


class Halved(PromptMethod):
    defaults = {"rounds": 2}
    terms = (*PromptMethod.terms, "size")

    def loss(self, step):
        size = lambda: step.total(lambda modality: step.prompts[modality].abs().mean())
        return {**super().loss(step), "size": (0.1, size)}

    def aggregate(self, round, updates):
        add(round.state, "prompts", {m: step / 2 for m, step in self.mean_steps(updates).items()})
        yield from ()
"""


def test_a_new_method_runs_through_the_real_services(federate, swatches, tmp_path, monkeypatch):
    (tmp_path / "halved.py").write_text(MODULE)
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    monkeypatch.setitem(methods.METHODS, "halved", "halved.Halved")
    write_part(swatches(120, 0), tmp_path / "data")
    tiny = federate({}).own.model_dump(exclude_unset=True, exclude={"rounds"})
    nodes = {"teachers": 1, "image_students": 1, "text_students": 1}
    try:
        summary = simulate(
            tmp_path / "data", out=tmp_path / "run", method="halved", quiet=True, **tiny, **nodes
        )
    finally:
        sys.modules.pop("fedtaste.methods.halved", None)

    assert (summary["method"], summary["rounds"]) == ("halved", 2)
    assert summary["final"]["class_map"] > summary["zero_shot"]["class_map"]
    last = json.loads((tmp_path / "run/rounds.jsonl").read_text().splitlines()[-1])
    assert last["losses"].keys() == {"pairs", "task", "size"}
    assert "halved" in (tmp_path / "run/report.html").read_text()
