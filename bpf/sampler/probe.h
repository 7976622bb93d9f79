/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* A sample at each call of a function. */
#pragma once

#include "sampler/take.h"
