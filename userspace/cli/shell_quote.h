/* Paths in the commands that we suggest. */
#pragma once

/* One word that a shell reads as `path`, and no program as a flag. Caller frees. */
char *shell_quote_path(const char *path);
