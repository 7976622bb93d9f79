#!/bin/sh
# Runs CPython for ever in a known chain of calls. The argument is a scratch folder.
cat >"$1/chain.py" <<'END'
class Shelf:
    def inner(self, count):
        while True:
            count = (count + 1) % 200

    def middle(self):
        return sorted([1], key=self.inner)


def outer():
    Shelf().middle()


outer()
END
exec python3 "$1/chain.py"
