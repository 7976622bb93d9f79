"""The workers own nothing."""

import time
from pathlib import Path


def confined_worker(parent):
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
            lines = Path(f"/proc/{child}/status").read_text().splitlines()
            status = {key: value.strip() for key, _, value in (x.partition(":") for x in lines)}
            is_worker = status["Name"] == "cbpfprof-worker" and status["Uid"].startswith("65534")
            if is_worker and status["Seccomp"] == "2" and status["NoNewPrivs"] == "1":
                return Path(f"/proc/{child}"), status
        time.sleep(0.01)
    raise AssertionError("no worker runs as nobody under a filter")


def test_a_worker_has_no_privileges_and_no_secrets(cbpfprof, workload, spawn, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "secret")
    busy = spawn(workload("spin"), 30000).at_gate()
    with cbpfprof.recording("-p", busy.pid) as run:
        busy.release()
        folder, status = confined_worker(run.process.pid)
        environment, limits = (folder / "environ").read_bytes(), (folder / "limits").read_text()

    assert {int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {0}
    assert b"secret" not in environment
    assert "unlimited" not in next(line for line in limits.splitlines() if "data size" in line)
