"""What the Ruby workloads' stacks have to be, on either architecture."""

from .pprof import Sample, Samples
from .workloads import SOURCES

SCRIPTS = SOURCES / "ruby"
YJIT = ["--yjit", "--yjit-call-threshold=1", "--yjit-exec-mem-size=8"]
SPIN = "Object#spin"
LEAF = "Shop::Scale#größe"

# The chain of chain.rb from its leaf: a frame, and its line's file and tag.
CHAIN = [
    (LEAF, "chain.rb", "leaf"),
    ("Shop::Shelf#weigh", "chain.rb", "weigh"),
    ("block in Shop::Shelf#order", "chain.rb", "block"),
    ("Array#each", None, None),
    ("Enumerable#sort_by", None, None),
    ("Shop::Shelf#order", "chain.rb", "order"),
    ("block in Shop::Shelf.open", "chain.rb", "open"),
    ("Object#for_cpu_seconds", "clock.rb", "yield"),
    ("Shop::Shelf.open", "chain.rb", "open"),
    ("<main>", "chain.rb", "main"),
]

# With native frames that every build exports.
PLACES = ["block in Shop::Shelf#order", "rb_yield", "Array#each", "rb_block_call_kw"]
PLACES += ["Enumerable#sort_by", "Shop::Shelf#order", "<main>", "ruby_run_node"]

# The callers of `spin` in tasks.rb.
TASKS = {
    ("Object#in_main", "<main>"),
    ("Object#in_thread", "block in <main>"),
    ("Object#in_other_thread", "block in <main>"),
    ("Object#in_fiber", "block in <main>"),
    ("Object#in_thread_fiber", "block (2 levels) in <main>"),
    ("Object#in_enumerator", "block in <main>", "Enumerator::Generator#each", "Enumerator#each"),
    ("Object#in_child", "block in <main>", "Kernel#fork", "<main>"),
}


def line_of(script: str, tag: str) -> int:
    lines = (SCRIPTS / script).read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"# tag: {tag}"))


def ruby_frames(sample: Sample) -> list:
    return [
        frame
        for frame in sample.frames
        if frame.mapping and frame.mapping.path in ("[interpreted]", "//anon") and not frame.address
    ]


def ruby_names(sample: Sample) -> list[str]:
    """The workloads' namesakes are not told apart."""
    return [frame.name.split(" [")[0] for frame in ruby_frames(sample)]


def is_uncut(sample: Sample) -> bool:
    return "[truncated]" not in sample.names


def callers_of_spin(samples: Samples) -> set[tuple[str, ...]]:
    """A process's last samples may be read when it is gone."""
    stacks = (ruby_names(sample) for sample in samples.under(SPIN))
    return {tuple(n[n.index(SPIN) + 1 :]) for n in stacks if "[unknown]" not in n}


def _has_chain(sample: Sample) -> bool:
    """With the callers' lines, and each frame in its place in a whole stack."""
    rest = iter(sample.names)
    return (
        ruby_names(sample) == [name for name, _, _ in CHAIN]
        and all(
            (frame.file, frame.line) == (str(SCRIPTS / script), line_of(script, tag))
            for frame, (_, script, tag) in zip(ruby_frames(sample)[1:], CHAIN[1:], strict=True)
            if script
        )
        and all(name in rest for name in PLACES)
        and is_uncut(sample)
    )


def with_chain(samples: Samples) -> Samples:
    """`samples` are those of a LocatedProfile."""
    return samples.where(_has_chain)
