#!/bin/sh
# run.sh FOLDER NAME SECONDS [FLAG...]: fuzzes one target for that much CPU time, and prints a line.
set -u

folder=$(realpath "$1") name=$2 seconds=$3
shift 3
work=$folder/$name
log=$work/log
mkdir -p "$work/corpus" "$work/findings"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

dictionary=$(dirname "$0")/$name.dict
[ ! -f "$dictionary" ] || set -- -dict="$dictionary" "$@"

# The target has its own limits, in CPU time. A small quarantine keeps it in the CPU's cache.
TMPDIR=$scratch FUZZ_SECONDS=$seconds UBSAN_OPTIONS=print_stacktrace=1 \
    ASAN_OPTIONS=quarantine_size_mb=16:malloc_context_size=8 "$folder/fuzz_$name" \
    -timeout=0 -report_slow_units=1000000 -reload=0 -entropic_scale_per_exec_time=1 \
    -print_final_stats=1 -print_funcs=0 -artifact_prefix="$work/findings/" "$@" \
    "$work/corpus" "$work/seeds" </dev/null >"$log" 2>&1
status=$?

last() {
    sed -n "s/$1/\\1/p" "$log" | tail -n 1
}

printf '%-8s %9s runs %6s edges %5s CPU seconds\n' "$name" \
    "$(last '^stat::number_of_executed_units: *\([0-9]*\)')" \
    "$(last '^#.* cov: \([0-9]*\).*')" "$(last '^cpu_seconds: \([0-9]*\)')"
[ "$status" -ne 0 ] || exit 0

grep -m 1 '^SUMMARY' "$log" >&2
echo "$name failed with status $status: see $log" >&2
finding=$(last '.*Test unit written to \(.*\)')
[ -z "$finding" ] || echo "Replay it with: $folder/fuzz_$name $finding" >&2
exit 1
