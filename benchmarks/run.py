"""Run the benchmarks one after another, and write docs/performance.md from all stored results."""

import argparse
import ast
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import psutil
from rows import ROOT, ROWS_FILE, Row

HERE = ROOT / "benchmarks"
RESULTS = HERE / "results.json"
PAGE = ROOT / "docs/performance.md"
BENCHMARKS = (
    "training_step",
    "protocol",
    "encoding",
    "round_overhead",
    "aggregator_scale",
    "consolidation",
    "node_scaling",
    "generator_round",
    "graph_scaling",
    "reading",
    "commands",
)


def machine() -> str:
    facts = Path("/proc/cpuinfo").read_text()
    cpu = facts.partition("model name")[2].splitlines()[0].strip("\t: ")
    bfloat16 = "with" if "avx512_bf16" in facts else "without"
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", "grpcio"))
    return (
        f"{len(os.sched_getaffinity(0))} cores of an {cpu} {bfloat16} bfloat16 and "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, with Python "
        f"{platform.python_version()}, {libraries}"
    )


def run(name: str) -> dict[str, Any] | None:
    """One benchmark's results, or None if it broke."""
    # Each benchmark decides for itself how many threads it and its rival get.
    env = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    print(f"== {name}", flush=True)
    began = time.monotonic()
    with tempfile.NamedTemporaryFile() as rows:
        command = [sys.executable, HERE / f"{name}.py"]
        if subprocess.run(command, env={**env, ROWS_FILE: rows.name}).returncode:
            return None
        print(f"   took {time.monotonic() - began:.0f} s", flush=True)
        return {"date": str(date.today()), "machine": machine(), "rows": json.load(rows)}


def page(results: dict[str, Any]) -> str:
    sections = []
    for name in BENCHMARKS:
        docstring = ast.get_docstring(ast.parse((HERE / f"{name}.py").read_text())) or ""
        title, _, method = docstring.partition("\n\n")
        rows = [Row(**row) for row in results.get(name, {}).get("rows", ())]
        sections.append({"name": name, "title": title, "method": method, "rows": rows})
    occasions: dict[tuple[str, str], list[str]] = {}
    for name, result in results.items():
        occasions.setdefault((result["date"], result["machine"]), []).append(name)
    template = jinja2.Template(
        (HERE / "performance.md.jinja").read_text(), trim_blocks=True, keep_trailing_newline=True
    )
    verdicts = [row.verdict for section in sections for row in section["rows"] if row.verdict]
    return template.render(sections=sections, occasions=occasions, verdicts=verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="*", choices=BENCHMARKS, help="the others keep their stored results"
    )
    only, broken = parser.parse_args().only, []
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for name in BENCHMARKS if only is None else only:
        if result := run(name):
            results[name] = result
            RESULTS.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")
            PAGE.write_text(page(results))
        else:
            broken.append(name)
    PAGE.write_text(page(results))
    sys.exit(f"These broke, and keep their old results: {' '.join(broken)}" if broken else 0)


if __name__ == "__main__":
    main()
