"""Spins under 30 distinct Python frames, the module's among them. Argument: seconds."""

import sys
import time

FRAMES = 30


def spin(deadline):
    while time.monotonic() < deadline:
        for _ in range(100_000):
            pass


callee = "spin"
for level in range(FRAMES - 2):
    # As in a source file, each starts on a line of its own.
    exec("\n" * (20 + 3 * level) + f"def descend_{level}(deadline):\n    {callee}(deadline)")
    callee = f"descend_{level}"
print("ready", flush=True)
globals()[callee](time.monotonic() + float(sys.argv[1]))
