"""What the heap stream adds to an agent's steady cost, as a share of all CPUs.

Four Go services and a native one with the sampler run beside two agents at once, one with
`--collect cpu` and one with `--collect cpu,heap`, so both see the same load. CPU is the time of an
agent, its workers and its BPF programs, over two readings that follow the first. The native service
replaces 20 MiB a second; what the sampler costs inside it is in the benchmark of that library.
"""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from harness.heap_services import build_hoard, with_sampler
from harness.processes import Child
from harness.workloads import compile_workload

from ._agent import agent_under, bpf_ns, memory_mib, process_ns
from ._common import PROGRAM, Figure
from .bpf_time import bpf_statistics

WARM_UP_S = 25
MEASURED_S = 120
GO_SERVICES = 4


def used_ns(pid: int) -> int:
    return process_ns(pid) + bpf_ns(pid)


def assert_all_were_read(store: Path) -> None:
    query = Child(PROGRAM, "query", "--store", store, "--sample-type=inuse_space", "--folded", "-")
    stacks = query.finish()
    if "main.keep" not in stacks or "serve" not in stacks:
        raise RuntimeError("the agent did not read every service's heap")


def measure(folder: Path) -> Iterator[Figure]:
    hoard, grows = build_hoard(folder), compile_workload(folder, "grows")
    services = [[str(hoard), "wait", os.devnull]] * GO_SERVICES
    services.append([*with_sampler(folder), str(grows), "serve"])
    with bpf_statistics(), ExitStack() as stack:
        agents = [
            stack.enter_context(agent_under(folder / "cpu", services)),
            stack.enter_context(agent_under(folder / "heap", [], "--collect", "cpu,heap")),
        ]
        time.sleep(WARM_UP_S)
        before = list(map(used_ns, agents))
        time.sleep(MEASURED_S)
        host_ns = MEASURED_S * 1e9 * len(os.sched_getaffinity(0))
        alone, both = (100 * (used_ns(agents[i]) - before[i]) / host_ns for i in range(2))
        more_mib = memory_mib(agents[1]) - memory_mib(agents[0])
        assert_all_were_read(folder / "heap")
    yield Figure("agent beside five services: CPU", "%", [alone])
    yield Figure("  more with heap: CPU", "%", [both - alone], 0.05)
    yield Figure("  more with heap: memory", "MiB", [more_mib])
