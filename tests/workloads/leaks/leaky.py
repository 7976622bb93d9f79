"""leaky.py KIND [ROUNDS]: leaky.c in Python. KIND names the function that leaks."""

import sys

sessions: list[object] = []


def large() -> None:
    sessions.append(bytes(16384))  # leaks


def small() -> None:
    for _ in range(32):
        sessions.append(bytes(479))  # leaks


def extension() -> None:
    sys.modules["leaky_extension"].remember()  # leaks


def render() -> None:
    page = [bytes(479) for _ in range(8)]
    page.append(bytes(262144))


def serve() -> None:
    for _ in range(2048):
        render()
        leak()


leak = {"large": large, "small": small, "extension": extension}[sys.argv[1]]
if leak is extension:
    __import__("leaky_extension")
if sys.argv[2:]:
    for _ in range(int(sys.argv[2])):
        serve()
else:
    print("ready", flush=True)
    for _ in sys.stdin:
        serve()
        print("ready", flush=True)
