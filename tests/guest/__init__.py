"""Runs commands under other kernels and architectures, in QEMU. See docs/testing.md."""
