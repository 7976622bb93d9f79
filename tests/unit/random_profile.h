/* Random intervals, and a digest of what a profile says that does not depend on its indexes. */
#pragma once

#include "base/hash.h"
#include "checks.h"
#include "profile_builder.h"

static inline uint32_t numbered_string(struct profile *profile, const char *stem, uint64_t number)
{
    AUTO_FREE char *text = xasprintf("%s%u", stem, (unsigned)number);

    return profile_add_string(profile, text);
}

/* `place` decides all about it but its load address. Mappings 1 and 2 exist. */
static inline uint32_t location_at(struct profile *profile, uint64_t place)
{
    uint32_t mapping = place % 3;
    uint64_t address = place % 7 ? profile->mappings.items[mapping].start + place : 0;
    uint32_t location =
        profile_add_location(profile, mapping, address, place % 5 ? FRAME_NATIVE : FRAME_JIT);
    struct profile_line lines[3];

    for (uint32_t i = 0; i < place % 4; i++) {
        struct profile_function function = {
            numbered_string(profile, "f", place / 2 + i),
            numbered_string(profile, place % 2 ? "f" : "_Z", place / 2),
            numbered_string(profile, "file", place % 3), i};

        lines[i] = (struct profile_line){profile_add_function(profile, &function), place, i, 0};
    }
    profile_set_lines(profile, location, lines, place % 4);
    return location;
}

static inline struct profile *random_profile(uint64_t seed, unsigned samples)
{
    struct profile *profile = cpu_profile_new();

    seed = hash_combine(seed, 1) | 1;
    for (uint64_t i = 1; i <= 2; i++) {
        uint64_t start = (1 + random_next(&seed) % 1000) << 20;

        profile_add_mapping(
            profile, &(struct profile_mapping){.start = start,
                                               .limit = start + 4096 + random_next(&seed) % 2,
                                               .file_offset = i << 12,
                                               .path = numbered_string(profile, "/lib", i),
                                               .build_id = numbered_string(profile, "ab", i)});
    }
    while (samples--) {
        uint32_t frames[5];
        size_t depth = random_next(&seed) % 6;
        int64_t count = 1 + (int64_t)(random_next(&seed) % 200);
        struct profile_label labels[] = {
            {.key = profile_add_string(profile, "comm"),
             .text = numbered_string(profile, "program", random_next(&seed) % 3)},
            {.key = profile_add_string(profile, "pid"),
             .number = (int64_t)(random_next(&seed) % 5) - 1,
             .unit = profile_add_string(profile, "id")},
        };

        for (size_t i = 0; i < depth; i++)
            frames[i] = location_at(profile, random_next(&seed) % (i ? 6 : 300));

        struct profile_sample sample = {
            profile_add_stack(profile, frames, depth),
            profile_add_labels(profile, labels, random_next(&seed) % 3)};

        profile_add_sample(profile, sample,
                           (int64_t[]){count, count % 2 ? count * PERIOD_NS : -count});
    }
    return profile;
}

static inline uint64_t mix_string(uint64_t hash, const struct profile *profile, uint32_t string)
{
    const char *text = profile_string(profile, string);

    return hash_combine(hash, hash_bytes(text, strlen(text)));
}

static inline uint64_t mix_location(uint64_t hash, const struct profile *profile, uint32_t index)
{
    const struct profile_location *location = &profile->locations.items[index];
    const struct profile_mapping *mapping = &profile->mappings.items[location->mapping];

    hash = mix_string(mix_string(hash, profile, mapping->path), profile, mapping->build_id);
    hash = hash_combine(hash_combine(hash, mapping->file_offset), location->kind);
    hash = hash_combine(hash, location->address ? location->address - mapping->start + 1 : 0);
    for (uint32_t i = 0; i < location->line_count; i++) {
        const struct profile_line *line = &profile->lines.items[location->first_line + i];
        const struct profile_function *function = profile_function(profile, line->function);

        hash =
            mix_string(mix_string(hash, profile, function->name), profile, function->system_name);
        hash = hash_combine(mix_string(hash, profile, function->filename), function->start_line);
        hash = hash_combine(hash_combine(hash, line->line), line->column);
    }
    return hash;
}

/* The digest of a sum of profiles is the sum of their digests. */
static inline uint64_t digest_of(const struct profile *profile)
{
    uint64_t digest = 0;

    assert_ok(profile_check(profile));
    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        struct profile_stack stack = profile_stack(profile, profile_sample(profile, i).stack);
        struct profile_labels set = profile_labels(profile, profile_sample(profile, i).labels);
        uint64_t hash = 0;

        for (const struct profile_label *label = set.items; label < set.items + set.len; label++) {
            uint64_t named = mix_string((uint64_t)label->number, profile, label->key);

            hash += mix_string(mix_string(named, profile, label->text), profile, label->unit);
        }
        for (size_t frame = 0; frame < stack.len; frame++)
            hash = mix_location(hash, profile, stack.locations[frame]);
        for (size_t type = 0; type < profile->sample_types.len; type++)
            digest += hash_combine(hash, type) * (uint64_t)profile_values(profile, i)[type];
    }
    return digest;
}

static inline int64_t total_of(const struct profile *profile)
{
    int64_t total = 0;

    for (uint32_t i = 0; i < profile_sample_count(profile); i++)
        total += profile_values(profile, i)[0];
    return total;
}
