"""Every overlay on a real control plane, and its pods' commands as processes to a finished run."""

import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from deploy.aggregator_image import PACKAGES, make_aggregator_image
from deploy.cluster import Cluster, Kubelet
from deploy.programs import DEPLOY, ROOT, need_programs, query
from processes import BIN, wait_until

OVERLAYS = sorted(folder.name for folder in (DEPLOY / "kubernetes/overlays").iterdir())
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SHORT_RUN = {
    "name": "settings",
    "behavior": "merge",
    "literals": ["FEDTASTE_ROUNDS=3", "FEDTASTE_LOCAL_EPOCHS=1"],
}


@pytest.fixture(scope="module")
def cluster(launch_for_module, tmp_path_factory, bare_environment):
    need_programs("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")
    return Cluster(launch_for_module, tmp_path_factory.mktemp("cluster"), bare_environment)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    need_programs("prometheus")
    return {
        "fedtaste-aggregator": make_aggregator_image(tmp_path_factory.mktemp("image")),
        "fedtaste-node": BIN,
        "prom/prometheus": Path(shutil.which("prometheus")).parent,
    }


def selected(pods, labels):
    return [pod for pod in pods.values() if labels.items() <= pod["metadata"]["labels"].items()]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_overlay_is_valid_and_its_pods_are_admitted_as_restricted(cluster, overlay):
    pods = cluster.apply(overlay, overlay)
    found = cluster.get(overlay, "configmaps,pvc,services,networkpolicies")
    names = {item["metadata"]["name"] for item in found}
    assert pods
    for name, pod in pods.items():
        (container,) = pod["spec"]["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["limits"].keys() >= {"cpu", "memory"}
        assert not pod["spec"]["enableServiceLinks"]
        assert not pod["spec"]["automountServiceAccountToken"]
        wants_gpu = name.endswith("-node") and overlay != "cpu"
        assert ("nvidia.com/gpu" in container["resources"]["requests"]) == wants_gpu
        if container["image"].startswith("fedtaste"):
            assert container["image"].endswith(f":{PROJECT['version']}")
        for volume in pod["spec"]["volumes"]:
            if claim := volume.get("persistentVolumeClaim"):
                assert claim["claimName"] in names
            if "configMap" in volume:
                assert volume["configMap"]["name"] in names
    for item in found:
        if item["kind"] == "NetworkPolicy":
            assert selected(pods, item["spec"]["podSelector"].get("matchLabels", {}))
        if item["kind"] == "Service":
            (pod,), (port,) = selected(pods, item["spec"]["selector"]), item["spec"]["ports"]
            ports = {p["name"]: p["containerPort"] for p in pod["spec"]["containers"][0]["ports"]}
            assert ports[port["targetPort"]] == port["port"]


def test_the_control_plane_does_refuse_a_misspelt_field_or_a_root_pod(cluster):
    cluster.apply("mistakes", "remote-site")
    manifests = cluster.kubectl("kustomize", cluster.folder / "mistakes")
    cluster.kubectl("apply", "-f", "-", input=manifests)  # as they are, they apply again
    for right, wrong, complaint in (
        ("backoffLimit", "backOffLimit", "unknown field"),
        ("runAsNonRoot: true", "runAsNonRoot: false", "PodSecurity"),
    ):
        flags = ["--validate=strict", "--warnings-as-errors", "--dry-run=server", "-f", "-"]
        refusal = cluster.attempt("apply", *flags, input=manifests.replace(right, wrong))
        assert refusal.returncode
        assert complaint in refusal.stderr

    cluster.kubectl("scale", "-n", "mistakes", "statefulset/site-transfer", "--replicas=1")
    wait_until(lambda: "site-transfer-0" in cluster.kubectl("get", "-n", "mistakes", "pods"))


def run_to_the_end(kubelet, pods, sites):
    """Do as the guide says. ``sites`` gives each node's role and data."""
    cluster, namespace, pod = kubelet.cluster, kubelet.namespace, pods["aggregator"]
    assert kubelet.probes(pod) == [False] * 3
    aggregator = kubelet.start(pod)
    wait_until(lambda: aggregator.poll() or all(kubelet.probes(pod)))
    nodes = {}
    for name, (role, data) in sites.items():
        flags = ["--role", role, "--address", "aggregator:7878", "--out", f"/tmp/{name}.invite"]
        kubelet.exec(pod, "fedtaste-aggregator", "invite", name, *flags).succeeds()
        source = f"--from-file=invitation={kubelet.path(pod, flags[-1])}"
        cluster.kubectl(
            "create", "-n", namespace, "secret", "generic", f"{name}-invitation", source
        )
        shutil.copytree(data, kubelet.path(pods[f"{name}-node"], "/data/site"))
        nodes[name] = kubelet.start(pods[f"{name}-node"])
    for name, node in nodes.items():
        node.succeeds()
        kubelet.report_success(pods[f"{name}-node"])
    aggregator.await_output('"event": "complete"')
    run = kubelet.path(pod, "/var/lib/fedtaste/run")
    model = (run / "model.safetensors").read_bytes()
    for name in sites:
        path = kubelet.path(pods[f"{name}-node"], "/var/lib/fedtaste/model/model.safetensors")
        assert path.read_bytes() == model
    assert (run / "report.html").exists()
    assert not (run / "secrets/local.invite").exists()
    assert not list(kubelet.root.iterdir())

    cluster.kubectl("wait", "-n", namespace, "jobs", "--all", "--for=condition=Complete")
    assert len(cluster.get(namespace, "pods")) == len(pods)
    assert aggregator.poll() is None
    return aggregator


def test_the_cpu_overlay_trains_a_retrieval_model(
    cluster, images, launch, tmp_path, bare_environment, downloaded_backbone, digit_parts
):
    pods = cluster.apply("digits", "cpu", configMapGenerator=[SHORT_RUN])
    environment = bare_environment | downloaded_backbone
    kubelet = Kubelet(cluster, "digits", launch, tmp_path, images, environment)
    sites = {
        "teacher": ("teacher", digit_parts / "teacher-00"),
        "image-student": ("student", digit_parts / "image-00"),
        "text-student": ("student", digit_parts / "text-00"),
    }
    run_to_the_end(kubelet, pods, sites)
    summary = kubelet.path(pods["aggregator"], "/var/lib/fedtaste/run/summary.json")
    assert json.loads(summary.read_text()).items() >= {"method": "fedtaste", "rounds": 3}.items()


def write_graph(folder, first):
    folder.mkdir()
    nodes = range(first, first + 80)
    rows = [f"{node},class-{node % 2},{node % 2},{node % 3},{node % 5}" for node in nodes]
    (folder / "nodes.csv").write_text("\n".join(["id,label,a,b,c", *rows]))
    edges = [f"{node},{node + step}" for node in nodes for step in (2, 6) if node + step in nodes]
    (folder / "edges.csv").write_text("\n".join(["source,target", *edges]))
    return folder


def test_a_monitored_graph_run_finishes_and_stays_finished(
    cluster, images, launch, tmp_path, bare_environment
):
    pods = cluster.apply("papers", "graph", ["cpu", "monitoring"], configMapGenerator=[SHORT_RUN])
    kubelet = Kubelet(cluster, "papers", launch, tmp_path, images, bare_environment)
    kubelet.start(pods["prometheus"])
    sites = {
        name: ("owner", write_graph(tmp_path / name, first))
        for name, first in (("owner-a", 0), ("owner-b", 100))
    }
    aggregator, pod = run_to_the_end(kubelet, pods, sites), pods["aggregator"]
    assert kubelet.probes(pods["prometheus"]) == [True]
    scored = 'fedtaste_test_score{model="final",name="accuracy"}'
    wait_until(lambda: query(kubelet.ports[9090], scored))

    # A pod that is moved to another machine comes back complete, and stays up.
    model = kubelet.path(pod, "/var/lib/fedtaste/run/model.safetensors")
    before = model.read_bytes()
    aggregator.terminate()
    aggregator.wait(pod["spec"]["terminationGracePeriodSeconds"])
    again = kubelet.start(pod)
    again.await_output('"event": "complete"')
    assert "3 of 3" in kubelet.exec(pod, "fedtaste-aggregator", "status").succeeds()
    with pytest.raises(subprocess.TimeoutExpired):
        again.wait(1)
    assert all(kubelet.probes(pod))
    assert model.read_bytes() == before


def test_the_aggregator_image_has_a_bound_for_each_package_and_imports_every_method(images):
    assert set(PACKAGES) <= {Requirement(line).name for line in PROJECT["dependencies"]}
    program = "from fedtaste.methods import METHODS, method_class; list(map(method_class, METHODS))"
    subprocess.run([images["fedtaste-aggregator"] / "python", "-c", program], check=True)
