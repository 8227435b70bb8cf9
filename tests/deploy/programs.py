"""The outside programs that the deployment tests run. ``.ci/tools`` installs them."""

import json
import os
import shutil
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def need(condition, what):
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"this test needs {what}")


def need_programs(*names):
    for name in names:
        need(shutil.which(name), f"{name} on PATH; see .ci/tools")


def fetch(port, path):
    """The page on loopback, or None while it is not served."""
    try:
        with _DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
            return response.read().decode()
    except OSError:
        return None


def ask_prometheus(port, endpoint, **parameters):
    page = fetch(port, f"/api/v1/{endpoint}?{urllib.parse.urlencode(parameters)}")
    assert page, f"Prometheus refused {parameters}"
    return json.loads(page)["data"]


def query(port, expression, *labels):
    """The values of an instant query, by those labels."""
    found = ask_prometheus(port, "query", query=expression)["result"]
    values = {tuple(row["metric"][key] for key in labels): float(row["value"][1]) for row in found}
    assert len(values) == len(found), found
    return values
