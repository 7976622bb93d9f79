"""A guest with containerd and the kubelet, in the network namespace of a control plane.

QEMU's user network takes the range of the cluster's services, and its alias for the host's loopback
is the API server's service address. So pods reach that server with no kube-proxy.
"""

import json
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.kubernetes import SERVICE_ADDRESS, ControlPlane

from .. import debian
from ..kernel import Kernel
from ..machine import Guest
from . import images

NAME = "node-1"
#: Its ports that are forwarded have this address on the control plane's side too.
ADDRESS = "10.0.0.15"
KUBELET_PORT, AGENT_PORT = 10250, 7071
WAIT_S, LIFE_S = 300, 1200

_CONTAINERD = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/pause:1"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
}


class Node:
    def __init__(self, folder: Path, is_running: Callable[[], bool]) -> None:
        self.folder = folder
        self._is_running = is_running

    def wait_until(self, condition: Callable[[], Any], what: str) -> Any:
        """Returns the first result that is true."""
        deadline = time.monotonic() + WAIT_S
        while not (result := condition()):
            assert self._is_running(), f"the guest ended before {what}: see {self.folder}"
            assert time.monotonic() < deadline, f"no sign of {what}: see {self.folder}"
            time.sleep(2)
        return result

    def run(self, script: str) -> str:
        """Runs a shell script as the node's root, and returns its output."""
        (self.folder / "draft").write_text(script)
        (self.folder / "draft").rename(self.folder / "request")
        answers = [self.folder / "succeeded", self.folder / "failed"]
        answer = self.wait_until(lambda: next(filter(Path.exists, answers), None), f"`{script}`")
        output = answer.read_text()
        answer.unlink()
        assert answer.name == "succeeded", output
        return output

    def in_cgroup(self, container_id: str, script: str) -> str:
        return self.run(f"cd /sys/fs/cgroup/kubepods/burstable/pod*/{container_id}; {script}")


def _prepare(plane: ControlPlane, folder: Path, archives: Mapping[str, Path]) -> None:
    (folder / "images").mkdir(parents=True)
    for name, archive in archives.items():
        shutil.copy(archive, folder / f"images/{name}.tar")
    busybox = debian.unpack("bookworm", "amd64", ["busybox-static"]) / "bin/busybox"
    images.pack(folder / "images/pause.tar", busybox, "/sleep", "inf")
    config = json.loads(plane.kubeconfig.read_text())
    shutil.copy(plane.ca_file, folder / "ca.crt")
    cluster = {"server": f"https://{SERVICE_ADDRESS}", "certificate-authority": "ca.crt"}
    config["clusters"][0]["cluster"] = cluster
    (folder / "kubeconfig").write_text(json.dumps(config))
    (folder / "kubelet.json").write_text(json.dumps(_KUBELET))
    (folder / "containerd.toml").write_text(_CONTAINERD)
    shutil.copy(Path(__file__).with_name("start.sh"), folder)


def _guest(plane: ControlPlane, folder: Path) -> Guest:
    runtime = debian.unpack("bookworm", "amd64", ["containerd", "runc"])
    programs = [runtime / "usr/bin", Path(shutil.which("kubelet")).parent]
    programs += ["/usr/sbin", "/usr/bin", "/sbin", "/bin", "/guest/bin"]
    network = f"user,model=virtio-net-pci,ipv6=off,net={SERVICE_ADDRESS}/24,host={SERVICE_ADDRESS}"
    for port in (KUBELET_PORT, AGENT_PORT):
        network += f",hostfwd=tcp:{ADDRESS}:{port}-{ADDRESS}:{port}"
    return Guest(
        Kernel("6.12"),
        scratch=folder,
        memory_mib=4096,
        timeout_s=LIFE_S,
        modules=["virtio_net"],
        qemu_arguments=["-nic", network],
        qemu_prefix=plane.prefix,
        environment={"PATH": os.pathsep.join(map(str, programs))},
    )


@contextmanager
def joined_node(plane: ControlPlane, folder: Path, archives: Mapping[str, Path]) -> Iterator[Node]:
    """The node has the OCI `archives` as images of those names. `folder` gets its logs."""
    _prepare(plane, folder, archives)
    # From any other source, QEMU would give the guest packets that seem to be its own.
    route = f"ip route add local {ADDRESS} dev lo src 127.0.0.1"
    subprocess.run([*plane.prefix, *route.split()], check=True)
    with (folder / "console.log").open("wb") as console:
        arguments = (["sh", "start.sh", ADDRESS, NAME], folder, console)
        machine = threading.Thread(target=_guest(plane, folder).run, args=arguments)
        machine.start()
        try:
            node = Node(folder, machine.is_alive)
            node.wait_until(lambda: plane.kubectl("get", "nodes", "-oname").stdout, "the kubelet")
            yield node
        finally:
            (folder / "stop").touch()
            machine.join()
