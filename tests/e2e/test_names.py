"""Frames get their own names, or none."""

import re
import shutil
import struct
import subprocess

import pytest

pytestmark = pytest.mark.usefixtures("privileged")


def leaf_names(samples):
    return {sample.names[0] for sample in samples}


@pytest.mark.parametrize("flags", ["-pie -fPIE", "-no-pie", "-static", "-s -rdynamic"])
def test_every_way_of_linking_gives_the_same_names(cbpfprof, workload, flags):
    run = cbpfprof.record("--", workload("spin", *flags.split()), 150)

    assert run.samples.where(lambda s: s.names[:2] == ["hot", "main"]).total > 75


def test_the_vdso_has_names(cbpfprof, workload):
    run = cbpfprof.record("--", workload("places"), "vdso", 300)

    in_vdso = run.samples.where(
        lambda s: s.frames[0].mapping and "vdso" in s.frames[0].mapping.path
    )
    assert leaf_names(in_vdso) & {"time", "__vdso_time"}


@pytest.mark.parametrize("flags", ["-Wl,-z,lazy", "-Wl,-z,now", "-fcf-protection -Wl,-z,ibtplt"])
def test_a_plt_stub_is_named_after_its_target(cbpfprof, workload, flags):
    program = workload("places", *flags.split())
    run = cbpfprof.record("-F", 4999, "--", program, "plt", 300)

    assert "labs@plt" in leaf_names(run.samples)


def test_cpp_names_are_readable_and_instantiations_stay_distinct(cbpfprof, workload):
    run = cbpfprof.record("--", workload("templates.cc"))

    mangled = {s.frames[0].name: s.frames[0].system_name for s in run.samples.under("main")}
    for cell, letter in {"int": "i", "double": "d"}.items():
        names = [name for name in mangled if name.startswith(f"shapes::Grid<{cell}>::fill")]
        assert [mangled[name] for name in names] == [f"_ZN6shapes4GridI{letter}E4fillEl"]
    assert any("lambda" in name for name in mangled)


def test_rust_names_are_readable_in_the_default_mangling(cbpfprof, workload, tool):
    tool("rustc")
    run = cbpfprof.record("--", workload("generics.rs"))

    hot = run.samples.where(lambda s: s.names[0].startswith("generics::shapes::fill"))
    assert hot.total > run.samples.total / 2
    assert len({sample.frames[0].system_name for sample in hot}) == 2


def test_rust_v0_names_keep_their_type_arguments(cbpfprof, workload, tool):
    tool("rustc")
    run = cbpfprof.record("--", workload("generics.rs", "-Csymbol-mangling-version=v0"))

    expected = {"generics::shapes::fill::<u8>", "generics::shapes::fill::<u64>"}
    assert expected <= leaf_names(run.samples)


@pytest.mark.parametrize("unloaded", [False, True], ids=["still loaded", "unloaded again"])
def test_a_bpf_program_loaded_during_the_run_has_its_name(cbpfprof, workload, spawn, unloaded):
    program = workload("places")
    with cbpfprof.recording("-a") as run:
        target = spawn(program, "bpf", 300).at_gate()
        if unloaded:
            target.finish()

    assert run.samples.where(lambda s: s.names[0].endswith("late_comer")).total > 75


def test_a_stripped_static_function_never_takes_a_neighbours_name(cbpfprof, workload, tmp_path):
    full = workload("plugin", "-shared", "-fPIC", "-fno-toplevel-reorder")
    table = subprocess.check_output(["nm", "-nS", full], text=True)
    start = re.findall(r"exported_neighbour\n(\w+) \w+ t plugin_hot\n", table)[0]
    library = tmp_path / "libplugin.so"
    subprocess.run(["strip", "-o", library, full], check=True)

    run = cbpfprof.record("--", workload("plugin_host"), 1, 100, library, library)

    assert run.samples.under("exported_neighbour").total == 0
    hot = run.samples.where(lambda s: s.names[1:2] == ["plugin_run"])
    assert hot.total > 100
    assert leaf_names(hot) == {f"libplugin.so+{int(start, 16):#x}"}


def corrupt(image, fault):
    """Damages only what the kernel does not read, so the program still runs."""
    (table,), (count,) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<H", image, 60)
    headers = range(table, table + 64 * count, 64)
    symtab = next(at for at in headers if struct.unpack_from("<I", image, at + 4) == (2,))
    offset, size = struct.unpack_from("<QQ", image, symtab + 24)
    match fault:
        case "section table past the end":
            struct.pack_into("<Q", image, 40, 1 << 62)
        case "cut short":
            del image[offset + size // 2 :]
        case "huge symbol table":
            struct.pack_into("<Q", image, symtab + 32, 24 << 40)
        case "no string table":
            struct.pack_into("<I", image, symtab + 40, 0xFFFF)
        case "garbage symbols":
            image[offset : offset + size] = b"\xff" * size
    return image


def test_corrupt_files_cost_only_their_own_names(cbpfprof, workload, spawn, tmp_path):
    faults = ["section table past the end", "cut short", "huge symbol table"]
    faults += ["no string table", "garbage symbols"]
    healthy, original = workload("spin"), workload("spin", "-DHOT=damaged")
    with cbpfprof.recording("-a") as run:
        for index, fault in enumerate(faults):
            path = shutil.copy(original, tmp_path / f"bad{index}")
            path.write_bytes(corrupt(bytearray(original.read_bytes()), fault))
            spawn(path, 100).finish()
        spawn(healthy, 100).finish()

    assert run.samples.under("hot", "main").total > 50
    for index, fault in enumerate(faults):
        own = re.compile(rf"bad{index}\+0x[0-9a-f]+|damaged")
        samples = run.samples.where(comm=f"bad{index}")
        assert sum(s.count for s in samples if own.fullmatch(s.names[0])) > 50, (fault, samples)
