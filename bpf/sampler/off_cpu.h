/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Time off the CPU, by the stack that left it. */
#pragma once

#include "sampler/take.h"
