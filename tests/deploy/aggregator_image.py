"""The aggregator image's Python, made by linking to the installed packages that its list needs."""

import subprocess
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from deploy.programs import DEPLOY

PACKAGES = [
    line
    for line in (DEPLOY / "docker/aggregator-packages.txt").read_text().splitlines()
    if not line.startswith("#")
]


def with_dependencies(names):
    found, waiting = set(), list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found.add(name)
            needs = map(Requirement, distribution(name).requires or ())
            waiting += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return found


def make_aggregator_image(folder):
    """Return the folder of its commands."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for package in map(distribution, ["fedtaste", *with_dependencies(PACKAGES)]):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
    python, command = folder / "bin/python", folder / "bin/fedtaste-aggregator"
    command.write_text(f"#!{python}\nfrom fedtaste_aggregator.cli import main\nmain()\n")
    command.chmod(0o755)
    refusal = subprocess.run([python, "-c", "import torch"], capture_output=True, text=True)
    assert "No module named 'torch'" in refusal.stderr
    return folder / "bin"
