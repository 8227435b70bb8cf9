"""Playing a study's cells, seed by seed, and writing what it has found so far."""

from pathlib import Path
from typing import Any

from fedtaste.errors import FedTasteError
from fedtaste.files import write_whole
from fedtaste.settings import Configuration, NodeSettings
from fedtaste_workbench.display import Display
from fedtaste_workbench.ray_hosting import connect
from fedtaste_workbench.splitting import read_source
from fedtaste_workbench.studies.grid import Budget, Cell, Study
from fedtaste_workbench.studies.plots import draw
from fedtaste_workbench.studies.results import COST, Result, Results, is_results, result_of
from fedtaste_workbench.studies.runs import Runs

_DATA = {"retrieval": "images with captions", "graph": "a graph"}


def run_study(
    study: Study,
    settings: Configuration,
    out: Path,
    display: Display,
    data: Path | None = None,
    image_data: Path | None = None,
    text_data: Path | None = None,
    *,
    seeds: int | None = None,
    budget: Budget = "full",
) -> Results:
    """Write NAME.csv, .md and .png in ``out`` after each seed. The runs go to ``out/runs``."""
    given = settings.model_dump(exclude_unset=True)
    numbers = range(settings.seed, settings.seed + (seeds or study.seeds))
    grids = [study.cells(given, budget, seed) for seed in numbers]
    if study.needs_other_domain != bool(image_data or text_data):
        verb = "needs" if study.needs_other_domain else "does not use"
        raise FedTasteError(f"The study {study.name} {verb} --image-data or --text-data.")
    table, page, plot = (out / f"{study.name}.{ending}" for ending in ("csv", "md", "png"))
    if (taken := next(filter(Path.exists, (table, page, plot)), None)) and not is_results(table):
        raise FedTasteError(
            f"The study would overwrite {taken}, which no study wrote. Choose another --out."
        )
    source = read_source(settings, display, data, image_data, text_data)
    if source.job != study.job:
        raise FedTasteError(f"The study {study.name} needs {_DATA[study.job]} as --data.")
    if study.needs_other_domain and not (source.image_pool or source.text_pool):
        raise FedTasteError(f"The study {study.name} needs students' data other than --data.")
    if settings.ray:
        connect(settings.ray)  # a wrong address is one mistake, not a failure of every cell
    out.mkdir(parents=True, exist_ok=True)
    runs = Runs(out / "runs", source)
    shared = {**study.reduced, **given} if budget == "reduced" else given
    results = Results(study, _describe(budget, shared, data, image_data, text_data))
    for cells in grids:
        # Cells that another process is playing are left until last.
        found = [_play(runs, cell, display, wait=False) for cell in cells]
        for cell, result in zip(cells, found, strict=True):
            results.results += filter(None, [result or _play(runs, cell, display, wait=True)])
        results.write_csv(table)
        write_whole(page, results.markdown())
        if set(results.measures) - {COST}:
            write_whole(plot, draw(results))
        else:
            plot.unlink(missing_ok=True)
    return results


def _play(runs: Runs, cell: Cell, display: Display, *, wait: bool) -> Result | None:
    run, seed = runs.folder(cell), cell.settings.seed
    try:
        if not (summary := runs.finished(cell)):
            display.say([", ".join(filter(None, (f"Seed {seed}", cell.column, cell.row)))])
            summary = runs.play(cell, display, wait=wait)
        return result_of(cell, run, summary) if summary else None
    except Exception as error:  # even a bug in one cell must not cost a night's other cells
        reason = str(error) if isinstance(error, FedTasteError | OSError) else repr(error)
        display.say([f"Failed: {reason}"])
        return Result(cell.row, cell.column, seed, run.name, {}, reason)


def _describe(
    budget: Budget, shared: dict[str, Any], data: Path | None, *pools: Path | None
) -> str:
    hidden = {"seed", "ray", *NodeSettings.model_fields} - {"min_group", "weights"}
    flags = " ".join(f"{name}={value}" for name, value in shared.items() if name not in hidden)
    sources = ", ".join(map(str, filter(None, (data or "handwritten digits", *pools))))
    return f"Data: {sources}\nBudget: {budget}\nSettings: {flags or 'the defaults'}"
