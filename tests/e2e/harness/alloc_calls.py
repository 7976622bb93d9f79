"""The right answers for the workload alloc_calls.c: the four heap values of each function."""

from .pprof import Samples

SIZES = 64 + 5120 + (3 << 20)
PIECE = 64 << 10
WAYS = ["by_malloc", "by_calloc", "by_aligned_alloc", "by_memalign", "by_posix_memalign"]
WAYS += ["by_realloc", "by_reallocarray", "despite_failure"]
CALLS = dict.fromkeys(WAYS, (30, 10 * SIZES, 3, SIZES))
CALLS |= {"to_be_grown": (30, 240, 0, 0), "in_child": (1, 777, 0, 0)}


def values_at(samples: Samples, leaf: str) -> tuple[int, ...]:
    rows = [sample.values for sample in samples if sample.names[:1] == [leaf]]
    return tuple(map(sum, zip(*rows, strict=True)))
