/* A symbolizer, its loop and a profile, for tests that name addresses. */
#pragma once

#include <event2/event.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "checks.h"
#include "symbolize/symbolizer.h"

#define NAMING_LOAD_ADDRESS UINT64_C(0x7f0000000000)
#define NAMING_KERNEL_START UINT64_C(0xffff800000000000)

struct naming {
    struct event_base *loop;
    struct symbolizer *symbolizer;
    struct profile *profile;
    uint32_t mapping; /* of the latest request */
    unsigned open_requests;
    unsigned warnings;
    char last_warning[512];
};

static inline bool is_worker_run(int argc, char **argv)
{
    return argc > 1 && !strcmp(argv[1], WORKER_ARG);
}

static inline void naming_on_notice(void *context, enum notice_level level, const char *line)
{
    struct naming *naming = context;

    if (level == NOTICE_WARNING) {
        naming->warnings++;
        snprintf(naming->last_warning, sizeof(naming->last_warning), "%s", line);
    }
}

static inline void naming_on_done(void *context)
{
    ((struct naming *)context)->open_requests--;
}

static inline void naming_start(struct naming *naming, const char *kallsyms, const char *modules)
{
    struct symbolizer_config config = {
        .notices = {naming_on_notice, naming}, .kallsyms_path = kallsyms, .modules_path = modules};

    *naming = (struct naming){.loop = event_base_new(), .profile = profile_new()};
    naming->symbolizer = symbolizer_new(naming->loop, &config);
}

static inline void naming_stop(struct naming *naming)
{
    symbolizer_free(naming->symbolizer);
    profile_free(naming->profile);
    event_base_free(naming->loop);
}

/* `place` is a file offset, or a kernel address. Returns its location. */
static inline uint32_t naming_submit(struct naming *naming, struct symbol_source source,
                                     uint64_t place)
{
    bool is_kernel = source.kind == SYMBOL_SOURCE_KERNEL;
    struct profile_mapping mapping = {
        .start = is_kernel ? NAMING_KERNEL_START : NAMING_LOAD_ADDRESS, .limit = UINT64_MAX};

    naming->mapping = profile_add_mapping(naming->profile, &mapping);

    uint32_t location = profile_add_location(naming->profile, naming->mapping,
                                             is_kernel ? place : mapping.start + place,
                                             is_kernel ? FRAME_KERNEL : FRAME_NATIVE);

    naming->open_requests++;
    symbolizer_name(naming->symbolizer, &source, naming->profile, &location, 1, naming_on_done,
                    naming);
    return location;
}

static inline void naming_wait(struct naming *naming)
{
    while (naming->open_requests)
        assert_int_equal(event_base_loop(naming->loop, EVLOOP_ONCE), 0);
}

static inline const char *naming_result(const struct naming *naming, uint32_t index)
{
    const struct profile *profile = naming->profile;
    const struct profile_location *location = &profile->locations.items[index];

    assert_int_equal(location->line_count, 1);
    assert_true(profile->mappings.items[location->mapping].has_functions);

    uint32_t function = profile->lines.items[location->first_line].function;

    return profile_string(profile, profile_function(profile, function)->name);
}

static inline const char *naming_name(struct naming *naming, struct symbol_source source,
                                      uint64_t place)
{
    uint32_t location = naming_submit(naming, source, place);

    naming_wait(naming);
    return naming_result(naming, location);
}

static inline void replace_content(int fd, const void *data, size_t len)
{
    assert_int_equal(ftruncate(fd, 0), 0);
    assert_int_equal(pwrite(fd, data, len, 0), len);
}
