#include "format/llvm_profile.h"

struct error *llvm_profile_write(const struct profile *profile,
                                 const struct format_options *options, struct output_file *file)
{
    (void)profile, (void)options, (void)file;
    return error_new("--llvm-prof is not built yet");
}
