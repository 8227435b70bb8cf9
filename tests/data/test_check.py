import json
import subprocess
import sys

import pytest

PROGRAM = """
import sys
from fedtaste.command_line import create_app, run
from fedtaste_workbench.check import check
app = create_app("")
app.command()(check)
try:
    run(app)
finally:
    assert "torch" not in sys.modules
"""


@pytest.fixture
def check(own_cache):
    def check(*arguments):
        command = [sys.executable, "-c", PROGRAM, *arguments, "--cache-dir", own_cache]
        return subprocess.run(command, capture_output=True, text=True)

    return check


def test_counts_notices_and_role_without_the_model(put, check):
    put("a.jpg")
    rows = f"a.jpg,same,Cat\na.jpg,same,cat\ngone.jpg,x,dog\na.jpg,{'1' * 76},cat\n"
    path = put("t.csv", "image,Beschreibung,label\n" + rows)
    result = check(path, "--text-column", "beschreibung", "--json")
    facts = json.loads(result.stdout)
    assert result.returncode == 0
    assert [facts[key] for key in ("images", "texts", "labels", "skipped")] == [1, 3, 1, 1]
    assert [(n["kind"], n["file"], n["row"]) for n in facts["notices"]] == [
        ("missing_image", str(path), 4),
        ("cut_text", str(path), 5),
    ]
    assert facts["role"] == "teacher"

    shown = check(path).stdout
    assert "not used: 'Beschreibung'" in shown and "t.csv, row 4: gone.jpg" in shown
    assert shown.endswith("Suits --role student: it has images but no pairs.\n")


def test_a_graph_suits_an_owner(put, check, tmp_path):
    (
        put("nodes.csv", "id,label,size\na,x,1\nb,y,2\nc,y,3\n"),
        put("edges.csv", "source,target\na,b\n"),
    )
    facts = json.loads(check(tmp_path, "--json").stdout)
    assert [facts[key] for key in ("nodes", "edges", "labels", "role")] == [3, 1, 2, "owner"]
    assert "3 nodes" in check(tmp_path).stdout


def test_a_wrong_path_is_one_line(tmp_path, check):
    result = check(tmp_path / "nowhere")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"Error: {tmp_path}/nowhere does not exist. Check the path.\n"
