"""What other local users get from a server, from output files, and through a command."""

import os
import pwd
import re
import shutil
import signal
import socket
import stat
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness.agent import Agent
from harness.processes import wait_until
from harness.viewer import serving
from harness.workloads import SOURCES

pytestmark = pytest.mark.usefixtures("privileged")

STRANGER, CALLER, GROUP = 54321, 54322, 54323
LISTED = pwd.getpwnam("daemon")
PRIVATE = ["/", "/debug/pprof/profile?seconds=0.1", "/api/v1/profile", "/viewer/sources"]
PRIVATE += ["/viewer/profile?seconds=0.1", "/viewer/chart?from=0&to=9000000000000"]
CLIENT = """
import http.client, sys
for path in sys.argv[2:]:
    client = http.client.HTTPConnection(sys.argv[1])
    client.request("GET", path)
    reply = client.getresponse()
    body = reply.read()
    print(reply.status, body.decode().strip() if reply.status == 403 else "")
"""


def as_user(uid, gid=65534, groups=()):
    more = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    return ["setpriv", f"--reuid={uid}", f"--regid={gid}", more]


def under_sudo(uid=CALLER, gid=GROUP):
    return ["env", f"SUDO_UID={uid}", f"SUDO_GID={gid}", "SUDO_USER=caller"]


def replies(address, paths, user):
    command = [*user, sys.executable, "-S", "-c", CLIENT, address, *paths]
    return subprocess.check_output(command, text=True, cwd="/").splitlines()


def statuses(address, paths, user):
    return {int(line.split()[0]) for line in replies(address, paths, user)}


def agent_with_history(folder, *flags, listen="127.0.0.1:0", **options):
    flags = ["--listen", listen, "--store", "store", "--interval", "100ms", *flags]
    agent = Agent(folder, *flags, **options)
    wait_until(lambda: agent.metrics()["store_intervals_written_total"])
    return agent


@pytest.fixture
def open_folder():
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o1777)
        yield Path(name)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.9", "[::1]", "[::ffff:127.0.0.1]"])
def test_without_a_token_a_stranger_gets_only_metrics_and_probes(tmp_path, host):
    if "[" in host:
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("loopback has no IPv6 address")
    with agent_with_history(tmp_path, listen=f"{host}:0", prefix=under_sudo()) as agent:
        for reply in replies(agent.address, PRIVATE, as_user(STRANGER)):
            assert re.match(f"403 UID {STRANGER} .*root.*sudo.*group.*token-file.*no-token", reply)
        assert agent.metrics()["http_denied_requests_total"] == len(PRIVATE)
        for_all = ["/metrics", "/healthz", "/readyz"]
        assert statuses(agent.address, for_all, as_user(STRANGER)) == {200}
        for uid in (0, CALLER):
            assert statuses(agent.address, PRIVATE, as_user(uid)) == {200}


def test_a_client_that_has_closed_its_socket_is_not_taken_for_root(tmp_path):
    script = (
        "import socket, sys; host, port = sys.argv[1].split(':');"
        "client = socket.create_connection((host, int(port)));"
        "client.sendall(b'GET /debug/pprof/profile HTTP/1.0\\r\\n\\r\\n'); client.close()"
    )
    with Agent(tmp_path, "--listen", "127.0.0.1:0") as agent:
        agent.process.send_signal(signal.SIGSTOP)
        command = [*as_user(STRANGER), sys.executable, "-S", "-c", script, agent.address]
        subprocess.run(command, check=True, cwd="/")
        agent.process.send_signal(signal.SIGCONT)
        wait_until(lambda: agent.metrics()["http_denied_requests_total"] == 1)


def test_the_group_that_may_read_the_store_is_served(open_folder):
    store = open_folder / "store"
    member, listed = as_user(STRANGER, groups=[GROUP]), as_user(LISTED.pw_uid)
    with agent_with_history(open_folder) as agent:

        def served(gid, mode, user):
            os.chown(store, 0, gid)
            store.chmod(mode)
            (status,) = statuses(agent.address, PRIVATE[2:4], user)
            return {200: True, 403: False}[status]

        assert served(GROUP, 0o2750, member)
        assert served(GROUP, 0o2750, as_user(STRANGER, gid=GROUP))
        assert served(LISTED.pw_gid, 0o2750, listed)
        assert not served(GROUP, 0o2750, as_user(STRANGER))
        assert not served(GROUP, 0o2750, listed)
        assert not served(GROUP, 0o2700, member)
        assert not served(GROUP, 0o755, member)  # the segments are root's group's
        assert not served(65534, 0o2750, as_user(STRANGER, gid=GROUP))
        subprocess.run(["chgrp", "-R", str(GROUP), store], check=True)
        assert served(GROUP, 0o750, member)
        open_folder.chmod(0o700)
        assert not served(GROUP, 0o2750, member)
        open_folder.chmod(0o711)
        assert served(GROUP, 0o2750, member)
        # The owner, one more user, the group with no rights, the mask, and others.
        entries = [(1, 7, -1), (2, 5, CALLER), (4, 0, -1), (16, 5, -1), (32, 0, -1)]
        acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
        os.setxattr(store, "system.posix_acl_access", acl)
        assert not served(GROUP, 0o2750, member)


@pytest.fixture
def shared_view(open_folder):
    """Arguments that view a store of GROUP's, with a public and a private source file."""
    with agent_with_history(open_folder):
        pass
    subprocess.run(["chgrp", "-R", str(GROUP), open_folder / "store"], check=True)
    (open_folder / "store").chmod(0o2750)
    for name, mode in ("public.c", 0o644), ("private.c", 0o600):
        (open_folder / name).write_text("text")
        (open_folder / name).chmod(mode)
    return ["view", "--store", open_folder / "store", "--source-dir", open_folder]


def test_the_group_gets_no_source_file_that_is_private(cbpfprof, shared_view, spawn):
    address = spawn(cbpfprof.program, *shared_view).read_line().split("/")[2]
    paths = [f"/viewer/source?path={name}.c" for name in ("public", "private")]
    assert replies(address, paths, as_user(STRANGER, groups=[GROUP])) == ["200 ", "404 "]
    assert statuses(address, paths, as_user(0)) == {200}


def test_a_user_namespace_takes_no_stranger_for_a_member(cbpfprof, shared_view, spawn):
    address = spawn("unshare", "-Ur", cbpfprof.program, *shared_view).read_line().split("/")[2]
    assert statuses(address, ["/viewer/sources"], as_user(STRANGER)) == {403}
    assert statuses(address, ["/viewer/sources"], as_user(0)) == {200}


def test_a_client_that_is_bound_to_the_loopback_device_is_known(tmp_path):
    with agent_with_history(tmp_path) as agent, socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        client.connect(("127.0.0.1", int(agent.address.split(":")[1])))
        client.sendall(f"GET /viewer/sources HTTP/1.0\r\nHost: {agent.address}\r\n\r\n".encode())
        assert client.recv(12).endswith(b" 200")


def test_no_token_serves_anyone_until_a_reload_takes_it_back(tmp_path):
    config = tmp_path / "agent.yaml"
    config.write_text("no-token: true\n")
    with agent_with_history(tmp_path, "--config", config) as agent:
        assert statuses(agent.address, PRIVATE, as_user(STRANGER)) == {200}
        config.write_text("")
        assert "reloaded" in agent.reload()
        assert statuses(agent.address, PRIVATE, as_user(STRANGER)) == {403}


def test_view_gives_profiles_and_source_to_its_own_user_alone(cbpfprof, open_folder, workload):
    run = cbpfprof.record("--", workload("spin", "-g"), 100)
    source = SOURCES / "spin.c"
    for path in (run.path, source, cbpfprof.program):
        os.chown(shutil.copy(path, open_folder), CALLER, GROUP)
    paths = ["/viewer/profile", f"/viewer/source?path={source}"]
    view = [open_folder / "cbpfprof", "view", run.path.name, "--source-dir", "."]
    with subprocess.Popen(
        [*as_user(CALLER), *view], cwd=open_folder, stdout=subprocess.PIPE, text=True
    ) as server:
        address = server.stdout.readline().split("/")[2]
        try:
            found = {uid: statuses(address, paths, as_user(uid)) for uid in (0, CALLER, STRANGER)}
        finally:
            server.terminate()
    assert found == {0: {200}, CALLER: {200}, STRANGER: {403}}
    with serving(run.path, "--no-token") as url:
        assert statuses(url.split("/")[2], paths[:1], as_user(STRANGER)) == {200}


def stopped_query_of(agent):
    """Stops the agent's query process, and gives its folder in /proc once it is confined."""
    for child in Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split():
        folder = Path("/proc", child)
        try:
            status = (folder / "status").read_text()
            if "cbpfprof-query" in status and "Seccomp:\t2" in status:
                os.kill(int(child), signal.SIGSTOP)
                wait_until(lambda f=folder: re.search(r"State:\t[TZ]", (f / "status").read_text()))
                return folder if (folder / "maps").read_text() else None
        except (FileNotFoundError, ProcessLookupError):
            pass
    return None


def test_a_query_runs_with_no_privilege_and_no_bpf_map(tmp_path, spawn):
    again = "import sys, urllib.request as u\nwhile True: u.build_opener(u.ProxyHandler({}))"
    with agent_with_history(tmp_path) as agent:
        assert "bpf-map" in Path(f"/proc/{agent.pid}/maps").read_text()
        slow = "focus=(a|b|c|d){20}(.|..){100}x"
        spawn(sys.executable, "-c", again + ".open(sys.argv[1])", f"{agent.url}{PRIVATE[2]}?{slow}")
        query = wait_until(lambda: stopped_query_of(agent))
        status = dict(line.split(":", 1) for line in (query / "status").read_text().splitlines())
        assert {*status["Uid"].split(), *status["Gid"].split()} == {"65534"}
        assert [int(status[f"Cap{kind}"], 16) for kind in ("Prm", "Eff", "Inh", "Amb")] == [0] * 4
        assert (status["NoNewPrivs"].strip(), status["Groups"].strip()) == ("1", "")
        assert "anon_inode" not in (query / "maps").read_text()
        files = {os.readlink(link) for link in (query / "fd").iterdir() if link.name != "2"}
        assert all(name.endswith(".seg") or "memfd:reply" in name for name in files), files
        agent.process.kill()
        wait_until(lambda: not query.exists())


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_new_outputs_are_private_and_so_is_what_is_made_of_them(cbpfprof, tmp_path):
    def made(*arguments):
        result = cbpfprof.run(*arguments, "-o", "made.pb.gz", umask=0o022)
        assert result.returncode == 0, result.stderr
        mode = mode_of(tmp_path / "made.pb.gz")
        (tmp_path / "made.pb.gz").unlink()
        return mode

    run = cbpfprof.record("--svg", "a.svg", "--", "sh", "-c", "umask; timeout 0.1 yes >/dev/null;:")
    assert {mode_of(path) for path in (*run.folder.iterdir(), tmp_path / "a.svg")} == {0o600}
    assert run.stdout == subprocess.check_output(["sh", "-c", "umask"], text=True)
    with agent_with_history(tmp_path):
        assert made("query", "--store", "store") == 0o600
    readers = [("convert", run.path), ("symbolize", run.path), ("diff", run.path, run.path)]
    assert [made(*reader) for reader in readers] == [0o600] * 3
    run.path.chmod(0o644)
    assert [made(*reader) for reader in readers] == [0o644] * 3


WHO = ["--", "sh", "-c", 'echo "$(id -u) $(id -G) $HOME $USER ${SUDO_UID-}" >"$0"']


@pytest.mark.parametrize("command", [["record"], ["top", "--plain"], ["stat"]], ids=lambda c: c[0])
def test_a_command_runs_as_the_caller_of_sudo_or_as_the_user(cbpfprof, open_folder, command):
    def who(*flags, prefix=()):
        said = Path(tempfile.mktemp(dir=open_folder))
        result = cbpfprof.run(*command, *flags, *WHO, said, prefix=prefix)
        assert result.returncode == 0, result.stderr
        return said.read_text().split()

    groups = os.getgrouplist(LISTED.pw_name, LISTED.pw_gid)
    listed = [*map(str, [LISTED.pw_uid, *groups]), LISTED.pw_dir, LISTED.pw_name]
    sudo = under_sudo(LISTED.pw_uid, LISTED.pw_gid)
    assert who(prefix=sudo) == who("--user", "daemon") == who("--user", LISTED.pw_uid) == listed
    assert who(prefix=under_sudo()) == [str(CALLER), str(GROUP), "/", str(CALLER)]
    assert who("--user", STRANGER, prefix=sudo) == [str(STRANGER), "65534", "/", str(STRANGER)]
    assert who("--user", "root", prefix=sudo)[0] == "0"


def test_the_caller_may_reopen_the_terminal_that_sudo_made(cbpfprof):
    ours, theirs = os.openpty()
    os.fchmod(theirs, 0o600)
    command = [*under_sudo(), *cbpfprof.command("-q", "--", "sh", "-c", "echo built >/dev/stderr")]
    assert subprocess.run(command, stderr=theirs, cwd=cbpfprof.folder).returncode == 0
    assert b"built" in os.read(ours, 4096)
    assert os.fstat(theirs).st_uid == 0
    os.close(ours)
    os.close(theirs)


def test_a_caller_keeps_every_group_and_is_still_sampled(cbpfprof, open_folder, workload):
    groups = open_folder / "group"
    groups.write_text("".join(f"g{gid}:x:{gid}:daemon\n" for gid in range(50000, 50040)))
    script = f'mount --bind {groups} /etc/group && exec "$@"'
    prefix = ["unshare", "-m", "sh", "-c", script, "sh", *under_sudo(LISTED.pw_uid, GROUP)]
    spin = shutil.copy(workload("spin"), open_folder)
    run = cbpfprof.record("--", "sh", "-c", f"id -G; {spin} 200 >/dev/null", prefix=prefix)
    assert list(map(int, run.stdout.split())) == [GROUP, LISTED.pw_gid, *range(50000, 50040)]
    assert run.samples.under("hot", "main").total > 100
    assert "The command runs as daemon" in run.stderr


def test_a_user_that_cannot_be_had_is_named(cbpfprof, open_folder, workload):
    def refusal(*arguments, prefix=()):
        result = cbpfprof.run(*arguments, prefix=prefix)
        return result.returncode, result.stderr

    assert re.search("no such user", refusal("--user", "no-such-name", "--", "true")[1])
    assert refusal("--user", 2**32 - 1, "--", "true")[0] == 2
    assert refusal("--user", "daemon", "-d", 1)[0] == 2
    status, said = refusal("--", workload("spin"), 1, prefix=under_sudo())  # in root's own folder
    assert (status, "--user root" in said) == (126, True)
    status, said = refusal("--user", 1, "--", "true", prefix=["setpriv", "--bounding-set=-setuid"])
    assert (status, "cannot become the user daemon" in said) == (126, True)

    cbpfprof.program = Path(shutil.copy(cbpfprof.program, open_folder))
    able = ["--inh-caps=+setuid,+setgid", "--ambient-caps=+setuid,+setgid"]
    status, said = refusal("--user", "root", "--", "true", prefix=[*as_user(STRANGER), *able])
    assert (status, "only root may" in said) == (2, True)
