"""Python stacks that are known in advance. Arguments: seconds of CPU for each scene, and scenes.

It prints "ready" and waits for a line first. A comment that starts with "at" names its line."""

import os
import sys
import threading
import time

SECONDS = float(sys.argv[1])


def turns(seconds=SECONDS):
    deadline = time.thread_time() + seconds
    while time.thread_time() < deadline:
        yield


def burn(count=20_000):
    total = 0
    for number in range(count):  # at loop
        total += number * number  # at sum
    return total


class Shelf:
    def weigh(self, item):
        return burn(100_000) + item  # at weigh

    def order(self):
        return sorted(range(4), key=self.weigh)  # at order


def callback():
    def inner():
        Shelf().order()  # at inner

    for _ in turns():
        inner()  # at callback


def produce():
    for _ in turns():
        yield burn(200_000)


def relay():
    yield from produce()


def generators():
    for _ in relay():
        pass


async def fetch():
    await asyncio.sleep(0)
    burn(200_000)


async def handle():
    for _ in turns():
        await fetch()


def coroutines():
    asyncio.run(handle())


class Made:
    def __init__(self):
        burn(2_000)


def constructors():
    for _ in turns():
        for _ in range(100):
            Made()


def größe():
    计算()


def 计算():
    𠀀()


def 𠀀():
    burn(200_000)


def names():
    for _ in turns():
        größe()


def with_gil():
    for _ in turns():
        burn(200_000)


def without_gil():
    block = bytes(16 << 20)
    for _ in turns():
        hashlib.sha256(block)


def threads():
    done = threading.Event()
    busy = [threading.Thread(target=work) for work in (with_gil, without_gil)]
    idle = [threading.Thread(target=done.wait) for _ in range(20)]
    for thread in busy + idle:
        thread.start()
    for thread in busy:
        thread.join()
    done.set()


def crew_member(work):
    with open("/proc/thread-self/comm", "w") as name:
        name.write(work.__name__)
    for _ in turns():
        work()  # at crew


def crew():
    """Threads that run the same code at once, each named after the function that it calls."""
    members = [threading.Thread(target=crew_member, args=[work]) for work in (heavy, medium, light)]
    for thread in members:
        thread.start()
    for thread in members:
        thread.join()


def forked():
    if not os.fork():
        with_gil()
        os._exit(0)
    os.wait()


def far_lines():
    """Steps between lines and between offsets that do not fit a byte, forwards and backwards."""
    filler = "; ".join(["x = 1"] * 300)
    gap = "\n" * 1000
    source = f"def far():\n {filler}\n{gap} max({gap}0,\n near())\n burn(1)"
    space = {"near": lambda: burn(100_000), "max": lambda *_: burn(100_000), "burn": burn}
    exec(compile(source, "far.py", "exec"), space)
    for _ in turns():
        space["far"]()


def recycled():
    """Each function is freed before the next is made, and its number is also its thread's name."""
    for number, _ in enumerate(turns()):
        space = {"burn": burn}
        exec("\n" * 20 + f"def made_{number}():\n    burn(300_000)", space)
        with open("/proc/thread-self/comm", "w") as name:
            name.write(f"made_{number}")
        space.pop(f"made_{number}")()


def refiled():
    """Likewise, but it is the file that has the number."""
    for number, _ in enumerate(turns()):
        space = {"burn": burn}
        source = "\n" * 20 + "def template():\n    burn(300_000)"
        exec(compile(source, f"page_{number}", "exec"), space)
        with open("/proc/thread-self/comm", "w") as name:
            name.write(f"page_{number}")
        space.pop("template")()


def heavy():
    burn(60_000)


def medium():
    burn(30_000)


def light():
    burn(10_000)


def shares():
    for _ in turns():
        heavy()
        medium()
        light()


# Not every CPython under test has these, or can load their C parts.
if "coroutines" in sys.argv:
    import asyncio
if "threads" in sys.argv:
    import hashlib
print("ready", flush=True)
sys.stdin.readline()
for scene in sys.argv[2:]:
    globals()[scene]()  # at module
os._exit(0)  # the interpreter's shutdown is no part of a scene
