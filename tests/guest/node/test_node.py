"""One boot serves every test, in order. Each class installs the chart its own way."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from harness.kubernetes import control_plane
from harness.workloads import NO_FRAME_POINTERS, compile_workload

from . import images
from .node import NAME, joined_node
from .release import Release, container_id, container_status, failure

DEPTH = 40
BUSY_PROGRAM = "/opt/shop/deep"
REMEDY = "extraCapabilities={SYS_ADMIN}"
PARANOIA = "/proc/sys/kernel/perf_event_paranoid"
MIB = 1 << 20


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    for program in ("kubelet", "helm", "umoci", "curl", "qemu-system-x86_64"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    folder = tmp_path_factory.mktemp("cluster")
    program = compile_workload(folder, "deep", NO_FRAME_POINTERS)
    images.pack(folder / "busy.tar", program, BUSY_PROGRAM, str(DEPTH))
    program.unlink()
    archives = {"cbpfprof": Path(os.environ["CBPFPROF_IMAGE"]), "busy": folder / "busy.tar"}
    with (
        control_plane(folder / "plane", has_controllers=True) as plane,
        joined_node(plane, folder / "node", archives) as node,
    ):
        yield Release(plane, node)


def start_busy_pod(release, namespace, name, container_name):
    """Returns the labels that its samples should have."""
    container = {"name": container_name, "image": "busy:1", "securityContext": {"runAsUser": 1000}}
    container["resources"] = {"limits": {"cpu": "200m"}, "requests": {"cpu": "10m"}}
    spec = {"containers": [container], "hostNetwork": True, "tolerations": [{"operator": "Exists"}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}

    def kubectl(*arguments, **options):
        return release.plane.kubectl("-n", namespace, *arguments, **options).stdout

    def running_id():
        pod = json.loads(kubectl("get", "pod", name, "-o=json"))
        return container_status(pod).get("ready") and container_id(pod)

    kubectl("create", "namespace", namespace)
    release.node.wait_until(lambda: kubectl("get", "serviceaccounts"), "the default account")
    kubectl("create", "-f-", input=json.dumps(pod))
    labels = {"namespace": namespace, "pod": name, "container": container_name, "node": NAME}
    return labels | {"container_id": release.node.wait_until(running_id, "the busy pod")}


@pytest.fixture(scope="module")
def older(release):
    """A busy pod that was there before any agent."""
    return start_busy_pod(release, "shop", "checkout-0", "prices")


def ready_pod(release):
    pod = release.settled_pod()
    assert not failure(pod)
    return pod


def has_whole_stack(sample):
    names = sample.user_names
    return names[:DEPTH] == ["descend"] * (DEPTH - 1) + ["main"] and names[-1] == "_start"


def test_debians_paranoia_stops_the_default_chart_with_the_value_to_set(release):
    assert release.node.run(f"cat {PARANOIA}") == "3\n"

    release.install()

    ending = failure(release.settled_pod())
    assert ending and ending["exitCode"] == 1
    assert f"--set '{REMEDY}'" in ending["message"]


class RunningAgent:
    """What holds however the chart was installed. A subclass gives the fixture `agent`."""

    @pytest.fixture(scope="class")
    def newer(self, release, agent):
        """A busy pod that starts while the agent runs."""
        namespace = f"after-{agent['metadata']['name']}"
        yield start_busy_pod(release, namespace, "search-index-1", "web-crawler")
        release.plane.kubectl("-n", namespace, "delete", "pods", "--all", "--now", "--wait=false")

    @pytest.fixture(scope="class")
    def samples(self, release, older, newer):
        return release.samples("/debug/pprof/profile?seconds=30")

    def test_the_controller_and_the_scheduler_place_it(self, release, agent):
        (owner,) = agent["metadata"]["ownerReferences"]
        selector = f"--field-selector=involvedObject.uid={agent['metadata']['uid']}"
        reasons = {event["reason"] for event in release.get("events", selector)["items"]}

        assert (owner["kind"], agent["spec"]["nodeName"]) == ("DaemonSet", NAME)
        assert "Scheduled" in reasons

    def test_it_runs_under_seccomp(self, release, agent):
        script = "cat /proc/$(head -1 cgroup.procs)/status"

        assert "Seccomp:\t2\n" in release.node.in_cgroup(container_id(agent), script)

    def test_busy_pods_have_whole_named_stacks(self, samples, older, newer):
        for busy in (older, newer):
            own = samples.where(container_id=busy["container_id"])
            whole = own.where(has_whole_stack)
            print(f"{busy['pod']}: {whole.total} of {own.total} stacks are whole")

            assert whole.total >= max(20, 0.9 * own.total), own
            frames = (frame for s in whole for frame in s.frames if frame.name == "descend")
            assert {frame.mapping.path for frame in frames} == {BUSY_PROGRAM}

    def test_pods_have_their_own_labels_and_the_kubelet_none(self, samples, older, newer):
        for busy in (older, newer):
            own = samples.where(container_id=busy["container_id"])
            named = samples.where(namespace=busy["namespace"], container=busy["container"])

            assert own and own.where(**busy) == own == named
        kubelet = samples.where(comm="kubelet")
        assert kubelet and not kubelet.label_values("pod")

    def test_kernel_frames_have_names(self, samples):
        frames = [frame for sample in samples for frame in sample.frames if frame.in_kernel]

        assert samples.under("do_syscall_64")
        assert (
            sum(not frame.name.split(".")[0].isidentifier() for frame in frames) <= len(frames) / 20
        )

    def test_the_token_guards_the_port(self, release, agent):
        token = release.token()

        for path in ("/metrics", "/api/v1/profile", "/debug/pprof/profile?seconds=1"):
            assert release.fetch(path, None)[0] == 401
            assert release.fetch(path, token[::-1])[0] == 401
        assert release.fetch("/metrics", token)[0] == 200

    def test_it_stays_up_within_its_memory_limit(self, release, agent, samples):
        script = "cat memory.max memory.peak memory.events"
        limit, peak, *words = release.node.in_cgroup(container_id(agent), script).split()
        events = dict(zip(words[::2], words[1::2], strict=True))
        status = container_status(release.get("pod", agent["metadata"]["name"]))
        log = release.log(agent)
        print(f"{log}memory.peak is {int(peak) / MIB:.1f} MiB")

        assert (status["ready"], status["restartCount"]) == (True, 0)
        assert int(peak) < int(limit) == 1024 * MIB
        assert (events["max"], events["oom"], events["oom_kill"]) == ("0", "0", "0")
        assert " warning: " not in log and " error: " not in log


class TestTheDefaultChartAtUpstreamsParanoia(RunningAgent):
    @pytest.fixture(scope="class")
    def agent(self, release, older):
        release.node.run(f"echo 2 >{PARANOIA}")
        # The annotation only replaces a pod that has failed before.
        release.install("--set=podAnnotations.paranoia=upstream")
        return ready_pod(release)

    def test_the_store_outlives_the_pod(self, release, agent, older, samples):
        # No later agent can add to this range. This one still can, by storing its last interval.
        span = ["--from", "-1h", "--to", str(int(time.time()) - 5)]
        before = release.query(agent, *span).where(has_whole_stack, **older)

        release.delete_pod()

        after = release.query(ready_pod(release), *span).where(has_whole_stack, **older)
        assert after.total >= before.total > 0


class TestTheApiWatchAndTheRemedyAtDebiansParanoia(RunningAgent):
    @pytest.fixture(scope="class")
    def agent(self, release, older):
        release.node.run(f"echo 3 >{PARANOIA}")
        release.install("--set", REMEDY, "--set=pods.source=api")
        return ready_pod(release)
