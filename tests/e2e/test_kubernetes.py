"""Pod labels, from a real API server and from the kubelet's log names.

No kubelet runs: a test writes a pod's status and makes its cgroups itself.
"""

import contextlib
import json
import shutil
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

import pytest

from harness.agent import PATIENCE_S, Agent
from harness.cgroups import new_container_id, own_cgroups
from harness.kubernetes import control_plane
from harness.pprof import Profile

NODE = "node-1"
FLAGS = ["--node", NODE, "--store", "store", "-F", "199"]


@pytest.fixture
def run_in(workload, spawn):
    """run_in(path) runs a short process in a cgroup that then goes, and gives its PID."""
    with own_cgroups() as cgroups:

        def run(path):
            process = spawn(*cgroups.prefix(path), workload("spin"), 100)
            process.finish()
            (cgroups.top / path).rmdir()
            return process.pid

        yield run


def stored_names(cbpfprof):
    """For each PID, the distinct (node, namespace, pod, container)."""
    result = cbpfprof.run("query", "--store", "store", "--pprof", "all.pb.gz")
    assert result.returncode == 0, result.stderr
    names = {}
    for sample in Profile(cbpfprof.folder / "all.pb.gz").samples.under("hot"):
        labels = tuple(map(sample.labels.get, ("node", "namespace", "pod", "container")))
        names.setdefault(sample.labels["pid"], set()).add(labels)
    return names


def create_pods(plane, names, node=NODE, annotations=None):
    spec = {"nodeName": node, "containers": [{"name": "app", "image": "none"}]}
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "spec": spec}
        | {"metadata": {"name": name, "namespace": "shop", "annotations": annotations}}
        for name in names
    ]
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": pods})
    flags = ["--validate=false", "-o", "jsonpath={.metadata.uid} "]
    return plane.kubectl("create", "-f", "-", *flags, input=manifest).stdout.split()


def start_container(plane, pod):
    container = new_container_id()
    status = {"name": "app", "image": "none", "containerID": f"containerd://{container}"}
    status["lastState"] = {"terminated": {"exitCode": 1, "message": "last \0 words"}}
    patch = json.dumps({"status": {"containerStatuses": [status]}})
    plane.kubectl("patch", "pod", pod, "-n", "shop", "--subresource=status", "-p", patch)
    return container


def wait_for_containers(plane, spawn, count):
    """The agent listens inside the control plane's network namespace."""
    script = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:7000/metrics').read())"
    deadline = time.monotonic() + PATIENCE_S
    while True:
        text = spawn(*plane.prefix, sys.executable, "-c", script).finish()
        if f"\\ncbpfprof_pod_containers {count}\\n" in text:
            return
        assert time.monotonic() < deadline, text
        time.sleep(0.2)


def test_pods_are_named_across_a_restart_and_a_new_token(privileged, cbpfprof, run_in, spawn):
    folder, expected = cbpfprof.folder, {}
    with control_plane(folder / "plane", {"agent": "first-secret"}) as plane:
        plane.kubectl("create", "namespace", "shop")
        plane.kubectl("create", "clusterrole", "pods", "--verb=list,watch", "--resource=pods")
        plane.kubectl("create", "clusterrolebinding", "pods", "--clusterrole=pods", "--user=agent")
        *_, listed_uid = create_pods(plane, [f"web-{i:02}" for i in range(30)])
        listed = start_container(plane, "web-29")
        create_pods(plane, ["elsewhere"], node="node-2")
        elsewhere = start_container(plane, "elsewhere")
        static_uid = uuid.uuid4().hex
        keys = ("kubernetes.io/config.hash", "kubernetes.io/config.mirror")
        create_pods(plane, ["static"], annotations=dict.fromkeys(keys, static_uid))
        shutil.copy(plane.ca_file, folder / "ca.crt")
        (folder / "token").write_text("first-secret\n")

        flags = ["--kubernetes-api", "in-cluster", "--kubernetes-credentials", folder]
        flags += ["--listen", "127.0.0.1:7000", "--interval", "10m"]
        service = ["env", "KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=443"]
        with Agent(folder, *FLAGS, *flags, prefix=[*plane.prefix, *service]) as agent:
            pod = f"kubepods-pod{listed_uid.replace('-', '_')}.slice"
            expected[run_in(f"{pod}/cri-containerd-{listed}.scope")] = ("shop", "web-29", "app")
            expected[run_in(f"{pod}/crio-{new_container_id()}.scope")] = ("shop", "web-29", None)
            expected[run_in(f"pod{static_uid}/{new_container_id()}")] = ("shop", "static", None)
            expected[run_in(elsewhere)] = (None, None, None)
            wait_for_containers(plane, spawn, 1)

            create_pods(plane, ["brief"])
            expected[run_in(start_container(plane, "brief"))] = ("shop", "brief", "app")
            wait_for_containers(plane, spawn, 2)
            plane.kubectl("delete", "pod", "brief", "-n", "shop", "--force")
            wait_for_containers(plane, spawn, 1)
            assert "Kubernetes API" not in agent.log

            plane.stop_server()
            agent.wait_for_log("warning: Kubernetes API")
            (folder / "token").write_text("second-secret\r\n")
            plane.start_server({"agent": "second-secret"})
            create_pods(plane, ["later"])
            expected[run_in(start_container(plane, "later"))] = ("shop", "later", "app")
            wait_for_containers(plane, spawn, 2)
            agent.stop()
            assert "secret" not in agent.log

    assert stored_names(cbpfprof) == {pid: {(NODE, *names)} for pid, names in expected.items()}


def test_pods_are_named_from_log_links_that_come_and_go(privileged, cbpfprof, run_in):
    logs = cbpfprof.folder / "containers"
    logs.mkdir()

    def run_pod(pod):
        uid, container = uuid.uuid4(), new_container_id()
        link = logs / (f"{pod}_shop_side-car-{container}"[:251] + ".log")
        link.symlink_to(f"/var/log/pods/shop_{pod}_{uid}/side-car/0.log")
        pid = run_in(f"kubepods/besteffort/pod{uid}/{container}")
        return pid, link

    with Agent(cbpfprof.folder, *FLAGS, "--pod-logs", logs) as agent:
        brief, link = run_pod("web-0")
        long, _ = run_pod("w" * 220)
        link.unlink()
        agent.stop()

    assert stored_names(cbpfprof) == {
        brief: {(NODE, "shop", "web-0", "side-car")},
        long: {(NODE, "shop", "w" * 220, None)},
    }


def page(version, **more):
    return 200, json.dumps({"metadata": {"resourceVersion": version, **more}, "items": []})


def event(kind, **fields):
    return 200, json.dumps({"type": kind, "object": fields}) + "\n"


LIST = {"limit": "500", "resourceVersion": "0"}
BOOKMARK = event("BOOKMARK", metadata={"resourceVersion": "9"})
# For each fault: pairs of what a request must ask for, and its reply.
FAULTS = {
    "page expired": [(LIST, page("1", **{"continue": "a+b="})), ({"continue": "a+b="}, (410, ""))],
    "gone": [(LIST, page("1")), ({"resourceVersion": "1"}, (410, ""))],
    "gone in the stream": [
        (LIST, page("1")),
        ({"resourceVersion": "1"}, BOOKMARK),
        ({"resourceVersion": "9"}, event("ERROR", code=410)),
    ],
    "not a list": [(LIST, (200, "<html>")), (LIST, (403, ""))],
    "not a watch": [(LIST, page("1")), ({"watch": "1"}, (200, "<html>\n"))],
    "huge line": [(LIST, page("1")), ({"watch": "1"}, (200, " " * (5 << 20) + "\n"))],
}


@contextlib.contextmanager
def agent_after(replies, folder, *flags):
    """Gives an agent that has had each (status, body, headers...) and has asked again, and the time
    and parameters of each request."""
    requests, has_ended = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((time.monotonic(), dict(parse_qsl(self.path.partition("?")[2]))))
            if len(requests) > len(replies):
                has_ended.set()
                return
            status, body, *headers = replies[len(requests) - 1]
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode(errors="surrogateescape"))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        with Agent(folder, *FLAGS, "--kubernetes-api", url, *flags) as agent:
            assert has_ended.wait(PATIENCE_S), agent.log
            yield agent, requests
            agent.stop()
        server.shutdown()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_server_leads_to_a_new_list(privileged, tmp_path, fault):
    script = FAULTS[fault]
    with agent_after([reply for _, reply in script], tmp_path) as (_, requests):
        queries = [query for _, query in requests]

    assert all(asked.items() <= queries[i].items() for i, (asked, _) in enumerate(script)), queries
    assert not any({"continue", "resourceVersion"} <= query.keys() for query in queries)
    assert queries[len(script)] == LIST | {"fieldSelector": f"spec.nodeName={NODE}"}


def test_a_bad_pod_costs_only_itself(privileged, tmp_path):
    def pods():
        for message in ["fine", "a \0 b", "\udcff", "x" * (5 << 20), 10**30, "fine"]:
            status = {"name": "app", "containerID": f"containerd://{new_container_id()}"}
            names = {
                "uid": str(uuid.uuid4()),
                "name": "p",
                "namespace": "n",
                "resourceVersion": "7",
            }
            yield {"metadata": names, "status": {"containerStatuses": [status], "message": message}}

    def text(value):
        return json.dumps(value, ensure_ascii=False)

    listed = text({"items": list(pods()), "metadata": {"resourceVersion": "1"}})
    watched = "".join(text({"type": "ADDED", "object": pod}) + "\n" for pod in pods())
    replies = [(200, listed), (200, watched)]
    with agent_after(replies, tmp_path, "--listen", "127.0.0.1:0") as (agent, requests):
        assert agent.metrics()["pod_containers"] == 8
        assert "a pod is no valid JSON, or is over 4 MiB" in agent.log
    assert requests[2][1]["resourceVersion"] == "7"


@pytest.mark.parametrize(("is_whole", "left"), [(True, 1), (False, 5)])
def test_only_a_whole_list_takes_pods_away(privileged, tmp_path, is_whole, left):
    pods = [
        {
            "metadata": {"uid": str(uuid.uuid4()), "name": "p", "namespace": "n"},
            "status": {"containerStatuses": [{"name": "a", "containerID": f"c://{container}"}]},
        }
        for container in [new_container_id() for _ in range(5)]
    ]
    first, second = (
        json.dumps({"metadata": {"resourceVersion": "1"}, "items": items})
        for items in (pods, pods[:1])
    )
    replies = [(200, first), (410, ""), (200, second if is_whole else second[:-2] + ",")]
    with agent_after(replies, tmp_path, "--listen", "127.0.0.1:0") as (agent, _):
        assert agent.metrics()["pod_containers"] == left


def test_retry_after_is_obeyed_by_the_list_and_the_watch(privileged, tmp_path):
    busy = (429, "", ("Retry-After", "2"))
    in_stream = event("ERROR", code=429, details={"retryAfterSeconds": 3})
    with agent_after([busy, page("1"), busy, in_stream], tmp_path) as (_, requests):
        times = [when for when, _ in requests]
    assert min(times[1] - times[0], times[3] - times[2], times[4] - times[3] - 1) >= 2
