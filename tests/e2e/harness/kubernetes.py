"""A real etcd and kube-apiserver, on the loopback of a network namespace of their own."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytest

from .processes import TIMEOUT_S, Child

PROGRAMS = ("etcd", "kube-apiserver", "kubectl", "openssl", "ip", "nsenter")
ETCD_URL = "http://127.0.0.1:2379"
#: Where pods look for the API server: the first address of the services' range.
SERVICE_ADDRESS = "10.0.0.1"


class ControlPlane:
    """Only a command that starts with `prefix` can reach `url`."""

    url = "https://127.0.0.1:443"

    def __init__(self, folder: Path, prefix: list[str], has_controllers: bool) -> None:
        self.folder = folder
        self.prefix = prefix
        self.has_controllers = has_controllers
        self.kubeconfig = folder / "kubeconfig"
        self.ca_file = folder / "server.crt"
        self._key = folder / "server.key"
        self._admin_token = os.urandom(16).hex()
        self._server: Child | None = None
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
        command += ["-addext", f"subjectAltName=IP:127.0.0.1,IP:{SERVICE_ADDRESS}"]
        command += ["-keyout", str(self._key), "-out", str(self.ca_file)]
        subprocess.run(command, check=True, capture_output=True)
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self._admin_token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))

    def spawn(self, program: str, *arguments: object) -> Child:
        with (self.folder / f"{program}.log").open("ab") as log:
            return Child(*self.prefix, program, *arguments, stdout=log, stderr=log)

    def kubectl(self, *arguments: object, check: bool = True, **options: Any) -> Any:
        command = [*self.prefix, "kubectl", "--kubeconfig", self.kubeconfig]
        command += ["--cache-dir", self.folder / "cache", *arguments]
        result = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, timeout=TIMEOUT_S, **options
        )
        assert not check or result.returncode == 0, result.stderr
        return result

    def helm(self, *arguments: object, **options: Any) -> None:
        command = [*self.prefix, "env", f"HOME={self.folder}", "helm"]
        command += ["--kubeconfig", self.kubeconfig, *arguments]
        result = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, timeout=TIMEOUT_S, **options
        )
        assert result.returncode == 0, result.stderr

    def start_server(self, tokens: dict[str, str] | None = None) -> None:
        """`tokens` gives users, by name, who have no rights until a role is bound to them."""
        lines = [f"{self._admin_token},admin,admin,system:masters\n"]
        lines += [f"{token},{user},{user}\n" for user, token in (tokens or {}).items()]
        (self.folder / "tokens.csv").write_text("".join(lines))
        self._server = self.spawn(
            "kube-apiserver",
            f"--etcd-servers={ETCD_URL}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--secure-port=443",
            "--kubelet-preferred-address-types=InternalIP",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--tls-cert-file={self.ca_file}",
            f"--tls-private-key-file={self._key}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={self._key}",
            f"--service-account-signing-key-file={self._key}",
            # It takes a controller to give a namespace its default account.
            *(() if self.has_controllers else ["--disable-admission-plugins=ServiceAccount"]),
        )
        deadline = time.monotonic() + TIMEOUT_S
        while self.kubectl("get", "--raw", "/readyz", check=False).returncode:
            log = (self.folder / "kube-apiserver.log").read_text()[-2000:]
            assert self._server.poll() is None and time.monotonic() < deadline, log
            time.sleep(0.5)

    def start_controllers(self) -> list[Child]:
        """What it takes to make a DaemonSet's pods and to place them."""
        alone = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        manager = self.spawn(
            "kube-controller-manager",
            *alone,
            "--controllers=daemonset,serviceaccount,root-ca-cert-publisher",
            f"--root-ca-file={self.ca_file}",
        )
        return [manager, self.spawn("kube-scheduler", *alone)]

    def stop_server(self) -> None:
        """etcd keeps running, and keeps the objects."""
        if self._server:
            self._server.stop()
            self._server = None


@contextmanager
def control_plane(
    folder: Path, tokens: dict[str, str] | None = None, *, has_controllers: bool = False
) -> Iterator[ControlPlane]:
    """Skips the test where it cannot run."""
    for program in PROGRAMS:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        holder = Child("unshare", "--net", "sh", "-c", "ip link set lo up && echo ready && read _")
        stack.callback(holder.stop)
        if holder.read_line() != "ready":
            pytest.skip("cannot make a network namespace")
        prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        plane = ControlPlane(folder, [*prefix, "env", "NO_PROXY=*", "no_proxy=*"], has_controllers)
        etcd = plane.spawn(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={ETCD_URL}",
            f"--advertise-client-urls={ETCD_URL}",
            "--listen-peer-urls=http://127.0.0.1:2380",
            "--unsafe-no-fsync",
        )
        stack.callback(etcd.stop)
        stack.callback(plane.stop_server)
        plane.start_server(tokens)
        for controller in plane.start_controllers() if has_controllers else ():
            stack.callback(controller.stop)
        yield plane
