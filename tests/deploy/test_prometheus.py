"""The shipped scrape settings, rules and dashboard, against a real Prometheus."""

import csv
import json
import re
import shutil
import subprocess
from collections import Counter

import pytest

from deploy.programs import DEPLOY, ask_prometheus, fetch, need_programs, query
from processes import finished_rounds, free_port, wait_until

DASHBOARD = json.loads((DEPLOY / "grafana/fedtaste.json").read_text())
ROUNDS = 120


def test_promtool_accepts_the_settings_and_the_rules_pass_their_tests(launch):
    need_programs("promtool")
    launch("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml").succeeds()
    launch("promtool", "test", "rules", DEPLOY / "prometheus/rules.test.yml").succeeds()


def start_prometheus(launch, folder, target):
    """As shipped, but for the target's port and a shorter interval."""
    shutil.copytree(DEPLOY / "prometheus", folder)
    for name, old, new in (("targets.yml", "7879", target), ("prometheus.yml", "10s", "500ms")):
        (folder / name).write_text((folder / name).read_text().replace(old, str(new)))
    port = free_port()
    launch(
        "prometheus",
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'series'}",
        f"--web.listen-address=127.0.0.1:{port}",
    )
    wait_until(lambda: fetch(port, "/-/ready"))
    return port


def dashboard_queries(port):
    """Each panel's query by title, with the variables filled in as Grafana would."""
    chosen = {"__range": "1h"}

    def fill(text):
        return re.sub(r"\$(\w+)", lambda match: chosen[match[1]], text)

    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            found = ask_prometheus(port, f"label/{label}/values", **{"match[]": fill(series)})
            chosen[variable["name"]] = found[0]
    return {
        panel["title"]: fill(target["expr"])
        for panel in DASHBOARD["panels"]
        for (target,) in [panel["targets"]]
    }


def test_the_dashboard_agrees_with_the_ledger_across_a_restart(toy_shell, launch, tmp_path):
    need_programs("prometheus", "promtool")
    listen, metrics, run = free_port(), free_port(), tmp_path / "run"
    port = start_prometheus(launch, tmp_path / "prometheus", metrics)
    serve = [
        *("fedtaste-aggregator", "serve", "--state", run, "--method", "toy", "--rounds", ROUNDS),
        *("--listen", f"127.0.0.1:{listen}", "--metrics-listen", f"127.0.0.1:{metrics}"),
        *("--participation", 0.7, "--linger-s", 600),
    ]
    first = toy_shell.start(*serve)
    wait_until(lambda: query(port, 'fedtaste_stage{stage="waiting"} == 1'))
    nodes = []
    for name, role, offset in (("a", "teacher", 0), ("b", "student", 0), ("c", "student", "nan")):
        (tmp_path / f"{name}.json").write_text(json.dumps({"task_s": 0.02, "offset": offset}))
        flags = ["--name", name, "--role", role, "--data", f"{name}.json"]
        nodes.append(toy_shell.start("fedtaste-node", "join", *flags))
    wait_until(lambda: query(port, "fedtaste_rounds_total > 10"))
    first.kill()
    first.wait()
    assert len(finished_rounds(run)) <= ROUNDS
    wait_until(lambda: query(port, "up == 0"))
    toy_shell.start(*serve).await_output("complete")
    for node in nodes:
        node.succeeds()
    wait_until(lambda: query(port, 'fedtaste_stage{stage="complete"} == 1'))

    page = fetch(metrics, "/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)
    invitation = json.loads((run / "secrets/local.invite").read_text())
    assert invitation["token"] not in page

    # Most rounds fell between two scrapes, and the restart set no counter back.
    (counts,) = ask_prometheus(port, "query", query="fedtaste_rounds_total[1h]")["result"]
    assert len({count for _, count in counts["values"]}) < ROUNDS
    assert not query(port, "resets(fedtaste_bytes_total[1h]) > 0")

    queries = dashboard_queries(port)
    for title, expression in queries.items():
        assert ask_prometheus(port, "query", query=expression)["result"], title

    with (run / "ledger.csv").open() as file:
        ledger = list(csv.DictReader(file))

    def megabytes(*columns, rounds=range(ROUNDS + 2)):
        sums = Counter()
        for row in ledger:
            if int(row["round"]) in rounds:
                sums[tuple(row[column] for column in columns)] += int(row["bytes"]) / 1e6
        return pytest.approx(dict(sums), rel=1e-9)

    assert next(iter(queries)) == "MB per round"
    mean = query(port, queries["MB per round"])[()]
    assert {(): mean * ROUNDS} == megabytes(rounds=range(1, ROUNDS + 1))
    assert query(port, queries["MB so far"]) == megabytes()
    assert query(port, queries["MB by node, the ten largest"], "node") == megabytes("node")
    for title, label in (("direction", "direction"), ("message kind", "kind"), ("role", "role")):
        shown = query(port, queries[f"MB per round, by {title}"], "round", label)
        assert shown == megabytes("round", label, rounds=range(ROUNDS + 1))
    records = finished_rounds(run)
    seconds = {(str(record["round"]),): record["seconds"] for record in records}
    assert query(port, queries["Round time"], "round") == pytest.approx(seconds)
    losses = {(str(number),): 1 / number for number in range(1, ROUNDS + 1)}
    assert query(port, queries["Losses"], "round") == pytest.approx(losses)

    # The node that sent NaN is named, and is the only cause for alarm.
    rejected = {("c",): sum(len(record["rejected"]) for record in records)}
    assert query(port, 'fedtaste_node_incidents_total{kind="rejected"}', "node") == rejected
    firing = wait_until(lambda: query(port, 'ALERTS{alertstate="firing"}', "alertname"))
    assert firing == {("FedTasteUpdatesRejected",): 1}

    # The rules' own tests use made-up series, so check that the real ones bear those names.
    for series in re.findall(
        r"fedtaste_\w+(?:{.*?})?", (DEPLOY / "prometheus/rules.yml").read_text()
    ):
        assert query(port, f"count({series})"), series
