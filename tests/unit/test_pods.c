#include <event2/event.h>

#include "agent/pods/pods.h"
#include "agent/pods/pods_table.h"
#include "checks.h"

static void put(struct pods_table *table, const char *key, const char *uid)
{
    pods_table_put(table, key, &(struct pod_names){uid, "shop", "web", "app"});
}

TEST(a_pod_that_has_gone_is_remembered_for_a_while)
{
    AUTO(pods_table_free) struct pods_table table = {0};

    put(&table, "gone", "1");
    put(&table, "stays", "2");
    pods_table_retire(&table, "1", 10);
    pods_table_sweep(&table, 9 + PODS_TABLE_MEMORY_NS);
    assert_string_equal(pods_table_find(&table, "gone")->container, "app");
    assert_int_equal(pods_table_container_count(&table), 1);
    pods_table_sweep(&table, 10 + PODS_TABLE_MEMORY_NS);
    assert_null(pods_table_find(&table, "gone"));
    assert_non_null(pods_table_find(&table, "stays"));
}

TEST(a_full_table_gives_up_only_what_has_gone)
{
    AUTO(pods_table_free) struct pods_table table = {0};

    for (int i = 0; i < PODS_TABLE_MAX_ENTRIES; i++) {
        AUTO_FREE char *key = xasprintf("%d", i);

        put(&table, key, key);
    }
    put(&table, "new", "new");
    assert_null(pods_table_find(&table, "new"));
    pods_table_retire(&table, "7", 2);
    pods_table_retire(&table, "8", 1);
    put(&table, "new", "new");
    assert_non_null(pods_table_find(&table, "new"));
    assert_non_null(pods_table_find(&table, "7"));
    assert_null(pods_table_find(&table, "8"));
}

TEST(odd_names_in_the_log_folder_are_passed_over)
{
    static const char *const links[][2] = {
        {"a", "b"},
        {"-.log", "///"},
        {"__-.log", "/__/c/0.log"},
        {"p_n_c-0123.log", "/x/c/0.log"},
        {"p_n_c-0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef.log", "x"},
    };
    struct event_base *loop = event_base_new();
    struct pods *pods = NULL;

    for (size_t i = 0; i < ARRAY_LEN(links); i++)
        assert_int_equal(symlink(links[i][1], links[i][0]), 0);
    assert_ok(pods_new(loop, &(struct pods_config){.log_folder = "."}, NULL, &pods));
    assert_int_equal(pods_read_stats(pods).containers, 1);
    pods_free(pods);
    event_base_free(loop);
}

TEST(settings_that_cannot_work_are_refused)
{
    static const struct {
        struct pods_config config;
        const char *cause;
    } cases[] = {
        {{.log_folder = "missing"}, "pod logs missing: No such file"},
        {{.api_url = "in-cluster", .node = "n"}, "KUBERNETES_SERVICE_HOST"},
        {{.api_url = "127.0.0.1", .node = "n"}, "https://"},
        {{.api_url = "https://127.0.0.1"}, "--node"},
    };
    struct event_base *loop = event_base_new();
    struct pods *pods = NULL;

    unsetenv("KUBERNETES_SERVICE_HOST");
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_fails(pods_new(loop, &cases[i].config, NULL, &pods), cases[i].cause);
    event_base_free(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pod_that_has_gone_is_remembered_for_a_while),
        cmocka_unit_test(a_full_table_gives_up_only_what_has_gone),
        IN_SCRATCH(odd_names_in_the_log_folder_are_passed_over),
        IN_SCRATCH(settings_that_cannot_work_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
