"""LuaJIT's own frames, from the command line and in nginx. The reference Lua has none."""

import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness import luajit, server_luajit
from harness.located import LocatedProfile
from harness.luajit import MODES, SCRIPTS, is_whole, lua_frames, lua_names, walked
from harness.pprof import Profile, Sample
from harness.processes import wait_until
from harness.profiler import need_privileges
from harness.runtimes import versions
from harness.server_luajit import unpacked

VERSIONS = versions("luajit")
SYSTEM = VERSIONS["system"]
if "CBPFPROF_RUNTIMES" in os.environ:
    VERSIONS["luajit2"] = str(server_luajit.PACKAGES / "usr/bin/luajit")


@pytest.fixture(params=VERSIONS)
def lua(request, tool) -> str:
    return tool(VERSIONS[request.param])


@pytest.mark.parametrize("mode", MODES)
def test_a_known_chain_has_its_names_files_lines_and_places(cbpfprof, lua, mode):
    run = cbpfprof.record("--", lua, MODES[mode], SCRIPTS / "chain.lua", 1)
    luajit.check_chain(LocatedProfile(run.path).samples, mode, 0.93)
    assert "only native frames" not in run.stderr


@pytest.mark.parametrize("mode", MODES)
def test_c_code_stands_below_the_function_that_called_it(cbpfprof, lua, mode):
    run = cbpfprof.record("--", lua, MODES[mode], SCRIPTS / "places.lua", 0.15)
    luajit.check_places(LocatedProfile(run.path).samples)


def test_a_trace_has_the_functions_that_it_inlines(cbpfprof, lua):
    run = cbpfprof.record("--", lua, SCRIPTS / "inlined.lua", 0.6)
    luajit.check_inlined(LocatedProfile(run.path).samples)


def test_chunks_that_reuse_memory_keep_their_own_names(cbpfprof, tool):
    run = cbpfprof.record("--", tool(SYSTEM), "-joff", SCRIPTS / "twins.lua", 0.8)
    samples = LocatedProfile(run.path).samples
    for n, call in enumerate(["math.sin", "math.cos"]):
        truth = {call, f"work{n}", f"{{function:twin{n}:1}}", f"{{file:twin{n}}}", "[unknown]"}
        own = walked(samples).where(lambda s, call=call: lua_names(s)[0] == call).where(is_whole)
        assert {name for sample in own for name in lua_names(sample)[:3]} <= truth
        assert own.under(f"work{n}")


@pytest.mark.parametrize(
    ("script", "mode", "caller"), [("closures", "-joff", "call"), ("flushed", "-jon", "run")]
)
def test_a_c_closure_or_a_trace_at_a_reused_address_has_its_own_name(
    cbpfprof, tool, script, mode, caller
):
    run = cbpfprof.record("--", tool(SYSTEM), mode, SCRIPTS / f"{script}.lua", 0.4)
    samples = LocatedProfile(run.path).samples
    for own, other in [("first", "second"), ("second", "first")]:
        leaves = {lua_names(sample)[0].split()[0] for sample in samples.under(f"{caller}_{own}")}
        assert own in leaves, samples
        assert other not in leaves, samples


def test_too_many_frames_are_cut_and_counted(cbpfprof, tool):
    script = "local function spin() while os.clock() < 0.5 do for _ = 1, 1e5 do end end end\n"
    script += "local function descend(n) if n > 0 then descend(n - 1) else spin() end end\n"
    run = cbpfprof.record("--", tool(SYSTEM), "-e", script + "descend(2000)")
    deep = run.samples.under("spin").where(lambda s: s.names.count("descend") > 1000)
    assert deep.total > 0
    assert deep == deep.under("[truncated]")
    assert run.stats["truncated"]["too_deep"] > 0


WAITS = """
local function wait_for_input() print("ready") io.stdout:flush() io.read() end
local function serve() wait_for_input() end
coroutine.wrap(serve)()
"""


def test_a_thread_that_waits_throughout_has_its_frames(cbpfprof, spawn, tool):
    need_privileges()
    target = spawn(tool(SYSTEM), "-e", WAITS)
    assert target.read_line() == "ready"
    result = cbpfprof.run("-o", "out.pb.gz", "--off-cpu", "-p", target.pid, "-d", "1.5")
    assert result.returncode == 0, result.stderr
    samples = Profile(cbpfprof.folder / "out.pb.gz").samples
    assert samples.under("io.read", "wait_for_input", "serve", "{coroutine.wrap}"), samples


def runs_lua(sample: Sample) -> bool:
    """Whether it is in a trace or the interpreter, with or without Lua's frames."""
    stack = " ".join(sample.names)
    return bool(
        lua_names(sample) or re.search(r"\[anon]|libluajit\S+ ngx_http_lua_run_thread", stack)
    )


def cpu_seconds(pid: str) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def test_nginx_has_its_handlers_frames(cbpfprof, privileged, tool, tmp_path):
    wrk = tool("wrk")
    with server_luajit.serve(tmp_path) as (url, handler):
        master = int((tmp_path / "nginx/nginx.pid").read_text())
        (worker,) = Path(f"/proc/{master}/task/{master}/children").read_text().split()
        with cbpfprof.recording("-v", "-p", worker) as run:
            wait_until(
                lambda: re.search("runs Lua|only native", (run.folder / "stderr").read_text())
            )
            while cpu_seconds(worker) < 1.5:
                report = subprocess.check_output([wrk, "-t1", "-c8", "-d1s", url], text=True)
                assert "Non-2xx" not in report, report

    samples = LocatedProfile(run.path).samples
    in_lua = samples.where(runs_lua)
    chain = in_lua.where(lambda s: lua_names(s)[-2:-1] == [handler] and is_whole(s))
    print(f"share {chain.total / in_lua.total:.4f} of {in_lua.total}, in {samples.total}")
    assert chain.total >= 0.93 * in_lua.total > 0, in_lua
    assert chain.under("weigh", "order", handler).total > 0.1 * chain.total
    assert chain.under("ngx_http_lua_ffi_md5", "render", handler)
    assert chain.under("ngx_http_output_filter", "ngx.print", handler)
    for sample in chain:
        outermost = lua_names(sample)[-1]
        assert re.fullmatch(r"\{file:content_by_lua\(nginx.conf:\d+\)\}", outermost)
        assert sample.names[sample.names.index(outermost) + 1] == "ngx_http_lua_run_thread"


def test_shares_agree_with_luajits_own_profiler(cbpfprof, tool, tmp_path):
    """Both sample one run. -jp tells lines, and each line lies in one function that we have met."""
    if "CBPFPROF_RUNTIMES" not in os.environ:
        pytest.skip("takes 30 s, for enough of -jp's samples; make test-runtimes runs it")
    lua, report = tool(SYSTEM), tmp_path / "jp.txt"
    command = [lua, "-joff", f"-jp=lri1m0,{report}", SCRIPTS / "disassemble.lua", lua, 30]
    run = cbpfprof.record("--", *command)
    ours, function_at = Counter(), {}
    for sample in LocatedProfile(run.path).samples:
        frames = [frame for frame in lua_frames(sample) if frame[1]]
        function_at |= {f"{Path(file).name}:{line}": name for name, file, line in frames}
        if frames and not any(file.endswith("jit/p.lua") for _, file, _ in frames):
            ours[frames[0][0]] += sample.count
    theirs = Counter()
    for count, place in re.findall(r"(\d+) +(\S+)", report.read_text()):
        theirs[function_at.get(place, place)] += int(count)
    gaps = {
        name: ours[name] / ours.total() - theirs[name] / theirs.total() for name in ours | theirs
    }
    print(ours.total(), theirs.total(), sorted(gaps.items(), key=lambda gap: -abs(gap[1]))[:5])
    assert max(map(abs, gaps.values())) < 0.03


SPINS = "while os.clock() < 0.6 do end"


def test_the_reference_lua_gets_native_frames_and_one_true_line(cbpfprof):
    run = cbpfprof.record("--", unpacked("usr/bin/lua5.4"), "-e", SPINS)
    (line,) = [line for line in run.stderr.splitlines() if "only native frames" in line]
    assert re.search(r"Lua 5\.4\.\d+ in \S+/lua5\.4 gets only .*: it is not LuaJIT", line)
    assert run.samples.under("lua_pcallk").total > 0


def test_a_runtime_that_has_the_reference_lua_beside_it_keeps_its_frames(cbpfprof):
    library = next(Path("/usr/lib").glob("*/liblua5.*.so.0"), None) or pytest.skip("no liblua5")
    script = "import time\ndef spin():\n  while time.process_time() < 0.7: pass\nspin()"
    python = versions("python")["system"]
    run = cbpfprof.record("--", "env", f"LD_PRELOAD={library}", python, "-S", "-c", script)
    assert run.samples.under("spin").total > 0.3 * run.samples.total


IN_LUA = """local function spin() while true do end end
print("ready") io.stdout:flush() spin()"""
IN_PERL = '$| = 1; sub spin { 1 while 1 } print "ready\\n"; spin()'


@pytest.mark.parametrize(
    ("idle", "command", "function"),
    [
        ("libperl.so.*", [SYSTEM, "-joff", "-e", IN_LUA], "spin"),
        ("libperl.so.*", [SYSTEM, "-jon", "-e", IN_LUA], "spin"),
        ("libpython3.*.so.1.0", ["perl", "-e", IN_PERL], "main::spin"),
    ],
    ids=["interpreter", "trace", "perl"],
)
def test_a_runtime_that_never_runs_hides_none_that_does(
    cbpfprof, spawn, tool, idle, command, function
):
    library = next(Path("/usr/lib").glob(f"*/{idle}"), None) or pytest.skip(f"no {idle}")
    target = spawn("env", f"LD_PRELOAD={library}", tool(command[0]), *command[1:])
    assert target.read_line() == "ready"
    with cbpfprof.recording("-v", "-p", target.pid) as run:
        title = "runs Lua" if function == "spin" else "runs Perl"
        wait_until(lambda: title in (run.folder / "stderr").read_text())
        enough_s = cpu_seconds(str(target.pid)) + 0.2
        wait_until(lambda: cpu_seconds(str(target.pid)) > enough_s)
    assert LocatedProfile(run.path).samples.under(function)


def test_an_unknown_interpreter_is_refused(cbpfprof, tool, tmp_path):
    """The copy says that it is another version."""
    program = Path(shutil.copy(tool(SYSTEM), tmp_path / "embedder"))
    program.write_bytes(program.read_bytes().replace(b"LuaJIT 2.1.", b"LuaJIT 2.7."))
    run = cbpfprof.record("--", program, "-e", SPINS)
    assert re.search(r"LuaJIT 2\.7\..*only LuaJIT 2\.1 is supported", run.stderr)
    assert not run.stats["runtime_frames"]
