/* A script and its source map, or a portable PDB, and the table that a worker makes of them. */

#include <sys/param.h>

#include "harness.h"
#include "runtime/dotnet/pdb.h"
#include "runtime/original_line.h"
#include "symbolize/source_map/map_job.h"
#include "symbolize/source_map/url.h"

#define BASE "/app/dist/min.js.map"
#define MAX_LOOKUPS 64
#define PDB_ID "an id of twenty byte"

/* The first two are a map, a form feed and a script. */
enum {
    LATIN_1,
    UTF_16,
    INLINE_MAP,
    TABLE,
    PDB,
    FORM_COUNT
};

static void look_up(const struct source_table *table, uint32_t start, const char *function)
{
    struct frame_line line = {function, "/app/dist/min.js", .start = (int32_t)(start & INT32_MAX),
                              .position = (int32_t)((start + 1) & INT32_MAX)};
    struct runtime_line out = {0};

    if (original_line(table, false, &line, &out))
        REQUIRE(strlen(out.function) < sizeof(out.function) && strlen(out.file) < sizeof(out.file));
}

static void use(const struct source_table *table)
{
    for (size_t i = 0; i < MIN(table->counts.row_count, MAX_LOOKUPS); i++)
        look_up(table, table->rows[i].position, "(anonymous dist/min.js:1:1)");
    for (size_t i = 0; i < MIN(table->counts.renaming_count, MAX_LOOKUPS); i++)
        look_up(table, table->renamings[i].first, "get i [guess]");
    for (size_t i = 0; i < MIN(table->counts.method_count, MAX_LOOKUPS); i++) {
        struct frame_line line = {"f", "", .start = (int32_t)table->methods[i].number,
                                  .position = 9};
        struct runtime_line out;

        if (original_line(table, true, &line, &out))
            REQUIRE(strlen(out.file) < sizeof(out.file));
    }
}

static void tabulate(struct bytes *json, const struct script_text *script)
{
    AUTO_BYTES struct bytes block = {0};
    struct source_table table;

    if (!fuzz_succeeds(source_map_tabulate(json, script, BASE, &block)))
        return;
    REQUIRE(source_table_open(bytes_span(&block), &table));
    for (size_t i = 1; i < table.counts.row_count; i++)
        REQUIRE(table.rows[i - 1].position <= table.rows[i].position);
    use(&table);
}

static void open_table(struct span input)
{
    AUTO_FREE char *aligned = fuzz_text(input);
    struct source_table table;

    if (source_table_open((struct span){(const uint8_t *)aligned, input.len}, &table))
        use(&table);
}

/* Returns how many methods have lines. */
static size_t read_pdb(struct span input)
{
    AUTO_BYTES struct bytes pdb = {0};
    AUTO_BYTES struct bytes block = {0};
    struct source_table table;

    VEC_APPEND(&pdb, input.data, input.len);
    if (!fuzz_succeeds(pdb_tabulate(&pdb, (const uint8_t *)PDB_ID, &block)))
        return 0;
    REQUIRE(source_table_open(bytes_span(&block), &table));
    use(&table);
    return table.counts.method_count;
}

void fuzz_one(struct span input)
{
    unsigned form = fuzz_choose(&input, FORM_COUNT);

    if (form == PDB) {
        read_pdb(input);
        return;
    }
    if (form == TABLE) {
        open_table(input);
        return;
    }

    AUTO_BYTES struct bytes json = {0};
    AUTO_FREE char *map = form == INLINE_MAP ? NULL : fuzz_next_text(&input);
    uint32_t width = form == UTF_16 ? 2 : 1;
    struct script_text script = {input.data, (uint32_t)(input.len / width), width};
    AUTO_FREE char *url = script_comment_value(&script, "sourceMappingURL=");

    if (map)
        VEC_APPEND(&json, map, strlen(map));
    else if (url && !url_read_data(url, &json))
        free(url_to_path(BASE, url));
    tabulate(&json, &script);
}

#define CODE "function i(e){return e}var w=async()=>1;class t{constructor(){}}\r\n//# debugId=1\n"
#define MAP                                                                                        \
    "{\"version\":3,\"debugId\":\"1\",\"sourceRoot\":\"file:///a%20b\","                           \
    "\"sources\":[\"../a.ts\",\"\\ud83d.ts\"],\"names\":[\"weigh\",\"Cart\"],"                     \
    "\"mappings\":\"AAEA,SAASA,EAAE,GACT,OAAO,MAAAA,aCHT,MAAMC,EACJ;A\"}"

/* Its streams, the tables of one document and one method, their blobs, and the id. */
static const char pdb_seed[] = "BSJB\1\0\1\0\0\0\0\0\4\0\0\0v4\0\0\0\0\3\0"
                               "\x44\0\0\0\x2c\0\0\0#~\0\0"
                               "\x70\0\0\0\x18\0\0\0#Blob\0\0\0"
                               "\x88\0\0\0\x14\0\0\0#Pdb\0\0\0\0"
                               "\0\0\0\0\2\0\0\1\0\0\0\0\0\0\3\0\0\0\0\0\0\0\0\0\1\0\0\0\1\0\0\0"
                               "\6\0\0\0\0\0\0\0\1\0\x09\0"
                               "\0\4S.cs\2/\1\x0e\0\0\0\1\x0a\1\5\0\0\4\0\1\6\0" PDB_ID;

static void seed_map(const char *map, uint32_t width)
{
    AUTO_BYTES struct bytes seed = {0};

    VEC_APPEND(&seed, map, strlen(map));
    VEC_PUSH(&seed, '\f');
    for (const char *code = CODE; *code; code++)
        VEC_APPEND(&seed, ((char[]){*code, 0}), width);
    seed_write_choice(width == 2 ? UTF_16 : LATIN_1, bytes_span(&seed));
}

void fuzz_make_seeds(void)
{
    struct script_text script = {(const uint8_t *)CODE, strlen(CODE), 1};
    AUTO_BYTES struct bytes json = {0};
    AUTO_BYTES struct bytes table = {0};
    struct span pdb = {(const uint8_t *)pdb_seed, sizeof(pdb_seed)};

    REQUIRE(read_pdb(pdb) == 1);
    seed_write_choice(PDB, pdb);
    seed_map(MAP, 1);
    seed_map(MAP, 2);
    seed_map(
        "{\"version\":3,\"sections\":[{\"offset\":{\"line\":0,\"column\":0},\"map\":" MAP "}]}", 1);
    seed_write_choice(INLINE_MAP,
                      fuzz_span(CODE "//# sourceMappingURL=data:application/json;base64,"
                                     "eyJ2ZXJzaW9uIjozLCJtYXBwaW5ncyI6IkEifQ=="));
    seed_write_choice(INLINE_MAP, fuzz_span(CODE "/*# sourceMappingURL=data:,%7B%7D */"));
    seed_write_choice(INLINE_MAP, fuzz_span(CODE "//@ sourceMappingURL=../a/./b%20c.map?v=1"));
    VEC_APPEND(&json, MAP, strlen(MAP));
    REQUIRE_OK(source_map_tabulate(&json, &script, BASE, &table));
    seed_write_choice(TABLE, bytes_span(&table));
}
