#pragma once

/* Finds the next definitions, unless that is done. The first call can precede all constructors. */
void blocks_prepare(void);
