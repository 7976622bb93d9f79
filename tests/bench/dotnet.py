"""How far the shares of .NET methods are from those that the runtime's own sampler reports.

cbpfprof and EventPipe sample one run of the C# compiler, on one thread. EventPipe samples by the
wall clock, so cbpfprof runs with `--wall`. A method's share is that of the time in which it is
anywhere on the stack, of the time under the compiler's `Run`. Compared are the methods to which
either gives 1% or more, but for the polls in which EventPipe stops a thread.
"""

import os
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness import eventpipe
from harness.dotnet import COMPILER_VARIABLES, compiler, installations
from harness.pprof import Profile

from ._common import PROGRAM, Figure, Unavailable

ROUNDS = 3
CLASSES = 400
LEAST_SHARE = 0.01
ROOT = "Microsoft.CodeAnalysis.CommonCompiler.Run"
SOURCE = """
class Shelf%d {
    System.Collections.Generic.Dictionary<string, int> prices = new();
    public async System.Threading.Tasks.Task<int> Total(string[] names) {
        await System.Threading.Tasks.Task.Yield();
        return names.Where(prices.ContainsKey).Select(name => prices[name] * name.Length).Sum();
    }
}"""


def shares(stacks: Iterable[tuple[list[str], int]]) -> dict[str, float]:
    times_ns: Counter[str] = Counter()
    for names, ns in stacks:
        if ROOT in names:
            times_ns.update(dict.fromkeys(names, ns))
    if times_ns[ROOT] < 10**9:
        raise RuntimeError(f"the compiler ran for only {times_ns[ROOT]} ns")
    return {name: ns / times_ns[ROOT] for name, ns in times_ns.items()}


def gaps(folder: Path, dotnet: Path) -> list[float]:
    """In points."""
    variables = COMPILER_VARIABLES | eventpipe.variables(folder / "nettrace")
    command = [PROGRAM, "--wall", "-F", "997", "--pprof", "profile.pb.gz", "--", dotnet]
    command += compiler("-parallel-", "-target:library", "Shelves.cs")
    subprocess.run(command, cwd=folder, check=True, env=os.environ | variables)

    theirs = shares(eventpipe.Trace(folder / "nettrace").samples)
    ours = shares(
        ([eventpipe.plain_name(name) for name in sample.names if "(" in name], sample.values[-1])
        for sample in Profile(folder / "profile.pb.gz").samples
    )
    methods = [name for name in ours | theirs if "." in name and "PollGC" not in name]
    pairs = [(ours.get(name, 0), theirs.get(name, 0)) for name in methods]
    return [100 * abs(a - b) for a, b in pairs if max(a, b) >= LEAST_SHARE]


def measure(folder: Path) -> Iterator[Figure]:
    if not any(any(path.parent.glob("sdk/*")) for path in installations().values()):
        raise Unavailable("no .NET SDK is installed")
    source = "using System.Linq;" + "".join(SOURCE % number for number in range(CLASSES))
    (folder / "Shelves.cs").write_text(source)
    for name, dotnet in installations().items():
        rounds = [gaps(folder, dotnet) for _ in range(ROUNDS)]
        near = [100 * sum(gap <= 3 for gap in each) / len(each) for each in rounds]
        yield Figure(f"{name}: largest gap to EventPipe", "points", list(map(max, rounds)), goal=3)
        yield Figure(f"{name}: methods within 3 points", "%", near, 97, more_is_better=True)
