#include "checks.h"
#include "process/address_space.h"

#define PAGE UINT64_C(4096)
#define PAGES 24
#define STEPS 60
#define SPACES 3
#define AUTO_SPACE AUTO(address_space_free)

/* What one page shows. Inode 0 is nothing. */
struct page {
    uint64_t inode;
    uint64_t file_offset;
};

/* An address space beside its model: a copy of every page at every time. */
struct modelled {
    struct address_space space;
    struct page pages[STEPS + 1][PAGES];
    uint64_t known_since_ns;
};

static struct code_region region_of(uint64_t inode, uint64_t first_page, uint64_t end_page)
{
    return (struct code_region){
        .start = first_page * PAGE, .end = end_page * PAGE, .inode.number = inode, .name = "file"};
}

static struct mapping *map(struct address_space *space, struct code_region region, uint64_t time_ns)
{
    return address_space_map(space, &region, time_ns);
}

static uint64_t inode_at(const struct address_space *space, uint64_t page, uint64_t time_ns)
{
    const struct mapped_range *range = address_space_find(space, page * PAGE, time_ns);

    return range ? range->mapping->region.inode.number : 0;
}

static struct code_region random_region(uint64_t *seed, uint64_t lowest_page)
{
    uint64_t first = lowest_page + random_next(seed) % (PAGES - lowest_page);
    uint64_t end = first + 1 + random_next(seed) % (PAGES - first);
    struct code_region region = region_of(1 + random_next(seed) % 3, first, end);

    region.file_offset = region.start + random_next(seed) % 2 * PAGE;
    return region;
}

static void paint(struct page *pages, const struct code_region *region)
{
    for (uint64_t at = region->start; at < region->end; at += PAGE)
        pages[at / PAGE] =
            (struct page){region->inode.number, at - region->start + region->file_offset};
}

static void reconcile_at_random(struct modelled *model, uint64_t *seed, uint64_t now_ns)
{
    struct code_region regions[PAGES];
    size_t count = 0;

    memset(model->pages[now_ns], 0, sizeof(model->pages[now_ns]));
    for (uint64_t page = 0; page < PAGES && random_next(seed) % 8; count++) {
        regions[count] = random_region(seed, page);
        paint(model->pages[now_ns], &regions[count]);
        page = regions[count].end / PAGE;
    }
    address_space_reconcile(&model->space, regions, count, now_ns, now_ns);
}

static void change_at_random(struct modelled *models, uint64_t *seed, uint64_t now_ns,
                             bool with_snapshots)
{
    struct modelled *model = &models[random_next(seed) % SPACES];
    struct modelled *child = &models[(size_t)(model - models + 1) % SPACES];
    struct code_region region = random_region(seed, 0);
    uint64_t choice = random_next(seed) % (with_snapshots ? 10 : 8);

    if (choice < 4) {
        assert_non_null(address_space_map(&model->space, &region, now_ns));
        paint(model->pages[now_ns], &region);
    } else if (choice == 4) {
        address_space_unmap(&model->space, region.start, region.end, now_ns);
        region.inode.number = 0;
        paint(model->pages[now_ns], &region);
    } else if (choice == 5) {
        model->known_since_ns += random_next(seed) % (now_ns - model->known_since_ns + 1);
        address_space_forget_before(&model->space, model->known_since_ns);
    } else if (choice < 8) {
        address_space_free(&child->space);
        *child = (struct modelled){.known_since_ns = now_ns};
        memcpy(child->pages[now_ns], model->pages[now_ns], sizeof(child->pages[now_ns]));
        address_space_fork(&child->space, &model->space);
    } else {
        reconcile_at_random(model, seed, now_ns);
    }
}

static void assert_shows(const struct address_space *space, uint64_t address, uint64_t time_ns,
                         struct page page)
{
    const struct mapped_range *range = address_space_find(space, address, time_ns);

    assert_int_equal(range ? range->mapping->region.inode.number : 0, page.inode);
    if (range)
        assert_int_equal(mapping_file_offset(range->mapping, address),
                         page.file_offset + address % PAGE);
}

static void assert_agrees(const struct modelled *model, uint64_t time_ns, bool skips_holes)
{
    for (uint64_t page = 0; page < PAGES; page++) {
        struct page expected = model->pages[time_ns][page];

        if (!expected.inode && skips_holes)
            continue;
        assert_shows(&model->space, page * PAGE, time_ns, expected);
        assert_shows(&model->space, page * PAGE + PAGE - 1, time_ns, expected);
    }
}

/* A snapshot may date a region back into a time when its pages were empty. */
static void run_against_model(uint64_t seed, bool with_snapshots)
{
    AUTO_FREE struct modelled *models = xcalloc(SPACES, sizeof(*models));

    for (uint64_t now_ns = 1; now_ns <= STEPS; now_ns++) {
        for (struct modelled *model = models; model < models + SPACES; model++)
            memcpy(model->pages[now_ns], model->pages[now_ns - 1], sizeof(model->pages[now_ns]));
        change_at_random(models, &seed, now_ns, with_snapshots);
        for (struct modelled *model = models; model < models + SPACES; model++)
            assert_agrees(model, now_ns, false);
    }
    for (struct modelled *model = models; model < models + SPACES; model++) {
        for (uint64_t time_ns = model->known_since_ns; time_ns <= STEPS; time_ns++)
            assert_agrees(model, time_ns, with_snapshots);
        address_space_free(&model->space);
    }
}

TEST(maps_unmaps_and_forks_agree_with_a_timeline)
{
    for (uint64_t seed = 1; seed <= 100; seed++)
        run_against_model(seed, false);
}

TEST(snapshots_set_the_present_and_keep_the_known_past)
{
    for (uint64_t seed = 1; seed <= 100; seed++)
        run_against_model(seed, true);
}

TEST(a_snapshot_names_earlier_samples_where_nothing_else_was_seen)
{
    AUTO_SPACE struct address_space space = {0};
    struct code_region region = region_of(7, 1, 2);

    address_space_reconcile(&space, &region, 1, 50, 100);
    assert_int_equal(inode_at(&space, 1, 1), 7);
}

TEST(a_snapshot_does_not_take_the_samples_of_an_unmapped_file)
{
    AUTO_SPACE struct address_space space = {0};
    struct code_region region = region_of(8, 1, 2);

    map(&space, region_of(7, 1, 2), 10);
    address_space_reconcile(&space, &region, 0, 50, 50);
    address_space_reconcile(&space, &region, 1, 100, 100);
    assert_int_equal(inode_at(&space, 1, 20), 7);
    assert_int_equal(inode_at(&space, 1, 100), 8);
}

TEST(a_contradicted_range_ends_when_events_were_lost)
{
    AUTO_SPACE struct address_space space = {0};
    struct code_region region = region_of(8, 1, 2);

    map(&space, region_of(7, 1, 2), 10);
    address_space_reconcile(&space, &region, 1, 50, 100);
    assert_int_equal(inode_at(&space, 1, 49), 7);
    assert_int_equal(inode_at(&space, 1, 50), 0);
    assert_int_equal(inode_at(&space, 1, 99), 0);
    assert_int_equal(inode_at(&space, 1, 100), 8);
}

TEST(a_late_event_dates_what_a_snapshot_already_showed)
{
    AUTO_SPACE struct address_space space = {0};
    struct code_region region = region_of(7, 1, 2);

    address_space_reconcile(&space, &region, 1, 100, 100);
    map(&space, region, 90);
    assert_int_equal(inode_at(&space, 1, 89), 0);
    assert_int_equal(inode_at(&space, 1, 90), 7);
}

TEST(dropping_a_snapshot_spares_events_and_the_forked_child)
{
    AUTO_SPACE struct address_space parent = {0};
    AUTO_SPACE struct address_space child = {0};
    struct code_region regions[] = {region_of(7, 1, 2), region_of(8, 2, 3)};

    map(&parent, regions[0], 10);
    address_space_reconcile(&parent, regions, 2, 100, 100);
    address_space_fork(&child, &parent);
    address_space_drop_snapshots_after(&parent, 99);
    assert_int_equal(inode_at(&parent, 1, 100), 7);
    assert_int_equal(inode_at(&parent, 2, 100), 0);
    assert_int_equal(inode_at(&child, 2, 100), 8);
}

TEST(anonymous_memory_reported_again_is_not_new_but_a_file_is)
{
    AUTO_SPACE struct address_space space = {0};

    assert_non_null(map(&space, region_of(0, 1, 9), 10));
    assert_null(map(&space, region_of(0, 2, 3), 20));
    assert_non_null(map(&space, region_of(7, 10, 11), 30));
    assert_non_null(map(&space, region_of(7, 10, 11), 40));
}

TEST(a_shared_memfd_that_grows_replaces_no_code)
{
    AUTO_SPACE struct address_space space = {0};
    struct code_region heap = region_of(7, 1, 3);

    heap.name = "/memfd:doublemapper";
    heap.is_shared = true;
    assert_non_null(map(&space, heap, 10));
    assert_null(map(&space, heap, 20));
    heap.end += PAGE;
    assert_false(map(&space, heap, 30)->replaces_code);
    heap.is_shared = false;
    assert_true(map(&space, heap, 40)->replaces_code);
}

TEST(forgotten_history_is_gone)
{
    AUTO_SPACE struct address_space space = {0};

    map(&space, region_of(7, 1, 2), 10);
    map(&space, region_of(8, 1, 2), 20);
    address_space_forget_before(&space, 21);
    assert_int_equal(space.history.len, 0);
    assert_int_equal(inode_at(&space, 1, 21), 8);
}

TEST(thousands_of_regions_in_any_order_are_all_found)
{
    AUTO_SPACE struct address_space space = {0};
    static uint64_t inodes[20000];
    uint64_t seed = 16;

    for (uint64_t now_ns = 1; now_ns < 30000; now_ns++) {
        uint64_t first = random_next(&seed) % (ARRAY_LEN(inodes) - 1000);
        uint64_t end = first + 1 + random_next(&seed) % (now_ns % 2000 ? 3 : 1000);
        uint64_t inode = now_ns % 4 ? now_ns : 0;

        if (inode)
            map(&space, region_of(inode, first, end), now_ns);
        else
            address_space_unmap(&space, first * PAGE, end * PAGE, now_ns);
        while (first < end)
            inodes[first++] = inode;
    }
    address_space_forget_before(&space, UINT64_MAX);
    assert_true(space.current.blocks.len > 20);
    for (uint64_t page = 0; page < ARRAY_LEN(inodes); page++)
        assert_int_equal(inode_at(&space, page, 30000), inodes[page]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(maps_unmaps_and_forks_agree_with_a_timeline),
        cmocka_unit_test(snapshots_set_the_present_and_keep_the_known_past),
        cmocka_unit_test(a_snapshot_names_earlier_samples_where_nothing_else_was_seen),
        cmocka_unit_test(a_snapshot_does_not_take_the_samples_of_an_unmapped_file),
        cmocka_unit_test(a_contradicted_range_ends_when_events_were_lost),
        cmocka_unit_test(a_late_event_dates_what_a_snapshot_already_showed),
        cmocka_unit_test(dropping_a_snapshot_spares_events_and_the_forked_child),
        cmocka_unit_test(anonymous_memory_reported_again_is_not_new_but_a_file_is),
        cmocka_unit_test(a_shared_memfd_that_grows_replaces_no_code),
        cmocka_unit_test(forgotten_history_is_gone),
        cmocka_unit_test(thousands_of_regions_in_any_order_are_all_found),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
