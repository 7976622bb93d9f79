/* The random name that the kernel gives to each boot. */
#pragma once

#define BOOT_ID_LEN 36

/* Empty where /proc does not say. The caller frees. */
char *boot_id_read(void);
