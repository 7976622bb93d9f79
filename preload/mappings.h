#pragma once

#include "entries.h"

typedef word mapping_function(word, word, word, word, word, word);

__attribute__((visibility("hidden"))) mapping_function interposed_mmap, interposed_mmap64;
__attribute__((visibility("hidden"))) word interposed_munmap(word address, word size);
__attribute__((visibility("hidden"))) word interposed_mremap(word old, word old_size, word size,
                                                             word flags, word wanted);
