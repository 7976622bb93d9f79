/* cbpfprof(1), from the table of commands and from the prose in cli/assets/. */
#pragma once

/* To stdout, in man(7)'s macros. */
void man_print(void);
