"""Finds .NET installations, and compiles C# by the SDK's compiler alone, with no NuGet."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from .workloads import SOURCES

DOTNET_SOURCES = SOURCES / "dotnet"
CASES = [DOTNET_SOURCES / f"{name}.cs" for name in ("Phase", "Chain", "Cases")]
CORE = "Microsoft.NETCore.App"
WEB = "Microsoft.AspNetCore.App"
COMPILER_VARIABLES = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    "DOTNET_ROLL_FORWARD": "Major",
}


def installations() -> dict[str, Path]:
    """Each one's `dotnet` by test id: the system's, and those of `make test-runtimes`."""
    found = {}
    if system := shutil.which("dotnet"):
        found["system"] = Path(system).resolve()
    if folder := os.environ.get("CBPFPROF_RUNTIMES"):
        for path in Path(folder).glob("dotnet-*/lib/dotnet/dotnet"):
            found[path.parents[2].name] = path
    return dict(sorted(found.items(), key=lambda item: _version(runtime_folder(item[1]))))


def _version(folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", folder.name)]


def runtime_folder(dotnet: Path) -> Path:
    """That of the runtime which our programs get: the newest."""
    return max(dotnet.parent.glob(f"shared/{CORE}/*"), key=_version)


def oldest_sdk() -> Path:
    """Its `dotnet`. What it compiles runs on every version."""
    with_sdk = [path for path in installations().values() if any(path.parent.glob("sdk/*"))]
    return with_sdk[0] if with_sdk else pytest.skip("no .NET SDK is installed")


def compiler(*arguments: object, framework: str | None = CORE) -> list[object]:
    """The arguments with which `dotnet` compiles C#."""
    root = oldest_sdk().parent
    command = [min(root.glob("sdk/*/Roslyn/bincore/csc.dll")), "-nologo", "-noconfig"]
    command += ["-optimize", "-unsafe", "-deterministic", *arguments]
    for name in {CORE, framework} if framework else ():
        if not (packs := sorted(root.glob(f"packs/{name}.Ref/*/ref/*"))):
            pytest.skip(f"the .NET SDK has no reference assemblies of {name}")
        command += [f"-r:{path}" for path in packs[0].glob("*.dll")]
    return command


def compile_csharp(output: Path, *arguments: object, framework: str = CORE) -> Path:
    command = [oldest_sdk(), *compiler(f"-out:{output}", *arguments, framework=framework)]
    subprocess.run(command, check=True, env=os.environ | COMPILER_VARIABLES)
    options = {
        "rollForward": "LatestMajor",
        "framework": {"name": framework, "version": "8.0.0"},
        "configProperties": {"System.Globalization.Invariant": True},
    }
    output.with_suffix(".runtimeconfig.json").write_text(json.dumps({"runtimeOptions": options}))
    return output


def compile_cases(folder: Path, debug: str = "portable") -> Path:
    return compile_csharp(folder / "Cases.dll", f"-debug:{debug}", *CASES)


def compile_plugins(folder: Path) -> None:
    for name in ("Even", "Odd"):
        flags = ["-target:library", f"-define:{name.upper()}"]
        compile_csharp(folder / f"{name}.dll", *flags, DOTNET_SOURCES / "Plugin.cs")


def make_single_file(assembly: Path, folder: Path) -> Path:
    """One program that holds the assembly, the framework and the runtime."""
    root = oldest_sdk().parent
    hosts = sorted(root.glob(f"packs/{CORE}.Host.*/*/runtimes/*/native/singlefilehost"))
    runtime = root / "shared" / CORE / hosts[0].parents[3].name if hosts else None
    if not runtime or not runtime.is_dir():
        pytest.skip("the .NET SDK has no host for single-file programs")
    return _bundle(assembly, folder, hosts[0], runtime)


def _bundle(assembly: Path, folder: Path, host: Path, runtime: Path) -> Path:
    library = shutil.copy(
        min(oldest_sdk().parent.glob("sdk/*/Microsoft.NET.HostModel.dll")), folder
    )
    bundler = compile_csharp(folder / "Bundle.dll", f"-r:{library}", DOTNET_SOURCES / "Bundle.cs")
    config = folder / assembly.with_suffix(".runtimeconfig.json").name
    options = {"configProperties": {"System.Globalization.Invariant": True}}
    config.write_text(json.dumps({"runtimeOptions": options}))
    files = [shutil.copy(assembly, folder), folder / "single", config, *runtime.glob("*.dll")]
    subprocess.run([oldest_sdk(), bundler, host, *files], check=True)
    return folder / "single" / assembly.stem


def arm64_runtimes() -> dict[str, Path]:
    """By test id, the folders that hold `singlefilehost` for arm64 and its framework."""
    folder = Path(os.environ.get("CBPFPROF_RUNTIMES", "/nonexistent"), "arm64")
    return {p.parent.name: p.parent for p in sorted(folder.glob("dotnet-*/singlefilehost"))}


def compile_for_arm64(runtime: Path, folder: Path, *sources: Path) -> Path:
    """A single-file program. It is compiled against the framework itself, which may be trimmed."""
    assembly = folder / f"{sources[-1].stem}.dll"
    flags = [f"-out:{assembly}", "-define:TRIMMED", "-debug:embedded"]
    flags += [f"-r:{runtime}/System.{name}.dll" for name in ("Private.CoreLib", "Console")]
    command = [oldest_sdk(), *compiler(*flags, *sources, framework=None)]
    subprocess.run(command, check=True, env=os.environ | COMPILER_VARIABLES)
    (folder / "parts").mkdir()
    return _bundle(assembly, folder / "parts", runtime / "singlefilehost", runtime)
