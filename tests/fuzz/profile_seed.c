#include "profile_seed.h"

#include "../unit/profile_builder.h"
#include "base/clock.h"

struct profile *profile_seed(unsigned number)
{
    struct profile *profile = cpu_profile_new();
    struct profile_mapping program = {.start = 0x400000,
                                      .limit = 0x500000,
                                      .path = profile_add_string(profile, "/bin/server"),
                                      .build_id = profile_add_string(profile, "abcdef01"),
                                      .has_functions = true};
    struct profile_mapping kernel = {.path = profile_add_string(profile, KERNEL_MAPPING_NAME)};
    uint32_t stack[3];
    struct profile_line lines[2];

    profile->main_mapping = profile_add_mapping(profile, &program);
    stack[0] = profile_add_location(profile, profile_add_mapping(profile, &kernel),
                                    0xffffffff81000010, FRAME_KERNEL);
    stack[1] =
        profile_add_location(profile, profile->main_mapping, 0x401000 + number, FRAME_NATIVE);
    stack[2] = profile_add_location(profile, profile->main_mapping, 0x402000, FRAME_NATIVE);
    for (uint32_t i = 0; i < ARRAY_LEN(lines); i++) {
        struct profile_function function = {profile_add_string(profile, i ? "ns::serve<T>" : "sum"),
                                            profile_add_string(profile, i ? "_Z5servev" : "sum"),
                                            profile_add_string(profile, "src/a.c"), 10 * i + 1};

        lines[i] =
            (struct profile_line){profile_add_function(profile, &function), 10 * i + 3, 2, i};
    }
    profile_set_name(profile, stack[0], "read");
    profile_set_lines(profile, stack[1], lines, ARRAY_LEN(lines));
    add_counted(profile, "server", stack, 3, 2);
    add_counted(profile, "server", stack + 1, 2, 1);
    add_named(profile, number % 2 ? "sh" : "make", "leaf|middle|main", 3);
    VEC_PUSH(&profile->comments, profile_add_string(profile, "a comment"));
    profile->time_ns = (int64_t)((PROFILE_SEED_UNIX_S + 10 * number) * NS_PER_SECOND);
    profile->duration_ns = 10 * NS_PER_SECOND;
    return profile;
}
