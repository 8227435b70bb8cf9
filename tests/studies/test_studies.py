import csv
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from fedtaste.data.graph_partition import write_graph
from fedtaste.data.sample import Sample
from fedtaste.errors import FedTasteError
from fedtaste.methods import create_method
from fedtaste.methods.fedsage import FedSage
from fedtaste.settings import configure
from fedtaste_workbench import simulate
from fedtaste_workbench.display import Display
from fedtaste_workbench.splitting import Source
from fedtaste_workbench.studies import STUDIES, runs
from fedtaste_workbench.studies.grid import Study, Variant
from fedtaste_workbench.studies.results import Result, Results, result_of
from fedtaste_workbench.studies.running import run_study
from graph_federation import citation_graph

FEDERATED, CENTRAL = Variant("federated", method="fedsage"), Variant("central", method="globsage")
GRID = Study(
    name="grid",
    title="A grid",
    job="graph",
    rows=[FEDERATED, CENTRAL],
    columns=[Variant("two", owners=2), Variant("three", owners=3)],
    measures=("accuracy", "class_map"),
    reduced={"rounds": 2, "partition": "random"},
    seeds=2,
    against="central",
)
ONE_CELL = replace(GRID, rows=[FEDERATED], columns=GRID.columns[:1], seeds=1, against=None)


@pytest.fixture
def play(graph, tmp_path):
    def play(study, **settings):
        out, display = tmp_path / "out", Display(quiet=True)
        return run_study(study, configure(settings), out, display, graph, budget="reduced")

    return play


@pytest.fixture
def played(monkeypatch):
    """The folders in which a simulation has been started."""
    folders, real = [], runs.simulate_source

    def noting(source, settings, folder, display):
        folders.append(folder)
        return real(source, settings, folder, display)

    monkeypatch.setattr(runs, "simulate_source", noting)
    return folders


def lines_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_study_reports_what_simulate_gives_and_plays_each_run_once(play, played, graph, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(play, [GRID, GRID])
    assert first.results == second.results
    assert len(played) == len(set(played)) == 6  # the central run serves both columns
    play(replace(ONE_CELL, name="another"))
    assert len(played) == 6

    lines = lines_of(tmp_path / "out/grid.csv")
    assert [(line["seed"], line["column"], line["row"]) for line in lines] == list(
        product("01", ("two", "three"), ("federated", "central"))
    )
    alone = simulate(
        graph, out=tmp_path / "alone", quiet=True, method="fedsage", seed=1, **GRID.reduced
    )
    assert float(lines[6]["accuracy"]) == round(alone["final"]["accuracy"], 3)
    assert "Class mAP" not in (tmp_path / "out/grid.md").read_text()
    with Image.open(tmp_path / "out/grid.png") as plot:
        assert np.asarray(plot).std() > 0


def test_a_changed_default_or_graph_is_run_afresh(play, played, graph, monkeypatch):
    play(ONE_CELL)
    play(ONE_CELL, learning_rate=FedSage.defaults["learning_rate"], eigenvalues=2, device="cpu")
    assert len(played) == 1
    monkeypatch.setattr(FedSage, "defaults", {**FedSage.defaults, "learning_rate": 0.5})
    play(ONE_CELL)
    assert json.loads((played[1] / "settings.json").read_text())["learning_rate"] == 0.5
    write_graph(citation_graph(nodes=200, seed=1), graph)
    play(ONE_CELL)
    assert len(set(played)) == 3


def test_a_replaced_image_pool_or_backbone_is_another_run(tmp_path):
    image, weights = tmp_path / "a.png", tmp_path / "weights"
    weights.write_bytes(b"one")
    grid = STUDIES["domain"].cells({"weights": weights}, "full", 0)
    cells = {(cell.row, cell.other_domain): cell for cell in grid}

    def folders(pool):
        source = Source("retrieval", [Sample(str(image), ("a",))], None, [Sample(texts=(pool,))])
        return {key: runs.Runs(tmp_path, source).folder(cell) for key, cell in cells.items()}

    image.write_bytes(b"one")
    first, other_pool = folders("b"), folders("c")
    assert first["teachers-only", True] == first["teachers-only", False]
    assert first["fedtaste", False] == other_pool["fedtaste", False]
    assert first["fedtaste", False] != first["fedtaste", True] != other_pool["fedtaste", True]
    for file in (image, weights):
        written = file.stat()
        file.write_bytes(b"two")
        os.utime(file, ns=(written.st_atime_ns, written.st_mtime_ns))  # as archives do
        assert set(folders("b").values()).isdisjoint(first.values())
        file.write_bytes(b"one")
        assert folders("b") == first


def test_a_shared_run_is_resumed_by_any_cell_that_shares_it(play, tmp_path):
    central = replace(ONE_CELL, rows=[CENTRAL])
    (first,) = play(central, eigenvalues=2, alpha=1).results
    (tmp_path / "out/runs" / first.run / "summary.json").unlink()
    (second,) = play(replace(central, columns=GRID.columns[1:]), eigenvalues=3).results
    assert (second.run, second.values) == (first.run, first.values)


@pytest.mark.parametrize("name", ["grid.csv", "grid.md", "grid.png"])
def test_a_file_that_no_study_wrote_is_kept(play, played, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("name,mark\n")
    with pytest.raises(FedTasteError, match=f"overwrite .*{name}"):
        play(ONE_CELL)
    assert (tmp_path / "out" / name).read_text() == "name,mark\n" and not played


def test_no_plot_outlives_its_table(play, tmp_path):
    play(ONE_CELL)
    assert (tmp_path / "out/grid.png").exists()
    assert play(replace(ONE_CELL, rows=[Variant("wrong job", method="fedavg")])).failures
    assert not (tmp_path / "out/grid.png").exists()


def test_paths_stay_text_in_the_table_and_the_weights_are_named(graph, tmp_path):
    odd = graph.rename(tmp_path / "a`\n<b>")
    settings = configure({"weights": tmp_path / "tuned.pt"})
    found = run_study(ONE_CELL, settings, tmp_path, Display(quiet=True), odd, budget="reduced")
    page = MarkdownIt().render(found.markdown())
    assert "&lt;b&gt;" in page and "<b>" not in page and "tuned.pt" in page


def test_a_failed_cell_is_shown_and_costs_no_other(play, tmp_path):
    study = replace(ONE_CELL, rows=[Variant("wrong job", method="fedavg"), FEDERATED])
    assert [failure.row for failure in play(study).failures] == ["wrong job"]
    failed, sound = lines_of(tmp_path / "out/grid.csv")
    assert "cannot use this data" in failed["error"]
    assert float(sound["accuracy"]) > 0
    assert "| wrong job | failed |" in (tmp_path / "out/grid.md").read_text()


def test_an_interrupted_study_leaves_whole_seeds_and_resumes(play, played, tmp_path, monkeypatch):
    study, real = replace(ONE_CELL, seeds=2), runs.simulate_source

    def interrupted(source, settings, *rest):
        if settings.seed:
            raise KeyboardInterrupt
        return real(source, settings, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runs, "simulate_source", interrupted)
        play(study)
    assert [line["seed"] for line in lines_of(tmp_path / "out/grid.csv")] == ["0"]
    assert play(study).seeds == [0, 1]
    assert len(played) == 2


def test_the_table_has_sample_deviations_and_paired_differences():
    scores = {"federated": [70, 80, 90], "central": [72, 83]}
    found = [
        Result(row, "two", seed, "run", {"accuracy": value})
        for row, values in scores.items()
        for seed, value in enumerate(values)
    ]
    table = Results(replace(GRID, columns=GRID.columns[:1]), "", found).markdown()
    assert "| federated | 80.0 ± 10.0 | -2.5 ± 0.7 (n = 2) |" in table
    assert "| central | 77.5 ± 7.8 (n = 2) |  |" in table


def test_validation_scores_are_not_passed_off_as_test_scores(tmp_path):
    (cell,) = ONE_CELL.cells({}, "full", 0)
    with pytest.raises(FedTasteError, match="test split has no"):
        result_of(cell, tmp_path, {"final": {"r1_sum": 1}, "scored_on": "validation"})


def test_flags_win_over_the_budget_but_not_over_what_is_varied():
    study = replace(ONE_CELL, rows=[FEDERATED, Variant("short", reduced={"rounds": 1})])

    def rounds(given, budget):
        return [cell.settings.rounds for cell in study.cells(given, budget, 0)]

    assert rounds({}, "full") == [50, 50]
    assert rounds({}, "reduced") == [2, 1]
    assert rounds({"rounds": 7}, "reduced") == [7, 7]
    with pytest.raises(FedTasteError, match="sets --owners itself"):
        rounds({"owners": 4}, "full")


@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_each_study_is_a_grid_of_valid_and_distinct_cells(study):
    cells = study.cells({}, "reduced", 0)
    methods = [create_method(cell.settings) for cell in cells]
    assert {method.job for method in methods} == {study.job}
    assert study.against in {None, *(row.label for row in study.rows)}
    for column in study.columns:
        meanings = [
            (repr(method.settings), cell.settings.partition, cell.settings.min_group, cell.scores)
            for cell, method in zip(cells, methods, strict=True)
            if cell.column == column.label
        ]
        assert len(set(meanings)) == len({row.label for row in study.rows}) == len(study.rows)


def test_the_command_lists_studies_and_refuses_mistakes(shell, graph, tmp_path):
    (texts := tmp_path / "texts.csv").write_text("text\na dog\n")
    listed = shell.start("fedtaste", "study").succeeds()
    assert [line.split()[0] for line in listed.splitlines()] == list(STUDIES)
    for arguments, message in {
        ("nonesuch",): "There is no study",
        ("domain",): "needs --image-data or --text-data",
        ("students", "--data", graph): "needs images with captions",
        ("domain", "--data", texts, "--text-data", texts): "other than --data",
    }.items():
        assert message in shell.start("fedtaste", "study", *arguments).fails()
