#!/bin/sh
set -eu
root=$(dirname "$(readlink -f "$(command -v dotnet)")")
cd "$1"
cat >Spin.cs <<'END'
using System.Runtime.CompilerServices;
class Spin
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long inner(int count) { long sum = 0; while (count-- > 0) sum += count; return sum; }
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long middle<T>(T[] items) => inner(items.Length * 1000) + 1;
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long outer() => middle(new string[10]) + 1;
    static void Main() { while (true) outer(); }
}
END
cat >Spin.runtimeconfig.json <<'END'
{"runtimeOptions": {"rollForward": "LatestMajor",
    "framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"}}}
END
# Each method keeps its first code.
export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_TC_CallCounting=0
for compiler in "$root"/sdk/*/Roslyn/bincore/csc.dll; do :; done
for library in "$root"/packs/Microsoft.NETCore.App.Ref/*/ref/*/System.Runtime.dll; do :; done
dotnet "$compiler" -nologo -noconfig -optimize -debug:embedded -out:Spin.dll -r:"$library" Spin.cs
exec dotnet exec Spin.dll
