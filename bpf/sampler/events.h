/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* A sample on every so many of an event. */
#pragma once

#include "sampler/take.h"
