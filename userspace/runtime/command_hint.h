/* Guesses from a command line which runtime will run. Loading a walker takes longer than many a
 * script, so it is best done before the command starts; a wrong guess costs only that time. */
#pragma once

#include <stdint.h>

/* A bit for each runtime_id. `argv` ends in NULL. */
uint32_t command_hint_runtimes(char *const *argv);
