"""Source maps: a TypeScript service that esbuild has minified shows its own names and lines."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from harness.located import LocatedProfile
from harness.node_chain import SCRIPTS, line_of, wait_for_cpu
from harness.pprof import Samples
from harness.runtimes import versions

VERSIONS = versions("nodejs")
SECONDS = 0.15
FOREIGN = "it does not fit the script that runs"
BOM = b"\xef\xbb\xbf"


def at(tag: str) -> tuple[str, int]:
    return "main.ts", line_of(tag, "service/main.ts")


CALLERS = [
    ("Receipt", *at("constructor")),
    ("weighItem", *at("arrow")),
    (f"(anonymous src/main.ts:{at('callback')[1]})", *at("callback")),
    ("totals", *at("callback")),
    ("handleOrder", *at("handler")),
    ("(anonymous src/main.ts:1:1)", *at("top")),
]


@pytest.fixture
def build(tool, tmp_path):
    """Makes NAME/dist/min.js from NAME/src, after an edit of main.ts."""

    def run(name: str, *flags: str, edit: tuple[str, str] = ("", ""), out: str = "min.js") -> Path:
        sources = shutil.copytree(SCRIPTS / "service", tmp_path / name / "src", dirs_exist_ok=True)
        main, script = sources / "main.ts", tmp_path / name / "dist" / out
        main.write_text(main.read_text().replace(*edit))
        options = ["--bundle", "--minify", "--platform=node", "--sourcemap", "--log-level=error"]
        subprocess.run([tool("esbuild"), main, *options, *flags, f"--outfile={script}"], check=True)
        return script

    return run


def map_of(script: Path) -> Path:
    return Path(f"{script}.map")


def name_map(script: Path, url: str) -> None:
    script.write_text(re.sub("(?<=sourceMappingURL=).*", url, script.read_text()))


def record_all(cbpfprof, node: str, scripts: list[Path], *wrapper: object):
    each = f'for script; do "$0" --no-opt "$script" {SECONDS}; done'
    run = cbpfprof.record("--", *wrapper, "sh", "-ec", each, node, *scripts)
    return run, LocatedProfile(run.path).samples


def in_folder(samples: Samples, folder: Path) -> Samples:
    found = samples.where(lambda s: any(f.file.startswith(f"{folder}/") for f in s.frames))
    assert found.total > 20, folder
    return found


def assert_mapped(samples: Samples, script: Path) -> None:
    folder = script.parents[1]
    ours = in_folder(samples, folder)

    def chain(sample) -> list[tuple[str, str, int]]:
        frames = [f for f in sample.frames if f.file.startswith(f"{folder}/")]
        return [(f.name, f.file.removeprefix(f"{folder}/src/"), f.line) for f in frames]

    leaf = ("checksum", "digest.ts", line_of("leaf", "service/digest.ts"))
    known = ours.where(lambda s: chain(s) == [leaf, *CALLERS])
    assert known.total > 0.7 * ours.total, (script, {tuple(chain(s)) for s in ours})


def assert_unmapped(samples: Samples, script: Path) -> None:
    frames = [f for s in in_folder(samples, script.parents[1]) for f in s.frames]
    assert not {f.name for f in frames} & {"checksum", "handleOrder", "otherHandler"}, script
    assert not [f for f in frames if f.file.endswith(".ts")], script


@pytest.mark.parametrize("version", VERSIONS)
def test_a_minified_service_shows_its_sources(cbpfprof, tool, build, version):
    windows = build("windows", "--charset=utf8", "--banner:js=// one\n// two")
    windows.write_bytes(BOM + windows.read_bytes().replace(b"\n", b"\r\n"))
    map_of(windows).write_bytes(BOM + map_of(windows).read_bytes().replace(b"\n", b"\r\n"))
    # The run is over before this one has been read, so the profile has to wait for it.
    slow = build("slow")
    map_of(slow).write_text(map_of(slow).read_text().replace("{", f'{{"x":{[0] * 2_000_000},', 1))
    scripts = [
        build("inline", "--sourcemap=inline"),
        build("a module", "--format=esm", out="min.mjs"),
        windows,
        slow,
    ]
    run, samples = record_all(cbpfprof, tool(VERSIONS[version]), scripts)
    for script in scripts:
        assert_mapped(samples, script)
    assert "source map" not in run.stderr


def test_maps_that_are_stale_remote_or_huge_give_no_names(cbpfprof, tool, build):
    stale = build("stale")
    longer = ("class Receipt", "console.assert(process.pid, process.title);\nclass Receipt")
    shutil.copy(map_of(build("other", edit=longer)), map_of(stale))
    remote = build("remote")
    name_map(remote, f"http://localhost{map_of(remote)}")
    huge = build("huge")
    os.truncate(map_of(huge), (64 << 20) + 1)
    run, samples = record_all(cbpfprof, tool("node"), [stale, remote, huge])
    for script in (stale, remote, huge):
        assert_unmapped(samples, script)
    assert f"the source map of {huge} is not used: it is larger than 64 MiB" in run.stderr
    assert f"the source map of {stale} is not used: {FOREIGN}" in run.stderr
    assert run.stderr.count("source map") == 2


def test_a_map_that_was_replaced_under_a_process_gives_no_names(cbpfprof, tool, build, spawn):
    """The new one fits, since a name is all that differs."""
    script = build("replaced")
    service = spawn(tool("node"), "-e", f"console.log('up'); require('{script}')", "-", 60)
    assert service.read_line() == "up"
    time.sleep(0.1)
    map_of(script).write_text(map_of(script).read_text().replace("handleOrder", "otherHandler"))
    with cbpfprof.recording("-p", service.pid) as run:
        wait_for_cpu(service.pid, SECONDS)
    assert_unmapped(LocatedProfile(run.path).samples, script)
    assert "it has changed since the process began" in run.stderr


def test_a_map_is_read_with_the_root_and_rights_of_its_process(
    cbpfprof, tool, build, tmp_path, request
):
    """The service runs as another user, from a /mnt of its own where `outside` is covered."""
    names = ["open", "secret", "linked"]
    built = {name: build(f"app/{name}") for name in names}
    outside = Path(tempfile.mkdtemp())
    request.addfinalizer(lambda: shutil.rmtree(outside))
    outside.chmod(0o755)
    shutil.move(map_of(built["linked"]), outside / "map")
    map_of(built["linked"]).symlink_to(outside / "map")
    map_of(built["secret"]).chmod(0o640)
    enter = f"""mount -t tmpfs app /mnt; cp -a {tmp_path}/app/* /mnt; mount -t tmpfs none {outside}
        exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@" """
    scripts = {name: Path("/mnt", name, "dist/min.js") for name in names}
    wrapper = [tool("unshare"), "--mount", "sh", "-ec", enter, "sh"]
    run, samples = record_all(cbpfprof, tool("node"), list(scripts.values()), *wrapper)
    assert_mapped(samples, scripts["open"])
    assert_unmapped(samples, scripts["secret"])
    assert_unmapped(samples, scripts["linked"])
    assert f"{scripts['secret']} is not used: Permission denied" in run.stderr
