"""Values of the agent's file and variables that count as not set."""

import os

import pytest

from harness.agent import Agent
from harness.pprof import Profile


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("label:\n  env:\n  zone: ''\n  rack: ~\n  row: null\n  tier: ' '\n  kept: 'null'\n", {}),
        ("label:\n  - env=\n  -\n  - ~\n  - 'zone= '\n  - kept=null\n", {}),
        ("label: {kept: 'null'}\nheader:\n  X-Scope-OrgID:\n", {"CBPFPROF_LABEL": "env=, zone="}),
    ],
    ids=["map", "list", "variable"],
)
def test_an_empty_label_is_not_set(cbpfprof, tmp_path, workload, spawn, text, variables):
    (tmp_path / "a.yaml").write_text("store: store\nfreq: 997\n" + text)
    with Agent(tmp_path, "--config", "a.yaml", env=os.environ | variables) as agent:
        spawn(workload("spin"), 50).finish()
        agent.stop()
    assert cbpfprof.run("query", "--store", "store", "--pprof", "q.pb.gz").returncode == 0
    labels = Profile(tmp_path / "q.pb.gz").samples.under("hot")[0].labels

    assert labels["kept"] == "null"
    assert not labels.keys() & {"env", "zone", "rack", "row", "tier"}
