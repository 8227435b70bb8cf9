"""A real Kubernetes control plane on loopback, and local processes in place of a kubelet."""

import base64
import json
import os
import re
import secrets
import subprocess
from collections import defaultdict
from pathlib import Path

import grpc
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpc_health.v1 import health_pb2, health_pb2_grpc

from deploy.programs import DEPLOY, fetch
from processes import free_port, wait_until


class Cluster:
    """etcd, the API server, and the controllers that turn workloads into pods."""

    def __init__(self, launch, folder, environment):
        self.folder, self.environment = folder, {**environment, "HOME": str(folder)}
        self.config = folder / "kubeconfig"
        clients, peers, port = (free_port() for _ in range(3))
        etcd, peer = f"http://127.0.0.1:{clients}", f"http://127.0.0.1:{peers}"
        token, key = secrets.token_hex(), folder / "accounts.key"
        (folder / "tokens.csv").write_text(f"{token},operator,1,system:masters\n")
        key.write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        server = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": str(folder / "apiserver.crt"),
        }
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        self.config.write_text(yaml.safe_dump(config))
        launch(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            env=self.environment,
        )
        api = launch(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=test",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.0.0.0/24",  # only handed out: nothing routes it
            env=self.environment,
        )
        wait_until(lambda: api.poll() or self.attempt("get", "--raw=/readyz").returncode == 0)
        assert api.poll() is None, api.output
        launch(
            "kube-controller-manager",
            f"--kubeconfig={self.config}",
            "--controllers=job,statefulset,deployment,replicaset,serviceaccount",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--secure-port=0",
            f"--flex-volume-plugin-dir={folder / 'plugins'}",
            env=self.environment,
        )

    def attempt(self, *arguments, input=""):
        command = ["kubectl", f"--kubeconfig={self.config}", *map(str, arguments)]
        return subprocess.run(
            command, input=input, env=self.environment, capture_output=True, text=True
        )

    def kubectl(self, *arguments, input=""):
        done = self.attempt(*arguments, input=input)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, namespace, kinds):
        return json.loads(self.kubectl("get", "-n", namespace, kinds, "-o=json"))["items"]

    def apply(self, namespace, overlay, components=(), **more):
        """Apply an operator's own kustomization of the overlay, and return its pods by name."""
        folder = self.folder / namespace
        folder.mkdir()
        base = Path(os.path.relpath(DEPLOY / "kubernetes", folder))
        own = {
            "namespace": namespace,
            "resources": [str(base / "overlays" / overlay)],
            "components": [str(base / "components" / name) for name in components],
        }
        (folder / "kustomization.yaml").write_text(yaml.safe_dump(own | more))
        self.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", folder)
        workloads = self.get(namespace, "jobs,statefulsets,deployments")
        wanted = sum(workload["spec"].get("replicas", 1) for workload in workloads)
        wait_until(lambda: len(self.get(namespace, "pods")) == wanted)
        pods = [
            pod | {"name": pod["metadata"]["generateName"][:-1]}
            for pod in self.get(namespace, "pods")
        ]
        return {pod["name"]: pod for pod in pods}


class Kubelet:
    """Runs a pod's own command, variables and probes. Only addresses and mount paths change."""

    def __init__(self, cluster, namespace, launch, folder, images, environment):
        """``images`` gives the folder of each image's commands."""
        self.cluster, self.namespace, self.launch = cluster, namespace, launch
        self.folder, self.images, self.environment = folder, images, environment
        self.ports = defaultdict(free_port)
        self.services = {service["metadata"]["name"] for service in cluster.get(namespace, "svc")}
        # Stands for the read-only root, and is the working directory: it must stay empty.
        self.root = folder / "root"
        self.root.mkdir()

    def on_loopback(self, text):
        hosts = "|".join(map(re.escape, ["0.0.0.0", *self.services]))
        return re.sub(rf"\b(?:{hosts}):(\d+)", lambda m: f"127.0.0.1:{self.ports[int(m[1])]}", text)

    def path(self, pod, inside):
        """Where a path in the container is here. It must be on one of the pod's volumes."""
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        for mount in _container(pod)["volumeMounts"]:
            if Path(inside).is_relative_to(mount["mountPath"]):
                claim = volumes[mount["name"]].get("persistentVolumeClaim", {}).get("claimName")
                folder = self.folder / (claim or f"{pod['name']}-{mount['name']}")
                folder.mkdir(exist_ok=True)
                return folder / Path(inside).relative_to(mount["mountPath"])
        raise AssertionError(f"{inside} is on none of the volumes of {pod['name']}")

    def start(self, pod):
        container = _container(pod)
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        for volume in pod["spec"]["volumes"]:
            folder = self.path(pod, mounts[volume["name"]])
            if "secret" in volume:
                for key, value in self._data("secret", volume["secret"]["secretName"]).items():
                    (folder / key).write_bytes(base64.b64decode(value))
            if "configMap" in volume:
                for key, value in self._data("configmap", volume["configMap"]["name"]).items():
                    (folder / key).write_text(self.on_loopback(value))
        return self.exec(pod, *container["command"], *container["args"])

    def exec(self, pod, *command):
        container, variables = _container(pod), {}
        for source in container.get("envFrom", ()):
            variables |= self._data("configmap", source["configMapRef"]["name"])
        for variable in container.get("env", ()):
            if "valueFrom" in variable:
                bound, resource = variable["valueFrom"]["resourceFieldRef"]["resource"].split(".")
                variable = {**variable, "value": container["resources"][bound][resource]}
            variables[variable["name"]] = variable["value"]

        def local(text):
            text = re.sub(r"(?:^|(?<==))/.*", lambda m: str(self.path(pod, m[0])), text)
            return self.on_loopback(text)

        environment = {**self.environment, "HOME": str(self.root)}
        environment["PATH"] = str(self.images[container["image"].partition(":")[0]])
        environment |= {name: local(value) for name, value in variables.items()}
        return self.launch(*map(local, command), env=environment, cwd=self.root)

    def probes(self, pod):
        """Whether each of the container's probes passes."""
        probes = [value for key, value in _container(pod).items() if key.endswith("Probe")]
        return [self._passes(probe) for probe in probes]

    def _passes(self, probe):
        if "httpGet" in probe:
            return bool(fetch(self.ports[probe["httpGet"]["port"]], probe["httpGet"]["path"]))
        address = f"127.0.0.1:{self.ports[probe['grpc']['port']]}"
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        request = health_pb2.HealthCheckRequest(service=probe["grpc"]["service"])
        with grpc.insecure_channel(address, options) as channel:
            try:
                reply = health_pb2_grpc.HealthStub(channel).Check(request, probe["timeoutSeconds"])
            except grpc.RpcError:
                return False
        return reply.status == reply.SERVING

    def report_success(self, pod):
        patch = json.dumps({"status": {"phase": "Succeeded"}})
        where = ["-n", self.namespace, "pod", pod["metadata"]["name"], "--subresource=status"]
        self.cluster.kubectl("patch", *where, "--type=merge", "-p", patch)

    def _data(self, kind, name):
        found = self.cluster.kubectl("get", "-n", self.namespace, kind, name, "-o=json")
        return json.loads(found)["data"]


def _container(pod):
    (container,) = pod["spec"]["containers"]
    return container
