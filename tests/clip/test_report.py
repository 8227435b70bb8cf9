import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fedtaste.errors import FedTasteError
from fedtaste.report import charts, sections, write_report
from fedtaste.run_folder import MB, LedgerEntry, Run, open_database, read_run

MARKUP = '"><script>alert(1)</script><img src=x onerror=alert(1)>'


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(source)
        self.sections = {value for name, value in self.attributes if name == "id"}

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def run(trained, tmp_path):
    return Path(shutil.copytree(trained["folder"], tmp_path / "run"))


def change(run, statement, *values):
    with open_database(run) as database:
        database.execute(statement, values)


def test_the_aggregators_report_has_the_results_and_no_samples(run, trained):
    page = Page(write_report(run).read_text())
    assert page.sections == {"scores", "blueprint", "traffic", "nodes", "training", "settings"}
    for side in ("zero_shot", "final"):
        assert f"{trained[side]['class_map']:.1f}" in page.text
    assert all(word in page.text for word in ("teacher-01", "text-00", "prompt_update", "green"))
    assert "swatch" not in page.text
    assert "img" not in page.tags


@pytest.mark.parametrize("finished", [-1, 0, 1, 3])
def test_a_run_in_progress(run, finished):
    change(run, "DELETE FROM facts WHERE key IN ('summary', 'details')")
    for table in ("rounds", "ledger"):
        change(run, f"DELETE FROM {table} WHERE round > ?", finished)
    text = Page(write_report(run).read_text()).text
    assert "in progress" in text
    assert f"{max(0, finished)} of 4" in text


def test_samples_go_only_into_a_simulations_report_or_a_named_file(fedtaste, run, swatches):
    fedtaste("report", run, "--data", swatches)
    assert {"affinity", "map", "examples"} < Page((run / "report.html").read_text()).sections

    change(run, "UPDATE facts SET value = '{}' WHERE key = 'source'")
    fedtaste("report", run)
    with pytest.raises(FedTasteError, match="--out"):
        fedtaste("report", run, "--data", swatches)
    with pytest.raises(FedTasteError, match=r"\.html"):
        fedtaste("report", run, "--out", run / "model.safetensors")
    fedtaste("report", run, "--data", swatches, "--out", "mine.html")
    assert "swatch" in Path("mine.html").read_text()
    assert "swatch" not in (run / "report.html").read_text()


@pytest.mark.parametrize("count", [1, 2, 30])
def test_pictures_of_unlabelled_data_however_little(fedtaste, run, swatches, count):
    rows = [f"{swatches.with_name(f'{n}.png')},tile {n}" for n in range(count)]
    Path("few.csv").write_text("\n".join(["image,caption", *rows]))
    fedtaste("report", run, "--data", "few.csv")
    page = Page((run / "report.html").read_text())
    assert "tile " in page.text
    assert not any(re.search(r"\bnan\b", value or "") for _, value in page.attributes)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_chromium_draws_the_page_and_names_stay_text(fedtaste, run, swatches, tmp_path):
    record, details = read_run(run).rounds[2], read_run(run).details
    record["rejected"] = {"teacher-00": MARKUP}
    details["groups"][0] = MARKUP
    change(run, "UPDATE rounds SET line = ? WHERE round = 2", json.dumps(record))
    change(run, "UPDATE facts SET value = ? WHERE key = 'details'", json.dumps(details))
    fedtaste("report", run, "--data", swatches)

    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1160,900 dump-dom screenshot=s.png"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/c",
    ]
    shown = subprocess.run(
        [*command, (run / "report.html").as_uri()], capture_output=True, check=True
    )
    page = Page(shown.stdout.decode())

    assert page.text.count(MARKUP) >= 2
    assert "in <b>" in page.text or "of <b>" in page.text
    assert "script" not in page.tags
    links = [value for name, value in page.attributes if name in ("src", "href", "onerror")]
    assert links
    assert all(link.startswith("data:image/jpeg;base64,") for link in links)
    assert not re.search(rb"Error: <\w+> attribute|Content Security Policy", shown.stderr)
    pixels = np.asarray(Image.open("s.png").convert("RGB"))
    assert (pixels == (0x2F, 0x62, 0xD6)).all(axis=2).sum() > 300  # The score lines.


def long_run(rounds, nodes):
    names = [f"node-{n:04}" for n in range(nodes)]
    blank = {"missed": [], "rejected": {}, "scores": {}, "losses": {}, "gauges": {}, "seconds": 1}
    records = [{**blank, "round": r, "nodes": [names[r % nodes]]} for r in range(rounds + 1)]
    records[7]["missed"] = names[-1:]
    ledger = [
        LedgerEntry(r, names[r % nodes], "student", "up", kind, size)
        for r in range(rounds + 2)
        for kind, size in (("update", 2 * MB), ("control", MB // 2))
    ]
    edges = [[g, (g + 1) % 500, 0.9 - g / 1000] for g in range(500)]
    details = {"groups": [f"g{g}" for g in range(500)], "blueprint": {"edges": edges}}
    return Run({}, "retrieval", records, ledger, None, details)


def test_a_long_run_is_cut_down_but_adds_up():
    run = long_run(rounds=1003, nodes=400)
    traffic, attendance = sections.traffic(run), sections.attendance(run)
    assert (traffic.total, traffic.in_rounds) == (1005 * 2.5 * MB, 1003 * 2.5 * MB)
    assert len(traffic.chart.bars) == 92
    assert all(bar.layers[-1][2] == pytest.approx(2.5) for bar in traffic.chart.bars)
    assert (len(attendance.nodes), attendance.roles) == (100, {"student": 400})
    assert attendance.nodes["node-0399"].marks == {0: "missed", 36: "answered", 72: "answered"}
    blueprint = sections.blueprint(run)
    assert (len(blueprint.names), len(blueprint.edges), blueprint.group_count) == (48, 47, 500)


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=9))
def test_every_value_is_inside_its_chart(values):
    chart = charts.line_chart("", list(enumerate(values)))
    assert all(charts.TOP <= chart.y.at(value) <= charts.BOTTOM for value in values)
    assert 2 <= len(chart.y.ticks) <= 8
