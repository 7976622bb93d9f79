"""Functions of each kind, each of which spins.

Argument: seconds of CPU for each. A comment gives the name that CPython's compiler gives the
function. It starts with "bare" where that cannot be derived before 3.11."""

import functools
import os
import sys
import time

# So that none runs only before sampling has begun, or only just before the process ends.
ROUNDS = 4


def spin():
    deadline = time.thread_time() + float(sys.argv[1]) / ROUNDS
    while time.thread_time() < deadline:
        sum(range(1000))


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        spin()  # is logged.<locals>.wrapper
        return function(*arguments)

    return wrapper


def closed(function):
    return lambda *arguments: function(*arguments)


def borrowed(self):
    spin()  # is borrowed


class Shelf:
    lent = borrowed

    def order(self):
        spin()  # is Shelf.order

    def __hidden(self):
        spin()  # is Shelf.__hidden

    def nests(self):
        self.__hidden()
        first = [spin() for _ in "x"]  # is Shelf.nests.<locals>.<listcomp>
        second = [spin() for _ in "x"]  # is Shelf.nests.<locals>.<listcomp>

        class Local:
            def order(self):
                spin()  # is Shelf.nests.<locals>.Local.order

        return first, second, Local().order()

    @staticmethod
    def static():
        spin()  # is Shelf.static

    @classmethod
    def made(cls):
        spin()  # is Shelf.made

    @property
    def size(self):
        spin()  # is Shelf.size

    @size.setter
    def size(self, _):
        spin()  # is Shelf.size

    @functools.cached_property
    def once(self):
        spin()  # is Shelf.once

    @staticmethod
    @functools.lru_cache
    def cached():
        spin()  # is Shelf.cached

    @closed
    @logged
    def wrapped(self):
        spin()  # is Shelf.wrapped

    def patched(self):
        pass

    def copied(self):
        pass

    def moved(self):
        pass

    class Row:
        def order(self):
            spin()  # is Shelf.Row.order


class Drawer(Shelf):
    shared = Shelf.order

    @functools.wraps(Shelf.order)
    def order(self):
        spin()  # bare Drawer.order

    def renamed(self):
        spin()  # bare Drawer.renamed

    renamed.__qualname__ = "Shelf.renamed"

    def moved(self):
        spin()  # bare Drawer.moved


@functools.wraps(Shelf.patched)
def patched(self):
    spin()  # is patched


def copied(self):
    spin()  # is copied


# These two are as functools.wraps has them just before it sets __wrapped__.
ORIGINALS = Shelf.copied, Shelf.moved
copied.__qualname__, Drawer.moved.__qualname__ = (original.__qualname__ for original in ORIGINALS)
Shelf.patched, Shelf.copied, Shelf.moved = patched, copied, Drawer.moved


def all_kinds():
    shelf, drawer = Shelf(), Drawer()
    shelf.cached.cache_clear()
    shelf.size = shelf.size, shelf.once
    for name in ("lent", "nests", "static", "made", "cached", "wrapped", "patched"):
        getattr(shelf, name)()
    for call in (
        drawer.shared,
        drawer.order,
        drawer.renamed,
        Shelf.Row().order,
        shelf.copied,
        shelf.moved,
    ):
        call()


print("ready", flush=True)
sys.stdin.readline()
for _ in range(ROUNDS):
    all_kinds()
os._exit(0)
