"""What the scripts in tests/workloads/php are known to do, for the tests of both architectures."""

import re

from .pprof import Sample, Samples
from .workloads import SOURCES

SCRIPTS = SOURCES / "php"
OPCACHE = ["opcache.enable_cli=1", "opcache.file_update_protection=0"]
MODES = {
    "plain": [],
    "opcache": [*OPCACHE, "opcache.jit=disable"],
    "tracing_jit": [*OPCACHE, "opcache.jit_buffer_size=8M", "opcache.jit=tracing"],
    "function_jit": [*OPCACHE, "opcache.jit_buffer_size=8M", "opcache.jit=function"],
}


def line_of(script: str, tag: str) -> int:
    lines = (SCRIPTS / script).read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"// tag: {tag}"))


def at(function: str, tag: str, script: str = "included.php") -> tuple[str, str, int]:
    return function, str(SCRIPTS / script), line_of(script, tag)


LEAF = "Shop\\Orders\\größe"
CLOSURE = f"Shop\\Orders\\Basket::{{closure:{line_of('included.php', 'closure starts')}}}"
CALLERS = [
    at("Shop\\Orders\\Basket::weigh", "weigh"),
    ("array_map", "", 0),
    at(CLOSURE, "closure"),
    ("usort", "", 0),
    at("Shop\\Orders\\Basket::sort", "sort"),
    at("Shop\\Orders\\inner", "inner"),
    at("Shop\\Orders\\middle", "middle"),
    at("Shop\\Orders\\outer", "outer"),
    at("Shop\\Orders\\run", "run"),
    at("{file:included.php}", "included"),
    at("{file:chain.php}", "require", "chain.php"),
]


# The same chain among the native frames that run it.
ORDER = [LEAF, "Shop\\Orders\\Basket::weigh", "execute_ex", "zend_call_function", "array_map"]
ORDER += [CLOSURE, "execute_ex", "zend_call_function", "usort", "Shop\\Orders\\inner"]
ORDER += ["execute_ex", "zend_generator_resume", "{file:chain.php}", "execute_ex"]
ORDER += ["zend_execute"]


def php_frames(sample: Sample) -> list[tuple[str, str, int]]:
    own = [f for f in sample.frames if f.mapping and f.mapping.path == "[interpreted]"]
    return [(frame.name, frame.file, frame.line) for frame in own]


def php_names(sample: Sample) -> list[str]:
    return [name for name, _, _ in php_frames(sample)]


def in_order(names: list[str], wanted: list[str]) -> bool:
    rest = iter(names)
    return all(name in rest for name in wanted)


def in_script(samples: Samples) -> Samples:
    """Those of the interpreter's loop or of the JIT's code, whether they have PHP frames or not."""
    return samples.where(lambda s: {"execute_ex", "[anon]"} & set(s.names))


ANCHORS = {"execute_ex", "zend_call_function", "zend_generator_resume", "zend_fiber_switch_context"}
CALLBACK = "zend_call_function execute_ex"
FIBER = f"zend_fiber_switch_context {CALLBACK}"
IN_TASK = f"resume Fiber::resume {FIBER} task"
PONG = f"ping Fiber::resume {FIBER} pong Fiber::suspend zend_fiber_switch_context"

# By a frame that tells the way, all that can follow `repeat`.
PLACES = {
    "md5": "hash_all array_map zend_call_function md5",
    "in_callback": f"map_maps array_map zend_call_function array_map {CALLBACK} in_callback",
    "in_generator": "iterate Generator::current zend_generator_resume execute_ex"
    " outer middle inner in_generator",
    "in_destructor": f"map_guarded array_map {CALLBACK} {CALLBACK} Guard::__destruct in_destructor",
    "in_attribute": f"annotate ReflectionAttribute::newInstance {CALLBACK}"
    " Slow::__construct in_attribute",
    "in_fiber": f"{IN_TASK} in_fiber",
    "in_nested_fiber": f"{IN_TASK} Fiber::start {FIBER} in_nested_fiber",
}


def outline(sample: Sample) -> str:
    """PHP's frames and the native ones that call or run them, from the root."""
    shown = {*ANCHORS, *php_names(sample), "[truncated]"}
    names = " ".join(name for name in reversed(sample.names) if name in shown)
    # A callback is in the list of calls a little before its loop starts.
    return re.sub(r"zend_call_function (?!md5)(\S+)(?<!execute_ex)$", rf"{CALLBACK} \1", names)
