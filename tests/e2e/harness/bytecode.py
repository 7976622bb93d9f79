"""What Java methods call, by `javap`: a truth for the callers in a profile."""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

from .pprof import Samples

# Made while the program runs, so no class file shows them or their calls.
GENERATED = re.compile(r"\$\$|LambdaForm|java\.lang\.invoke\.|\$Proxy|jdk\.internal\.reflect\.")


def split_name(name: str) -> tuple[str, str] | None:
    """The class and the method of a frame that is shown as certain."""
    match = re.fullmatch(r"([\w.$]+)\.([\w$<>]+)\(.*\)", name)
    return (match[1], match[2]) if match and not GENERATED.search(name) else None


def read_calls(java: str, class_path: Path, classes: set[str]) -> dict[tuple[str, str], set[str]]:
    """The names that each method calls; overloads are taken together."""
    javap = Path(java).resolve().with_name("javap")
    paths = f"{class_path}:{javap.parents[1]}/lib/tools.jar"  # the compiler, in Java 8
    command = [javap, "-p", "-c", "-cp", paths, *classes]
    text = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    calls: dict[tuple[str, str], set[str]] = defaultdict(set)
    owner = method = ""
    for line in text.splitlines():
        if match := re.match(r"(?:[\w-]+ )*(?:class|interface) ([\w.$]+)", line):
            owner = match[1]
        elif line == "  static {};":
            method = "<clinit>"
        elif re.match(r"  \S.*\(", line):
            name = re.findall(r"([\w.$]+)\(", line)[0]
            method = "<init>" if name == owner else name
        elif match := re.search(r": invoke.*// \w*Method (?:\S*\.)?\"?([\w$<>]+)\"?:", line):
            calls[owner, method].add(match[1])
    return calls


def judge_calls(java: str, class_path: Path, samples: Samples) -> tuple[int, dict[str, int]]:
    """Counts the calls between Java methods that the bytecode has, and lists the others."""
    edges: dict[tuple[tuple[str, str], tuple[str, str]], int] = defaultdict(int)
    for sample in samples:
        methods = [split_name(name) for name in sample.names]
        for callee, caller in zip(methods, methods[1:], strict=False):
            if callee and caller:
                edges[caller, callee] += sample.count
    calls = read_calls(java, class_path, {caller[0] for caller, _ in edges})
    false = {
        f"{'.'.join(caller)} > {'.'.join(callee)}": count
        for (caller, callee), count in edges.items()
        if callee[1] not in calls.get(caller, ())
    }
    return sum(edges.values()) - sum(false.values()), false
