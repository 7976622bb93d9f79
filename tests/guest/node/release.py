"""The chart, installed with Helm on a cluster of one node."""

import base64
import json
import subprocess
from collections.abc import Callable
from typing import Any

from harness.kubernetes import ControlPlane
from harness.pprof import Profile, Samples
from harness.workloads import ROOT

from .node import ADDRESS, AGENT_PORT, Node

NAME = "cbpfprof"
Pod = dict[str, Any]


def container_status(pod: Pod) -> dict[str, Any]:
    return pod["status"].get("containerStatuses", [{}])[0]


def container_id(pod: Pod) -> str:
    return container_status(pod)["containerID"].removeprefix("containerd://")


def failure(pod: Pod) -> dict[str, Any] | None:
    """How its container last ended, if it has."""
    states = (container_status(pod).get(key, {}) for key in ("state", "lastState"))
    return next((state["terminated"] for state in states if "terminated" in state), None)


class Release:
    def __init__(self, plane: ControlPlane, node: Node) -> None:
        self.plane, self.node = plane, node
        self._replaced: set[str] = set()
        plane.kubectl("create", "namespace", NAME)
        plane.kubectl("label", "namespace", NAME, "pod-security.kubernetes.io/enforce=privileged")

    def get(self, *what: str) -> Any:
        return json.loads(self.plane.kubectl("-n", NAME, "get", *what, "-o=json").stdout)

    def _retire_pods(self) -> None:
        self._replaced |= {pod["metadata"]["uid"] for pod in self.get("pods")["items"]}

    def install(self, *flags: str) -> None:
        """The node has no CNI plugin, so a pod can have only the node's network."""
        self._retire_pods()
        command = ["upgrade", "--install", "--reset-values", NAME, ROOT / "deploy/helm"]
        self.plane.helm("-n", NAME, *command, "--set=hostNetwork=true", *flags)

    def delete_pod(self) -> None:
        self._retire_pods()
        self.plane.kubectl("-n", NAME, "delete", "pods", "--all")

    def wait_for_pod(self, condition: Callable[[Pod], object], what: str) -> Pod:
        """One that is newer than the last install() or delete_pod()."""

        def find() -> Pod | None:
            pods = (
                p for p in self.get("pods")["items"] if p["metadata"]["uid"] not in self._replaced
            )
            return next(filter(condition, pods), None)

        return self.node.wait_until(find, what)

    def settled_pod(self) -> Pod:
        """It is ready, or it has failed."""
        return self.wait_for_pod(
            lambda pod: container_status(pod).get("ready") or failure(pod), "the agent's start"
        )

    def log(self, pod: Pod) -> str:
        return self.plane.kubectl("-n", NAME, "logs", pod["metadata"]["name"]).stdout

    def token(self) -> str:
        return base64.b64decode(self.get("secret", f"{NAME}-token")["data"]["token"]).decode()

    def fetch(self, path: str, token: str | None) -> tuple[int, bytes]:
        command = [*self.plane.prefix, "curl", "-qsS", "--max-time", "120"]
        command += ["-w", "%{http_code}", f"http://{ADDRESS}:{AGENT_PORT}{path}"]
        command += ["-H", f"Authorization: Bearer {token}"] if token else []
        output = subprocess.check_output(command)
        return int(output[-3:]), output[:-3]

    def samples(self, path: str) -> Samples:
        status, body = self.fetch(path, self.token())
        assert status == 200, body
        return self._decode(body)

    def query(self, pod: Pod, *flags: str) -> Samples:
        """Reads the store inside the pod."""
        command = [*self.plane.prefix, "kubectl", f"--kubeconfig={self.plane.kubeconfig}"]
        command += [f"--cache-dir={self.plane.folder}/cache", "-n", NAME, "exec"]
        command += [pod["metadata"]["name"], "--", "cbpfprof", "query"]
        command += ["--store", "/var/lib/cbpfprof", *flags, "--pprof", "-"]
        return self._decode(subprocess.check_output(command, timeout=120))

    def _decode(self, pprof: bytes) -> Samples:
        path = self.node.folder / "last.pb.gz"
        path.write_bytes(pprof)
        return Profile(path).samples
