"""The benchmarks. Each public module has a measure() that yields figures; see __main__.py."""
