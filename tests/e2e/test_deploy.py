"""What deploy/ describes starts the real program, with only the privileges that it lists."""

import base64
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from harness.agent import Agent
from harness.heap import long
from harness.heap_services import FOLLOWS, build_hoard, heap_samples, mib, with_sampler
from harness.kubernetes import control_plane
from harness.pprof import Profile
from harness.profiler import PROGRAM, need_privileges
from harness.workloads import ROOT

CHART = ROOT / "deploy/helm"
MANIFEST = ROOT / "deploy/kubernetes/cbpfprof.yaml"
TOKEN = "0123456789abcdef" * 4
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
EVERY_OPTION = {
    "image": {"repository": "elsewhere/profiler", "tag": "7", "pullSecrets": ["pull"]},
    "extraCapabilities": ["SYS_ADMIN"],
    "seccompProfile": {"type": "Unconfined"},
    "push": {"pyroscope": "http://localhost:4040", "otlp": "http://localhost:4040"}
    | {"caConfigMap": "authority"},
    "labels": {"cluster": "east: 1"},
    "collect": ["cpu", "heap"],
    "extraArgs": ["--freq=49"],
    "envSecret": "headers",
    "pods": {"source": "api"},
    "hostNetwork": True,
    "priorityClassName": "system-node-critical",
    "podAnnotations": {"team": "performance"},
}
BARE = {"store": {"enabled": False}, "pods": {"source": "none"}, "http": {"requireToken": False}}
BARE |= {"collect": ["heap"]}

RECEIVER = """
import http.server
class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        print(self.headers["Authorization"], flush=True)
server = http.server.HTTPServer(("127.0.0.1", 4040), Receiver)
print("ready", flush=True)
server.serve_forever()
"""
GET = """
import http.client, sys
connection = http.client.HTTPConnection("127.0.0.1", sys.argv[1])
connection.request("GET", sys.argv[2], headers=dict(zip(sys.argv[3::2], sys.argv[4::2])))
print(connection.getresponse().status)
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def make(*arguments):
    """Packs the program under test as it is, without building it again."""
    build = [f"BUILD={PROGRAM.parent}", f"--old-file={PROGRAM}", "--old-file=packages"]
    run("make", "-C", ROOT, *build, *arguments, env={"PATH": os.environ["PATH"]})


class Sandbox:
    """A root folder in mount and network namespaces of its own, which `mounts` sets up."""

    def __init__(self, spawn, root, mounts):
        need("capsh", "ip")
        self.root = root
        script = f"""{mounts}
            mount -t proc proc "$0/proc"
            mount --rbind /dev "$0/dev"
            mount -t sysfs -o ro sysfs "$0/sys"
            ip link set lo up
            echo ready; read -r _"""
        holder = spawn("unshare", "--mount", "--net", "sh", "-ec", script, root).at_gate()
        self.files = Path(f"/proc/{holder.pid}/root{root}")
        self.beside = ["nsenter", f"--target={holder.pid}", "--mount", "--net"]
        self.inside = [*self.beside, "chroot", root]
        self.receiver = spawn(*self.beside, sys.executable, "-c", RECEIVER).at_gate()

    def with_only(self, capabilities, program, variables):
        """The start of a command that runs `program` in the root."""
        known = run("capsh", "--decode=0x1ffffffffff").strip().split("=")[1].split(",")
        kept = {"cap_" + name.lower().removeprefix("cap_") for name in capabilities}
        assert kept <= set(known)
        command = [*self.beside, "env", "-i", *(f"{k}={v}" for k, v in variables.items())]
        command += [shutil.which("capsh"), f"--chroot={self.root}", "--inh=", "--no-new-privs"]
        return [*command, "--drop=" + ",".join(set(known) - kept), f"--shell={program}", "--"]

    def status_of(self, port, path, *header):
        return int(run(*self.beside, sys.executable, "-c", GET, port, path, *header))

    def query(self, folder, flags=""):
        command = f"/usr/bin/cbpfprof query --store /var/lib/cbpfprof --from -15m --pprof - {flags}"
        with (folder / "stored.pb.gz").open("wb") as file:
            subprocess.run([*self.inside, *command.split()], stdout=file, check=True)
        return Profile(folder / "stored.pb.gz").samples


def start_agent(folder, command, flags):
    """`command` takes the place of the program in the checkout."""
    script = f'shift; exec {shlex.join(map(str, command))} "$@"'
    return Agent(folder, *flags, prefix=["sh", "-c", script, "sh"])


@pytest.fixture
def stranger(workload, spawn, tmp_path):
    """Another user's process, whose program is private and deleted. It spins when released."""
    need_privileges()
    folder = tmp_path / "stranger"
    folder.mkdir()
    program = Path(shutil.copy(workload("spin"), folder))
    os.chown(program, 65534, 65534)
    program.chmod(0o500)
    process = spawn(*AS_NOBODY, "./spin", 400, cwd=folder).at_gate()
    program.unlink()
    return process


def has_named(samples, stranger):
    return samples.where(pid=stranger.pid).under("hot", "main", "_start").total > 100


@pytest.fixture
def check_heaps(workload, spawn, tmp_path):
    """Starts another user's services beside a running agent, and stops the agent."""
    folder = tmp_path / "services"
    folder.mkdir()
    for program in (workload("grows"), build_hoard(tmp_path)):
        shutil.copy(program, folder)
    commands = [[*with_sampler(folder), "./grows"], ["./hoard", "grow", "/dev/null"]]
    commands[0][1] = "LD_PRELOAD=./libcbpfprof-heap.so"  # that user cannot reach it by its path

    def check(sandbox, agent, *header):
        services = [spawn(*AS_NOBODY, *command, cwd=folder).at_gate() for command in commands]
        agent.wait_for_log(FOLLOWS)
        assert sandbox.status_of(7071, "/debug/pprof/heap", *header) == 200
        for service in services:
            service.release()
            service.at_gate()
        agent.stop()
        sandbox.query(tmp_path, "--sample-type inuse_space")
        samples = heap_samples(tmp_path / "stored.pb.gz")
        assert (mib(samples, "hold"), mib(samples, "main.grow")) == (16, 8), agent.log
        assert "--oom-dir" not in agent.log

    return check


# The image and Kubernetes


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    need_privileges()
    need("umoci", "dpkg-query")
    folder = tmp_path_factory.mktemp("image")
    make("image", f"IMAGE={folder}/image.tar")
    run("tar", "-xf", folder / "image.tar", "--one-top-level=layout", cwd=folder)
    tag = run("umoci", "list", "--layout", folder / "layout").strip()
    run("umoci", "unpack", "--image", f"{folder}/layout:{tag}", folder / "bundle")
    return folder / "bundle"


def container_of(documents):
    (daemon_set,) = [d for d in documents if d and d["kind"] == "DaemonSet"]
    (container,) = daemon_set["spec"]["template"]["spec"]["containers"]
    return container


def render(values):
    need("helm")
    command = ["helm", "template", "cbpfprof", CHART, "--kube-version=1.30.0", "--values=-"]
    return list(yaml.safe_load_all(run(*command, input=json.dumps(values))))


def start_pod(image, spawn, folder, container, variables):
    """Does a runtime's part: a read-only root, the volumes, the capabilities."""
    root = folder / "root"
    run("cp", "-a", image / "rootfs", root)
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    authority = (root / "etc/ssl/certs/ca-certificates.crt").read_text()
    contents = {"token": {"token": TOKEN + "\n"}, "ca": {"ca.crt": authority}}
    mounts = 'mount --bind -o ro "$0" "$0"\n'
    for mount in container["volumeMounts"]:
        volume = folder / mount["name"]
        (volume / "..data").mkdir(parents=True)
        for name, text in contents.get(mount["name"], {}).items():
            (volume / "..data" / name).write_text(text)
            (volume / name).symlink_to(f"..data/{name}")
        target = root / mount["mountPath"][1:]
        target.mkdir(parents=True, exist_ok=True)
        mounts += f"mount --bind -o {'ro' if mount.get('readOnly') else 'rw'} {volume} {target}\n"
    sandbox = Sandbox(spawn, root, mounts)
    entrypoint, _ = json.loads((image / "config.json").read_text())["process"]["args"]
    capabilities = container["securityContext"]["capabilities"]["add"]
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        capabilities = [*capabilities, "SYS_ADMIN"]
    variables = {each["name"]: each.get("value", "node-1") for each in container["env"]} | variables
    command = sandbox.with_only(capabilities, entrypoint, variables)
    assert container["args"][0] == "agent"
    return sandbox, start_agent(folder, command, container["args"][1:])


def check_probes(sandbox, container):
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        request = container[probe]["httpGet"]
        assert sandbox.status_of(ports[request["port"]], request["path"], "Host", "pod:7071") == 200


def test_the_manifests_pod_profiles_other_users_from_the_image(image, stranger, spawn, tmp_path):
    container = container_of(yaml.safe_load_all(MANIFEST.read_text()))
    variables = {"CBPFPROF_FREQ": 997, "CBPFPROF_PUSH_PYROSCOPE": "http://localhost:4040"}
    variables |= {"CBPFPROF_HEADER": "Authorization: Bearer secret"}

    sandbox, agent = start_pod(image, spawn, tmp_path, container, variables)
    with agent:
        stranger.finish()
        check_probes(sandbox, container)
        assert sandbox.status_of(7071, "/debug/pprof/profile?seconds=1") == 401
        assert sandbox.status_of(7071, "/metrics", "Authorization", f"Bearer {TOKEN}") == 200
        agent.stop()

    samples = sandbox.query(tmp_path)
    assert has_named(samples, stranger), (samples, agent.log)
    assert samples.under("do_syscall_64").total + samples.under("invoke_syscall").total > 0
    assert samples.label_values("node") == {"node-1"}
    assert sandbox.receiver.read_line() == "Bearer secret"
    assert {file.stat().st_mode & 0o007 for file in (tmp_path / "store").glob("*.seg")} == {0}


@long
def test_the_manifests_pod_reads_other_users_heaps(image, check_heaps, spawn, tmp_path):
    container = container_of(yaml.safe_load_all(MANIFEST.read_text()))
    sandbox, agent = start_pod(image, spawn, tmp_path, container, {"CBPFPROF_COLLECT": "cpu,heap"})
    with agent:
        check_heaps(sandbox, agent, "Authorization", f"Bearer {TOKEN}")


def test_the_image_holds_every_library_that_the_agent_loads_later(image):
    root = image / "rootfs"
    sonames = set(re.findall(rb"\0(lib[\w.-]+\.so\.\d+)(?=\0)", PROGRAM.read_bytes()))
    (loader,) = root.glob("lib*/ld-linux*")

    assert {b"libcurl.so.4", b"libdebuginfod.so.1"} <= sonames
    for soname in (name for name in sonames if b"capstone" not in name):  # only annotate uses it
        (library,) = root.rglob(soname.decode())
        run("chroot", root, loader.relative_to(root), "--list", "/" / library.relative_to(root))
    assert (root / "usr/share/doc/libc6/copyright").exists()


def test_the_image_reads_utf16(image):
    command = ["chroot", image / "rootfs", "/usr/bin/cbpfprof", "convert", "-", "--folded", "-"]
    text = "main;\U0001f525 1\n"
    result = subprocess.run(command, input=text.encode("utf-16"), capture_output=True, check=False)
    assert result.stdout.decode() == text, result.stderr


def test_the_chart_and_the_manifest_name_this_version():
    version = run(PROGRAM, "--version").split()[1]

    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    assert container_of(yaml.safe_load_all(MANIFEST.read_text()))["image"] == f"cbpfprof:{version}"


def test_the_kubernetes_manifest_is_what_the_chart_gives():
    need("helm")

    assert run(ROOT / "scripts/manifest") == MANIFEST.read_text(), "run `make manifest`"


@pytest.mark.parametrize("values", [EVERY_OPTION, BARE], ids=["every option", "bare"])
def test_the_kubernetes_charts_arguments_start_the_agent(values, image, spawn, tmp_path):
    container = container_of(render(values))
    service = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": 4040}

    sandbox, agent = start_pod(image, spawn, tmp_path, container, service)
    with agent:
        check_probes(sandbox, container)
        agent.stop()
    assert "heap" in agent.log and "--oom-dir" not in agent.log


def test_kubernetes_admits_the_manifest_and_the_chart(tmp_path):
    need("helm")
    with control_plane(tmp_path) as plane:

        def upgrade(values):
            command = ["upgrade", "--install", "--reset-values", "east", CHART, "--values=-"]
            plane.helm("-n", "cbpfprof", *command, input=json.dumps(values))

        def get(*what):
            return json.loads(plane.kubectl("-n", "cbpfprof", "get", *what, "-o=json").stdout)

        def admits_pod_of(name):
            spec = get("daemonset", name)["spec"]["template"]["spec"]
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "agent"}, "spec": spec}
            command = ["-n", "cbpfprof", "create", "--dry-run=server", "-f-"]
            return plane.kubectl(*command, input=json.dumps(pod)).returncode == 0

        def may(verb, resource):
            account = "--as=system:serviceaccount:cbpfprof:east-cbpfprof"
            answer = plane.kubectl("auth", "can-i", "-A", verb, resource, account, check=False)
            return {"yes": True, "no": False}[answer.stdout.strip()]

        plane.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", MANIFEST)
        assert admits_pod_of("cbpfprof")

        upgrade({})
        token = get("secret", "east-cbpfprof-token")["data"]["token"]
        assert len(base64.b64decode(token)) >= 32
        assert not may("list", "pods")

        upgrade(EVERY_OPTION)
        assert admits_pod_of("east-cbpfprof")
        assert get("secret", "east-cbpfprof-token")["data"]["token"] == token
        assert may("list", "pods") and may("watch", "pods")
        assert not may("delete", "pods") and not may("list", "secrets")

        upgrade(BARE)
        assert admits_pod_of("east-cbpfprof")


# The package and its service

UNIT = "lib/systemd/system/cbpfprof.service"
CONFIG = "etc/cbpfprof/agent.yaml"
ENABLED = "etc/systemd/system/multi-user.target.wants/cbpfprof.service"


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    need_privileges()
    need("dpkg-shlibdeps")
    path = tmp_path_factory.mktemp("deb") / "cbpfprof.deb"
    make("deb", f"DEB={path}")
    return path


@pytest.fixture
def host(package, spawn, tmp_path):
    """An overlay of this machine, without the checkout, where the package is installed."""
    root = tmp_path / "host"
    root.mkdir()
    mounts = """mount -t tmpfs none "$0"; cd "$0"; mkdir upper work
        mount -t overlay -o "lowerdir=/,upperdir=$0/upper,workdir=$0/work" none "$0"
        """
    for folder in ("/run", "/tmp", ROOT):
        mounts += f"[ ! -d \"$0\"'{folder}' ] || mount -t tmpfs none \"$0\"'{folder}'\n"
    sandbox = Sandbox(spawn, root, mounts)
    shutil.copy(package, sandbox.files / "tmp")
    run(*sandbox.inside, "dpkg", "--no-triggers", "--install", "/tmp/cbpfprof.deb")
    return sandbox


def unit_setting(host, key):
    values = re.findall(rf"^{key}=(.*)", (host.files / UNIT).read_text(), re.MULTILINE)
    return " ".join(values).split()


def expand_system_calls(names):
    groups = {}
    for block in run("systemd-analyze", "syscall-filter").split("\n\n"):
        head, *members = [w for w in map(str.strip, block.splitlines()) if w[:1] != "#"] or [""]
        groups[head] = members

    def expand(name):
        return set().union(*map(expand, groups[name])) if name in groups else {name}

    return set().union(*map(expand, names))


def test_the_package_keeps_the_administrators_choices_until_it_is_purged(host):
    assert (host.files / ENABLED).is_symlink()
    assert "libbpf" in run(*host.inside, "dpkg-query", "-Wf", "${Depends}", "cbpfprof")
    (host.files / CONFIG).write_text("freq: 7\n")
    (host.files / ENABLED).unlink()
    history = host.files / "var/lib/cbpfprof"
    history.mkdir(exist_ok=True)

    run(*host.inside, "dpkg", "--no-triggers", "--install", "/tmp/cbpfprof.deb")
    assert not (host.files / ENABLED).is_symlink()
    run(*host.inside, "dpkg", "--no-triggers", "--remove", "cbpfprof")
    assert not (host.files / "usr/bin/cbpfprof").exists()
    assert (host.files / CONFIG).read_text() == "freq: 7\n" and history.exists()

    run(*host.inside, "dpkg", "--no-triggers", "--purge", "cbpfprof")
    assert not (host.files / CONFIG).exists() and not history.exists()


def test_systemd_accepts_the_unit_and_rates_it_as_hardened(host):
    need("systemd-analyze")
    analyze = [*host.inside, "systemd-analyze"]

    verified = subprocess.run([*analyze, "verify", f"/{UNIT}"], capture_output=True, text=True)
    assert verified.returncode == 0 and "cbpfprof" not in verified.stderr, verified.stderr
    run(*analyze, "security", "--offline=true", "--threshold=50", f"/{UNIT}")


def test_the_units_command_needs_no_more_than_the_unit_allows(host, stranger, tmp_path):
    need("systemd-analyze", "strace")
    config = host.files / CONFIG
    config.write_text(re.sub(r"(?m)^#(?=[a-z]|  -)", "", config.read_text()))  # every example
    program, _, *flags = unit_setting(host, "ExecStart")
    variables = {"CBPFPROF_FREQ": 997, "CBPFPROF_PUSH_OTLP": "http://localhost:4040"}
    capabilities = unit_setting(host, "CapabilityBoundingSet")
    command = host.with_only(capabilities, program, variables)
    trace = tmp_path / "trace"

    with start_agent(tmp_path, ["strace", "-Dfqq", "-o", trace, *command], flags) as agent:
        stranger.finish()
        assert host.status_of(7071, "/metrics") == 200
        assert "reloaded" in agent.reload()
        agent.stop()

    assert has_named(host.query(tmp_path), stranger), agent.log
    calls = trace.read_text(errors="replace").split(f'execve("{program}"', 1)[1]
    used = set(re.findall(r"(?m)^\d+ +(\w+)\(", calls))
    assert {"bpf", "seccomp", "setresuid", "connect"} <= used
    assert used - expand_system_calls(unit_setting(host, "SystemCallFilter")) == set()
    assert set(re.findall(r"socket(?:pair)?\((AF_\w+)", calls)) <= set(
        unit_setting(host, "RestrictAddressFamilies")
    )


def test_install_and_uninstall_leave_an_edited_config_alone(tmp_path):
    places = [f"DESTDIR={tmp_path}", "PREFIX=/opt/tools"]
    config = tmp_path / "opt/tools" / CONFIG
    make("install", *places)
    unit = (tmp_path / "opt/tools" / UNIT).read_text()
    assert f"ExecStart=/opt/tools/bin/cbpfprof agent --config /opt/tools/{CONFIG}\n" in unit
    config.write_text("freq: 7\n")

    make("install", *places)
    make("uninstall", *places)

    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [config]
    assert config.read_text() == "freq: 7\n"
