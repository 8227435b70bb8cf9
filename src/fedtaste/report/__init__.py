"""report.html: one self-contained page about a run, finished or in progress."""

from pathlib import Path

import jinja2

from fedtaste.files import write_whole
from fedtaste.report import charts, sections
from fedtaste.report.views import DataViews
from fedtaste.run_folder import MB, REPORT, read_run
from fedtaste.score_names import score_name


def write_report(folder: Path, out: Path | None = None, views: DataViews | None = None) -> Path:
    """Write the page, by default into the run folder. Only `views` can put samples in it."""
    run = read_run(folder)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["score_name"] = score_name
    templates.globals.update(charts=charts, MB=MB)
    page = templates.get_template("report.html").render(
        run=run,
        summary=run.summary or {},
        finished_rounds=max(0, len(run.rounds) - 1),
        headline=sections.headline(run),
        score_charts=sections.score_charts(run),
        other_charts=sections.other_charts(run),
        traffic=sections.traffic(run),
        attendance=sections.attendance(run),
        blueprint=sections.blueprint(run),
        views=views,
    )
    out = out or folder / REPORT
    write_whole(out, page.encode(errors="replace"))
    return out
