"""The share of stacks that do not reach their thread's entry, on real programs at 997 Hz.

Each program that is installed starts during a run of its own. A stack is whole if its root frame
lies at its file's entry point or after a clone system call, whatever the profiler says. Where the
others end is printed. PROGRAMS="node java" in the environment picks some.
"""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness.pprof import Profile
from harness.programs import DISTRIBUTION_PROGRAMS
from harness.stacks import misses, whole_share
from harness.workloads import ROOT, SOURCES

from ._common import PROGRAM, Figure

SHOWN_MISSES = 6
CHURN_JS = """
let total = 0;
for (const end = Date.now() + 2000; Date.now() < end; ) {
    const rows = Array.from({length: 5000}, (_, i) => ({key: "k" + i * 7919 % 5003, i}));
    total += JSON.parse(JSON.stringify(rows)).sort((a, b) => a.key < b.key ? -1 : 1).length;
}
"""
FILES = {
    "churn.js": CHURN_JS,
    "page.html": f"<script>{CHURN_JS} document.write('<p>text'.repeat(3000))</script>",
    "Churn.java": """
        public class Churn {
            public static void main(String[] arguments) {
                var map = new java.util.TreeMap<String, Integer>();
                for (int i = 0; i < 3000000; i++) map.merge("k" + i % 50021, 1, Integer::sum);
            }
        }""",
    "match.cc": """
        #include <regex>
        int main() { return std::regex_match("ab", std::regex("a+b")); }""",
    "nginx.conf": """
        daemon off; pid nginx.pid; events {}
        http {
            access_log access.log; gzip on; client_body_temp_path .; proxy_temp_path .;
            fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
            server { listen 127.0.0.1:PORT; root .; }
        }""",
}
POSTGRES = """
    bin=$(ls -d /usr/lib/postgresql/*/bin | tail -n 1); mkdir -m 777 pg; cd pg
    exec setpriv --reuid 65534 --regid 65534 --clear-groups sh -ec "
        $bin/initdb --no-sync -U bench data
        $bin/pg_ctl -D data -o '-k $PWD -h \\"\\" -F' -w start
        export PGHOST=$PWD PGUSER=bench PGPORT=5432
        $bin/pgbench -i postgres; $bin/pgbench -c 2 -T 2 postgres; $bin/pg_ctl -D data stop"
"""
ENCODE = "ffmpeg -f lavfi -i testsrc2=size=640x480,noise=alls=8:allf=t,trim=duration"
CC = f"-O2 -s -D_GNU_SOURCE '{SOURCES}'"
MUSL = f"musl-gcc -fno-asynchronous-unwind-tables {CC}/library_calls.c"
# What runs first, and is not profiled.
PREPARATIONS = {
    "dav1d": f"{ENCODE}=1 -c:v libsvtav1 -preset 9 -crf 25 -svtav1-params film-grain=8 av1.mkv",
    "GMP": f"cc {CC}/numbers.c -lgmp -o gmp",
    "OpenBLAS": f"cc -DBLAS {CC}/numbers.c -lopenblas -o blas",
    "musl-static": f"{MUSL} -static -o musl-static",
    "musl-pie": f"{MUSL} -pie -o musl-pie",
}
MUST_PERCENT = dict.fromkeys(DISTRIBUTION_PROGRAMS, 1)
MUST_PERCENT |= dict.fromkeys(["x264", "x265", *PREPARATIONS], 2) | {"rustc": 3}
# name: the programs that it needs, and a script that runs in a folder with FILES.
SCRIPTS = {
    "postgres": ("pgbench /usr/lib/postgresql", POSTGRES),
    "redis": (
        "redis-server redis-benchmark",
        """redis-server --port 0 --unixsocket redis.sock --save '' &
        until [ -S redis.sock ]; do kill -0 $!; sleep 0.1; done
        redis-benchmark -s redis.sock -q -n 100000 -P 16 -t set,get,lpush,zadd; kill $!; wait""",
    ),
    "nginx": (
        "nginx wrk",
        """nginx -p "$PWD" -e stderr -c nginx.conf &
        until [ -s nginx.pid ]; do kill -0 $!; sleep 0.1; done
        wrk -t 1 -d 2 -H 'Accept-Encoding: gzip' "http://127.0.0.1:$PORT/page.html"
        kill $!; wait""",
    ),
    "g++": ("g++", "g++ -O1 match.cc -o match"),
    "clang": ("clang++", "clang++ -O1 -c match.cc"),
    "rustc": ("rustc", f"for n in 0 1 2 3; do rustc -Copt-level=$n '{SOURCES}/generics.rs'; done"),
    "ripgrep (Rust)": ("rg", r"for n in 4 5 6 7; do rg -c '\w{'$n'}\s+\d' /usr/include; done"),
    "gdb (C++)": ("gdb", f"for n in 1 2 3; do gdb -nx -batch -ex 'info types' '{PROGRAM}'; done"),
    "go build": ("go", "GOCACHE=$PWD/cache GOPROXY=off GOTOOLCHAIN=local go build strconv"),
    "chromium": (
        "chromium",
        """unshare --net chromium --headless --no-sandbox --disable-gpu --user-data-dir=chromium \
            --screenshot=page.png "file://$PWD/page.html" """,
    ),
    "node": ("node", "node churn.js"),
    "java": ("java javac", "java Churn.java"),
    "perl": ("perl", """perl -e '$h{$_ % 9973} = join ",", sort split //, $_ for 1 .. 1e6'"""),
    "git": (
        "git",
        f"""git init -q repository; cd repository; cp -r '{ROOT}/userspace' /usr/include/linux .
        git add .; git -c user.name=a -c user.email=a@localhost commit -qm a
        git gc --aggressive""",
    ),
    "openssl": (
        "openssl",
        """openssl speed -seconds 1 -bytes 4096 sha256 sha512 rsa2048 ecdhp256 ecdhx25519
        for cipher in aes-128-gcm chacha20-poly1305; do
            openssl speed -seconds 1 -bytes 4096 -evp $cipher
        done""",
    ),
    "zstd": ("zstd", "zstd -T2 -15 </usr/bin/python3 | zstd -d"),
    "x264": ("ffmpeg", f"{ENCODE}=4 -c:v libx264 x264.mp4"),
    "x265": ("ffmpeg", f"{ENCODE}=2 -c:v libx265 x265.mp4"),
    "dav1d": ("ffmpeg", "ffmpeg -c:v libdav1d -stream_loop 30 -i av1.mkv -f null -"),
    "GMP": ("cc", "./gmp 50000 2000"),
    "OpenBLAS": ("cc", "./blas 300 1000"),
    "musl-static": ("musl-gcc", "./musl-static 30000"),
    "musl-pie": ("musl-gcc", "./musl-pie 30000"),
    "bash": ("bash", """bash -c 'for i in {1..1000}; do x=$(/bin/echo "${x: -9}$i"); done'"""),
}


def missed_percent(folder: Path, name: str, script: str) -> float:
    flags = ["-F", "997", "--pprof", folder / "out.pb.gz", "--stats", folder / "stats"]
    result = subprocess.run(
        [PROGRAM, *flags, "--", "sh", "-ec", script],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        timeout=300,
    )
    if result.returncode != 0:
        raise RuntimeError(f"{name} failed: {result.stderr.decode(errors='replace')}")
    samples = Profile(folder / "out.pb.gz").samples
    stats = json.loads((folder / "stats").read_text())
    reasons = {key: count for key, count in (stats["truncated"] | stats["lost"]).items() if count}
    print(f"{name}: {samples.total} samples {reasons or ''}", file=sys.stderr)
    for place, count in misses(samples)[:SHOWN_MISSES]:
        print(f"{count:8} {place}", file=sys.stderr)
    return 100 * (1 - whole_share(samples))


def measure(folder: Path) -> Iterator[Figure]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = os.environ["PORT"] = str(unused.getsockname()[1])
    folder.chmod(0o755)  # servers give up root
    for name, text in FILES.items():
        (folder / name).write_text(text.replace("PORT", port))

    scripts = {name: (argv[0], shlex.join(argv)) for name, argv in DISTRIBUTION_PROGRAMS.items()}
    picked = os.environ.get("PROGRAMS", "").split()
    for name, (needs, script) in (scripts | SCRIPTS).items():
        if picked and name.split()[0] not in picked:
            continue
        if not all(shutil.which(need) or os.path.exists(need) for need in needs.split()):
            print(f"{name}: skipped: needs {needs}", file=sys.stderr)
            continue
        if name in PREPARATIONS:
            subprocess.run(
                ["sh", "-c", PREPARATIONS[name]],
                cwd=folder,
                capture_output=True,
                stdin=subprocess.DEVNULL,
                check=True,
            )
        percent = missed_percent(folder, name, script)
        must = MUST_PERCENT.get(name)
        yield Figure(f"stacks that are not whole: {name}", "%", [percent], must, goal=0.1)
