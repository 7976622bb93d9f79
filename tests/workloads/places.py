"""Python stacks that are hard to place. Arguments: seconds of CPU for each scene, and scenes.

It prints "ready" and waits for a line first."""

import ctypes
import importlib
import json
import os
import sys
import time
import zlib
from pathlib import Path

SECONDS = float(sys.argv[1])
NUMBERS = json.dumps([1] * 20_000)


def same(text):
    return text


def parse():
    """The scanner in _json calls `same`, so that calls of the loop begin and end all the time."""
    json.loads(NUMBERS, parse_int=same)


def work():
    deadline = time.thread_time() + SECONDS
    while time.thread_time() < deadline:
        parse()


def shallow():
    work()


def descend(levels):
    return list(map(descend, [levels - 1])) if levels else work()


def deep():
    """More native frames than a stack may have."""
    descend(300)


def handler(connection, deadline):
    """The hub resumes it from a callback, from a timer and from a socket's watcher."""
    while time.thread_time() < deadline:
        parse()
        gevent.sleep(0)
        parse()
        gevent.sleep(0.001)
        parse()
        connection.send(b"x")
        connection.recv(1)
    connection.close()


def greenlets():
    deadline = time.thread_time() + SECONDS
    handlers = [gevent.spawn(handler, end, deadline) for end in gevent.socket.socketpair()]
    gevent.wait(handlers, count=1)


def frameless():
    """The greenlets run a function in C."""
    block = bytes(4 << 20)
    deadline = time.thread_time() + SECONDS
    while time.thread_time() < deadline:
        greenlet.greenlet(zlib.adler32).switch(block)


GUEST = f"""
import time
def guest():
    deadline = time.thread_time() + {SECONDS}
    while time.thread_time() < deadline:
        sum(number for number in range(20_000))
guest()
"""


def host():
    interpreters.run_string(other, GUEST)


def second():
    """Runs the guest in the other CPython that SECOND_LIBPYTHON names."""
    library.PyRun_SimpleString(GUEST.encode())


if "second" in sys.argv:
    path = Path(os.environ["SECOND_LIBPYTHON"])
    os.environ["PYTHONHOME"] = str(path.parent.parent)
    library = ctypes.PyDLL(path, os.RTLD_DEEPBIND)
    library.Py_Initialize()
if "greenlets" in sys.argv:
    import gevent.socket
if "frameless" in sys.argv:
    import greenlet
if "host" in sys.argv:
    name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    interpreters = importlib.import_module(name)
    other = interpreters.create()
print("ready", flush=True)
sys.stdin.readline()
for scene in sys.argv[2:]:
    globals()[scene]()
os._exit(0)  # the interpreter's shutdown is no part of a scene
