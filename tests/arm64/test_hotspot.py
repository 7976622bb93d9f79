"""HotSpot's frames on arm64. Emulation is slow, so the JVM compiles early, and only our methods."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from guest import debian
from guest.kernel import Kernel
from guest.remote import Remote
from harness import stacks
from harness.java_chain import (
    CALL_STUB,
    assert_known_chain,
    callers_of,
)
from harness.java_virtual import judge_virtual_threads
from harness.located import LocatedProfile
from harness.profiler import PROGRAM
from harness.server_java import compile_java
from harness.stacks import TRUNCATED, share_holding, whole_share
from harness.workloads import compile_workload

SMALL = ["-XX:+UseSerialGC", "-Xmx64m", "-Xbatch", "-XX:CompileCommand=quiet"]
EARLY = ["-XX:CompileCommand=compileonly,shop.*::*", "-XX:CompileThresholdScaling=0.1"]
C1 = [*EARLY, "-XX:TieredStopAtLevel=1"]
C2 = [*EARLY, "-XX:-TieredCompilation"]
TIERS = {"interpreter": ["-Xint"], "c1": C1, "c2": C2}
RATE = 4999

# These are Debian 13's. They need its C library, so they run in a root and a guest of their own.
LATER = [21, 25] if os.environ.get("CBPFPROF_RUNTIMES") else []
LATER_ROOT = "/trixie"


def later_root():
    packages = [f"openjdk-{version}-jre-headless" for version in LATER]
    return debian.unpack(
        "trixie", "arm64", [*packages, "libc6", "libstdc++6", "libgcc-s1", "zlib1g"]
    )


@pytest.fixture(scope="module")
def later_guest(root, tmp_path_factory):
    later = later_root()

    def link(folder):
        subprocess.run(["cp", "-al", f"{root}/.", folder], check=True)
        subprocess.run(["cp", "-al", later, f"{folder}{LATER_ROOT}"], check=True)

    both = debian.cached(f"unpacked/{root.name}-{later.name}", link)
    remote = Remote(Kernel("6.1", "arm64"), both, tmp_path_factory.mktemp("shared"))
    try:
        remote.put(PROGRAM, Path("/usr/bin/cbpfprof"))
        remote.shell(f"cd {LATER_ROOT}; mkdir proc tmp; ln -s usr/lib lib; mount -t proc proc proc")
        yield remote
    finally:
        remote.close()


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    return compile_java(folder, "Phase", "Chain", "Cases", "Virtual")


class Jvm:
    def __init__(self, guest, version, classes):
        self.guest, self.version = guest, version
        root = self.root = LATER_ROOT if version in LATER else ""
        self.command = ["chroot", root] if root else []
        self.command += [f"/usr/lib/jvm/java-{version}-openjdk-arm64/bin/java", *SMALL]
        self.command += ["-cp", f"/classes{version}"]
        copy = shutil.copytree(classes, guest.shared / f"classes{version}")
        guest.run("cp", "-r", copy, f"{root}/")

    def library(self, folder, name):
        """Returns the flag that tells the workload of it."""
        built = compile_workload(folder, name, "-shared", "-fPIC", cross="aarch64-linux-gnu-")
        self.guest.put(built, Path(f"{self.root}/{name}.so"))
        return f"-Dlibrary=/{name}.so"

    def profile(self, *arguments, flags=(), every_thread=False):
        run = self.guest.record("-F", RATE, *flags, "--", *self.command, *arguments)
        assert "only native frames" not in run.stderr
        samples = LocatedProfile(run.path).samples
        return run, samples if every_thread else samples.where(thread_comm="measured")


@pytest.fixture(scope="module", params=[17, *LATER], ids=lambda version: f"java{version}")
def jvm(request, classes):
    guest = request.getfixturevalue("later_guest" if request.param in LATER else "guest")
    roots = [later_root()] if request.param in LATER else []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stacks, "other_roots", [*roots, *stacks.other_roots])
        yield Jvm(guest, request.param, classes)


@pytest.mark.parametrize("tier", TIERS)
def test_javas_known_chain_has_its_files_and_lines(jvm, tier):
    run, samples = jvm.profile(*TIERS[tier], "shop.Chain", 0.2)

    chained = assert_known_chain(run, samples)
    paths = {sample.frames[0].mapping.path for sample in chained}
    assert ("[interpreted]" if tier == "interpreter" else "//anon") in paths


@pytest.mark.parametrize(
    "flags",
    [
        C1,
        C2,
        ["-Xint"],
        [*C1, "-XX:CompileCommand=exclude,*::price"],
        [*C1, "-XX:CompileCommand=exclude,*::dispatch"],
    ],
    ids=["c1", "c2", "interpreter", "to-interpreter", "from-interpreter"],
)
def test_no_instruction_of_a_java_call_skips_a_frame(jvm, flags):
    """The guest's clock lets a sample land on any instruction."""
    _, samples = jvm.profile(*flags, "shop.Cases", 0.3, "dispatch")

    assert whole_share(samples) > 0.99
    main = "shop.Cases.main(java.lang.String[])"
    assert share_holding(samples, "shop.Cases.dispatch()", main, CALL_STUB) > 0.9
    called = r"shop\.Cases\$\w+\.(price|weight)\(long\)|vtable chunks"
    assert callers_of(samples, called) == {"shop.Cases.dispatch()"}


@pytest.mark.parametrize("tier", TIERS)
def test_javas_stubs_and_native_methods_are_walked(jvm, tier, tmp_path):
    library = jvm.library(tmp_path, "across")
    cases = ["copies", "jni", "jni", "allocation"]  # loading the library may take the first turn
    _, samples = jvm.profile(library, *TIERS[tier], "shop.Cases", 0.15, *cases)

    assert whole_share(samples) > 0.97
    assert samples.share("[anon]") < 0.02
    assert callers_of(samples, r"shop\.Cases\.back\(long\)") <= {CALL_STUB}
    native = ["Java_shop_Cases_across", "shop.Cases.across(long)", "shop.Cases.jni()"]
    assert share_holding(samples.under("JavaCalls::call_helper", native[0]), *native) > 0.9
    assert callers_of(samples, r"shop\.Cases\.(copies|jni|allocation)\(\)") <= {
        "shop.Cases.main(java.lang.String[])",
        TRUNCATED,
    }


@pytest.mark.parametrize("tier", ["interpreter", "c2"])
def test_javas_frames_outlive_stubs_of_native_code_that_cannot_be_walked(jvm, tier, tmp_path):
    library = jvm.library(tmp_path, "across_opaque")
    _, samples = jvm.profile(library, *TIERS[tier], "shop.Cases", 0.2, "jni")

    opaque = samples.under("Java_shop_Cases_across")
    assert {sample.user_names[1] for sample in opaque} == {TRUNCATED}
    assert share_holding(opaque, TRUNCATED, "shop.Cases.across(long)", "shop.Cases.jni()") > 0.7


def test_the_jdks_own_code_and_its_intrinsic_stubs_are_walked_in_c1_and_c2(jvm):
    flags = ["-XX:CompileThresholdScaling=0.1"]
    _, samples = jvm.profile(*flags, "shop.Cases", 0.5, "intrinsics", "exceptions")

    assert whole_share(samples.under("shop.Cases.intrinsics()")) > 0.97
    assert whole_share(samples) > 0.9
    assert callers_of(samples, r"shop\.Cases\.(intrinsics|exceptions)\(\)") <= {
        "shop.Cases.main(java.lang.String[])",
        TRUNCATED,
    }


def test_a_native_call_from_java_is_walked_by_frame_pointers(jvm):
    """After such a step the stack pointer is not known, and a compiled frame must not go by it."""
    _, samples = jvm.profile(*C1, "shop.Cases", 0.15, "exceptions", flags=["--unwind", "fp"])

    assert share_holding(samples, "shop.Cases.exceptions()") > 0.8
    assert callers_of(samples, r"shop\.Cases\.raise\(int\)") <= {
        "shop.Cases.raise(int)",
        "shop.Cases.exceptions()",
        TRUNCATED,
    }


@pytest.mark.parametrize("excluded", ["none", "wide"])
def test_a_virtual_thread_keeps_its_endpoint_after_a_yield(jvm, excluded):
    if jvm.version < 21:
        pytest.skip("virtual threads came with Java 21")
    flags = [*C1, "-XX:-Inline", f"-XX:CompileCommand=exclude,*::{excluded}"]
    _, samples = jvm.profile(*flags, "shop.Virtual", 25, 0, every_thread=True)

    assert judge_virtual_threads(samples) > 0.5
