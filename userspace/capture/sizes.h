/* How large the BPF maps and the rings are, for a host and a rate. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SIZES_MAX_OUTDATED_LAYOUTS 16

struct sizes_wanted {
    uint32_t possible_cpus; /* a map cannot grow when a CPU comes online */
    uint64_t period_ns;
    bool expects_bursts;
    bool samples_waits;
};

struct sizes {
    uint64_t drain_period_ns; /* the count map holds this long's samples, were they all different */
    uint32_t slots_per_cpu;   /* in each of two generations */
    uint32_t seen_slots;
    uint32_t ring_bytes;
    uint32_t table_bytes;
    uint32_t layouts;
    uint32_t outdated_layouts; /* that a process may have before they stop ending at a munmap */
    uint32_t walker_processes; /* of all runtimes together */
};

struct sizes sizes_for(struct sizes_wanted wanted);

/* Of each CPU's ring. Only a CPU that is online has one. */
uint32_t sizes_sideband_bytes(uint32_t online_cpus);

/* Of the table of live blocks. One that `grows` takes memory only for the blocks that it has. */
uint32_t sizes_heap_blocks(uint64_t rate, bool grows);

/* The most frames that the kernel gives of its own stack. */
uint32_t sizes_kernel_frames(void);
