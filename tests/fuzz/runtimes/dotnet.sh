#!/bin/sh
set -eu
root=$(dirname "$(readlink -f "$(command -v dotnet)")")
source=$(dirname "$(readlink -f "$0")")/../../workloads/dotnet/Spin.cs
cd "$1"
cat >Spin.runtimeconfig.json <<'END'
{"runtimeOptions": {"rollForward": "LatestMajor",
    "framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"}}}
END
# Each method keeps its first code.
export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_TC_CallCounting=0
for compiler in "$root"/sdk/*/Roslyn/bincore/csc.dll; do :; done
for library in "$root"/packs/Microsoft.NETCore.App.Ref/*/ref/*/System.Runtime.dll; do :; done
dotnet "$compiler" -nologo -noconfig -optimize -debug:embedded -out:Spin.dll -r:"$library" "$source"
exec dotnet exec Spin.dll
