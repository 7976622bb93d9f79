/* Every reader of profiles, and then a writer or a transformation of what it has read. */

#include <sys/param.h>
#include <zstd.h>

#include "format/formats.h"
#include "format/input.h"
#include "harness.h"
#include "io/unpack.h"
#include "profile/merge.h"
#include "profile/rewrite.h"
#include "profile/subtract.h"
#include "profile/values.h"
#include "profile_seed.h"

#define SEED_MAX_BYTES (8 * KIB)

/* Some formats write a line for each sample that a count stands for. */
#define MAX_SAMPLES_SPELLED_OUT 2000

static bool adds_up_exactly(const struct profile *profile, size_t type)
{
    return profile_value_magnitude(profile, type) < INT64_MAX;
}

static void require_same_totals(const struct profile *profile, const struct profile *copy)
{
    REQUIRE_OK(profile_check(copy));
    REQUIRE(copy->sample_types.len == profile->sample_types.len);
    for (size_t i = 0; i < profile->sample_types.len; i++)
        REQUIRE(!adds_up_exactly(profile, i) ||
                profile_value_total(profile, i) == profile_value_total(copy, i));
}

static void write_as(const struct format *format, const struct profile *profile, bool compares)
{
    AUTO_BYTES struct bytes written = {0};
    AUTO_PROFILE struct profile *copy = NULL;
    struct format_options options = {.base = compares && format->can_compare ? profile : NULL};

    if (format == format_by_name("perf-script") &&
        profile_value_magnitude(profile, profile_count_index(profile)) > MAX_SAMPLES_SPELLED_OUT)
        return;
    if (!fuzz_succeeds(format_write_bytes(format, profile, &options, &written)) ||
        format != format_by_name("pprof") || compares)
        return;
    REQUIRE_OK(input_decode(&written, &copy));
    require_same_totals(profile, copy);
}

static void transform(struct profile *profile)
{
    struct profile_merger *merger = profile_merger_new(NULL);
    AUTO_PROFILE struct profile *difference = NULL;

    REQUIRE_OK(profile_merger_add(merger, profile));

    AUTO_PROFILE struct profile *sum = profile_merger_take(merger);

    profile_merger_free(merger);
    require_same_totals(profile, sum);
    rewrite_profile(sum, &(struct rewrite){true, true, true, "/app"});
    require_same_totals(profile, sum);
    if (fuzz_succeeds(profile_subtract(profile, sum, false, &difference)))
        REQUIRE_OK(profile_check(difference));
}

void fuzz_one(struct span input)
{
    size_t use = fuzz_choose(&input, 2 * format_count + 1);
    AUTO_BYTES struct bytes content = {xmemdup(input.data, input.len), input.len, input.len};
    AUTO_PROFILE struct profile *profile = NULL;

    if (!fuzz_succeeds(input_decode(&content, &profile)))
        return;
    REQUIRE(profile->sample_types.len);
    REQUIRE_OK(profile_check(profile));
    if (use == 2 * format_count)
        transform(profile);
    else
        write_as(&formats[use % format_count], profile, use >= format_count);
}

static void seed_for_each_use(struct span content)
{
    for (unsigned use = 0; use <= 2 * format_count; use++)
        seed_write_choice(use, (struct span){content.data, MIN(content.len, SEED_MAX_BYTES)});
}

static void seed_unpacked(const char *path, struct span content)
{
    AUTO_BYTES struct bytes plain = {xmemdup(content.data, content.len), content.len, content.len};

    (void)path;
    REQUIRE_OK(unpack_in_place(&plain));
    seed_for_each_use(bytes_span(&plain));
}

void fuzz_make_seeds(void)
{
    static const char utf16[] = "\xff\xfe"
                                "a\0;\0b\0 \0"
                                "1\0\r\0\n";
    AUTO_PROFILE struct profile *profile = profile_seed(0);
    uint8_t packed[KIB];

    for (uint32_t i = 0; i < 6; i++)
        VEC_PUSH(&profile->moments, {1000 * (uint64_t)i, i < 2 ? 0 : i < 3 ? 1 : 2, i % 2});
    for (const struct format *format = formats; format < formats + format_count; format++) {
        AUTO_BYTES struct bytes written = {0};

        if (!format->read)
            continue;
        REQUIRE_OK(format_write_bytes(format, profile, NULL, &written));
        seed_write_choice(0, bytes_span(&written));
        seed_unpacked(NULL, bytes_span(&written));
    }
    seed_for_each_use(fuzz_span("a;b_[k] 1.5\n# note\na;c_[j];d_[i] 2 3\n"));
    seed_for_each_use(
        fuzz_span("sh 1/2 [003] 4.5: 6 cycles:u:\n\t7f f+0x8 (/a)\n\t9 g (inlined)\n\n"
                  "sh 1 5.5: sched:sched_switch: prev=1\n\tff [unknown] ([unknown])\n"));
    seed_write_choice(0, (struct span){(const uint8_t *)utf16, sizeof(utf16)});
    seed_write_choice(
        0, (struct span){packed, ZSTD_compress(packed, sizeof(packed), "a;b 1\n", 6, 1)});
    seed_each_fixture("data-*", seed_unpacked);
}
