"""The deployment guide's own commands, between two network namespaces joined by a veth pair."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from deploy.programs import ROOT, need, need_programs
from processes import BIN

ADDRESSES = {"hub": "192.0.2.1", "site": "192.0.2.2"}


def guide_steps():
    """The commands of each step, by its number. A block's first line says where it runs."""
    guide = (ROOT / "docs/deployment.md").read_text()
    steps = re.findall(r"^### (\d)\. (.*?)(?=^##)", guide, re.DOTALL | re.MULTILINE)
    return {
        int(number): re.findall(r"```bash\n(.*?)```", text, re.DOTALL) for number, text in steps
    }


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@pytest.fixture
def machines():
    """Two namespaces that reach each other and nothing else."""
    need_programs("ip")
    need(os.geteuid() == 0, "root, to make network namespaces")
    names = {machine: f"fedtaste-{machine}-{os.getpid()}" for machine in ADDRESSES}
    with ExitStack() as stack:
        for name in names.values():
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {names['hub']} link add wan type veth peer name wan netns {names['site']}")
        for machine, name in names.items():
            ip(f"-n {name} address add {ADDRESSES[machine]}/24 dev wan")
            ip(f"-n {name} link set wan up")
            ip(f"-n {name} link set lo up")
        yield names


def test_the_guide_leads_to_a_federation_between_two_machines(
    machines, launch, tmp_path, bare_environment, downloaded_backbone, digit_parts
):
    hub, site = tmp_path / "hub", tmp_path / "site"

    def type_in(block):
        machine = re.match(r"# On the (hub|site)", block)[1]
        environment = bare_environment | downloaded_backbone
        environment |= {"HOME": str(tmp_path / machine), "PATH": f"{BIN}:{environment['PATH']}"}
        # The processes' own namespace ends them all with the shell, should the test fail.
        inside = ["ip", "netns", "exec", machines[machine], "unshare", "--pid", "--kill-child"]
        return launch(*inside, "bash", "-ec", block, cwd=tmp_path / machine, env=environment)

    # Steps 1 and 2 install FedTaste, which is installed already, and put the data in place.
    steps = guide_steps()
    assert list(steps) == [1, 2, 3, 4, 5, 6]
    hub.mkdir()
    shutil.copytree(digit_parts, site / "data")

    for block in steps[3]:
        type_in(block).succeeds()
    for invitation in hub.glob("*.invite"):
        shutil.move(invitation, site)

    serve, status = steps[4]
    aggregator = type_in(serve)
    aggregator.await_output("listening")
    assert re.search(r"archive +student +invited", type_in(status).succeeds())

    nodes = [type_in(block) for block in steps[5]]
    for process in [*nodes, aggregator]:
        process.succeeds()
    assert f"aggregator={ADDRESSES['hub']}:7878" in nodes[0].output

    (results,) = steps[6]
    assert json.loads(type_in(results).succeeds())["rounds"] == 5
    model = (hub / "runs/federation/model.safetensors").read_bytes()
    assert [path.read_bytes() for path in site.glob("models/*/model.safetensors")] == [model] * 2
