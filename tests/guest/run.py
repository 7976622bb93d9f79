"""Runs one command in a guest: PYTHONPATH=tests python3 -m guest.run --kernel 5.10 -- uname -r"""

import argparse
import shlex
import sys
from pathlib import Path

from .kernel import SUITES, Kernel
from .machine import Guest


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", choices=SUITES, default="6.1")
    parser.add_argument("--arch", choices=("amd64", "arm64"), default="amd64")
    parser.add_argument("--root", type=Path, default=Path("/"))
    parser.add_argument("--scratch", type=Path, help="a folder that the guest can write")
    parser.add_argument("--cpus", type=int, default=1)
    parser.add_argument("--memory-mib", type=int, default=2048)
    parser.add_argument("--timeout-s", type=int, default=600)
    for words in ("--kernel-arguments", "--qemu-arguments", "--modules"):
        parser.add_argument(words, type=shlex.split, default=[], metavar="WORDS")
    parser.add_argument("command", nargs="+")
    options = vars(parser.parse_args())
    kernel, command = Kernel(options.pop("kernel"), options.pop("arch")), options.pop("command")
    cwd = Path.cwd() if options["root"] == Path("/") else Path("/")
    return Guest(kernel, **options).run(command, cwd)


if __name__ == "__main__":
    sys.exit(main())
