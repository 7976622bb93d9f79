/* The few kernel types that our BPF objects read, as a BTF file of their own.
 *
 * For each object that it loads, libbpf would parse the kernel's 5 MB of types again, and search
 * all of them for each of ours. That takes as long as the verifier does. */
#pragma once

#include "base/error.h"

struct btf;

/* A zeroed one is closed. */
struct kernel_btf {
    int fd;
    char path[sizeof("/proc/self/fd/2147483647")]; /* for libbpf's btf_custom_path */
};

/* It is empty until it is filled, which has to be before an object is loaded. */
MUST_USE struct error *kernel_btf_open(struct kernel_btf *excerpt);
void kernel_btf_close(struct kernel_btf *excerpt);

/* With each of the kernel's types that has the name of one of `ours`. Members keep their places
 * and sizes, but pointers point at void, and types get other ids. */
MUST_USE struct error *kernel_btf_fill(struct kernel_btf *excerpt, const struct btf *ours);
