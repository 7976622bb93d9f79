/* Go's own heap profile, from a process's memory and from the copy that BPF makes of it. The pieces
 * are that memory; the first is also taken for a copy. */

#include "pieces.h"
#include "runtime/go/profile.h"

#define LIST_ADDRESS 0x10000
#define RATE_ADDRESS 0x10008
#define BUCKETS_ADDRESS 0x20000

static bool read_memory(void *context, uint64_t address, void *out, size_t len)
{
    const struct pieces *pieces = context;

    VEC_FOR_EACH(piece, pieces) {
        uint64_t offset = address - piece->address;

        if (offset < piece->bytes.len) {
            size_t left = piece->bytes.len - offset;

            memset(out, 0, len);
            memcpy(out, piece->bytes.data + offset, left < len ? left : len);
            return true;
        }
    }
    return false;
}

static void check(const struct go_profile *profile)
{
    REQUIRE(profile->sites.len <= GO_PROFILE_MAX_SITES);
    VEC_FOR_EACH(site, &profile->sites) {
        struct go_amount all = go_estimate(site->allocations, site->block_bytes, profile->rate);
        struct go_amount held = go_estimate(site->held, site->block_bytes, profile->rate);

        REQUIRE(site->frame_count <= GO_MAX_FRAMES);
        REQUIRE(site->first_frame + site->frame_count <= profile->frames.len);
        REQUIRE(0 <= held.objects && held.objects <= all.objects);
        REQUIRE(0 <= held.bytes && held.bytes <= all.bytes);
    }
}

void fuzz_one(struct span input)
{
    AUTO_VEC struct pieces pieces = {0};

    pieces_parse(input, &pieces);
    for (uint64_t words = 2; pieces.len && words <= GO_MAX_CYCLE_WORDS; words += 2) {
        struct go_place place = {LIST_ADDRESS, RATE_ADDRESS, words};
        struct target_memory memory = {.read = read_memory, .context = &pieces};
        AUTO_GO_PROFILE struct go_profile live = {0};
        AUTO_GO_PROFILE struct go_profile copied = {0};

        if (fuzz_succeeds(go_profile_read(&memory, &place, &live)))
            check(&live);
        if (fuzz_succeeds(go_profile_parse(pieces.items[0].bytes, &place, words == 2, &copied)))
            check(&copied);
    }
}

void fuzz_make_seeds(void)
{
    uint64_t page[GO_COPY_PAGE_BYTES / sizeof(uint64_t)] = {BUCKETS_ADDRESS, 512 * KIB};
    struct {
        struct go_bucket head;
        uint64_t frame;
        uint64_t counts[GO_CYCLES * GO_MAX_CYCLE_WORDS];
    } buckets[2];
    AUTO_BYTES struct bytes copy = {0};
    AUTO_BYTES struct bytes seed = {0};
    struct go_record record = {.type = GO_RECORD_PAGE, .address = LIST_ADDRESS};

    VEC_APPEND(&copy, &record, sizeof(record));
    VEC_APPEND(&copy, page, sizeof(page));
    for (uint64_t i = 0; i < ARRAY_LEN(buckets); i++) {
        uint64_t older = i ? 0 : BUCKETS_ADDRESS + sizeof(*buckets);
        uint64_t hash = go_hash_finish(go_hash_add(0, 0x401000 + i), 64);

        buckets[i] = (__typeof__(*buckets)){
            {0, older, GO_BUCKET_OF_MEMORY, hash, 64, 1}, 0x401000 + i, {3, 1, 192, 64, 1}};
        record.type = GO_RECORD_BUCKET;
        VEC_APPEND(&copy, &record, sizeof(record));
        VEC_APPEND(&copy, &buckets[i], sizeof(*buckets));
    }
    record = (struct go_record){.type = GO_RECORD_END, .address = BUCKETS_ADDRESS};
    VEC_APPEND(&copy, &record, sizeof(record));
    pieces_append(&seed, 0, bytes_span(&copy));
    pieces_append(&seed, LIST_ADDRESS, (struct span){(const uint8_t *)page, 2 * sizeof(*page)});
    pieces_append(&seed, BUCKETS_ADDRESS, (struct span){(const uint8_t *)buckets, sizeof(buckets)});
    seed_write(bytes_span(&seed));
}
