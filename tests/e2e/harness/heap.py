"""What the tests of heap profiles share."""

import os

import pytest

long = pytest.mark.skipif(
    not os.environ.get("CBPFPROF_ALL_HEAP"), reason="takes long: run `make test-heap`"
)
