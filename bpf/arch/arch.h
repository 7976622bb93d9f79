/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Picks the architecture, for BPF and for userspace. */
#pragma once

#if defined(__TARGET_ARCH_x86) || defined(__x86_64__)
#include "arch/x86_64.h"
#else
#error "cbpfprof supports x86-64 only"
#endif
