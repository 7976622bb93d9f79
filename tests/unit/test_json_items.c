#include "checks.h"

#include <jansson.h>

#include "agent/pods/json_items.h"
#include "agent/pods/pods_object.h"

static void collect(void *items, struct span text)
{
    json_array_append_new(items, pods_object_parse(text) ?: json_null());
}

static json_t *random_text(uint64_t *seed)
{
    static const char alphabet[] = "\"\\{}[],: a\n";
    char text[8];
    size_t len = random_next(seed) % sizeof(text);

    for (size_t i = 0; i < len; i++)
        text[i] = alphabet[random_next(seed) % sizeof(alphabet)]; /* with its NUL */
    return json_stringn(text, len);
}

static json_t *random_object(uint64_t *seed, unsigned depth)
{
    json_t *inner =
        depth ? random_object(seed, (unsigned)(random_next(seed) % depth)) : json_true();

    return json_pack("{s:o,s:[o,o]}", "a\"]", random_text(seed), "items", inner, random_text(seed));
}

TEST(any_list_in_any_pieces_gives_its_items_and_its_envelope)
{
    for (uint64_t round = 1; round <= 300; round++) {
        uint64_t seed = round;
        json_auto_t *items = json_array(), *found = json_array();
        json_auto_t *metadata = random_object(&seed, 2);
        AUTO(json_items_free) struct json_items list = {0};

        for (uint64_t left = random_next(&seed) % 5; left; left--)
            json_array_append_new(items, random_object(&seed, 4));

        json_auto_t *whole =
            json_pack("{s:O,s:O,s:O}", "m", metadata, "items", items, "n", metadata);
        AUTO_FREE char *text = json_dumps(whole, round % 2 ? JSON_COMPACT : JSON_INDENT(1));

        for (const char *at = text; *at;) {
            struct span piece = {(const uint8_t *)at, strnlen(at, random_next(&seed) % 9)};

            assert_true(json_items_feed(&list, piece, collect, found));
            at += piece.len;
        }

        json_auto_t *envelope = pods_object_parse(bytes_span(&list.envelope));

        assert_true(json_equal(found, items));
        assert_true(json_equal(json_object_get(envelope, "n"), metadata));
    }
}

TEST(a_huge_or_broken_item_costs_only_itself)
{
    AUTO_FREE char *text = xasprintf("{\"items\":[{\"a\":\"%*s\"},{\"b\":\"\xff\"},{\"c\":1%0*d}]}",
                                     (int)JSON_ITEM_MAX_BYTES, "", 30, 0);
    AUTO(json_items_free) struct json_items list = {0};
    json_auto_t *found = json_array();

    assert_true(
        json_items_feed(&list, (struct span){(const uint8_t *)text, strlen(text)}, collect, found));
    assert_int_equal(json_array_size(found), 3);
    assert_true(json_is_null(json_array_get(found, 0)) && json_is_null(json_array_get(found, 1)));
    assert_non_null(json_object_get(json_array_get(found, 2), "c"));
    text[0] = ' ';
    json_items_free(&list);
    assert_false(
        json_items_feed(&list, (struct span){(const uint8_t *)text, strlen(text)}, collect, found));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_list_in_any_pieces_gives_its_items_and_its_envelope),
        cmocka_unit_test(a_huge_or_broken_item_costs_only_itself),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
