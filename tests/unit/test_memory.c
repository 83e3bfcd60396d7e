// Arenas, and what stands on them: text, hash tables and statuses.
#include "harness.h"

#include "base/hash.h"
#include "base/text.h"

TEST(memory_is_aligned_and_returned) {
    test_heap heap = {0};
    for (size_t size = 0; size < 200; size += 7) {
        void *memory = memory_allocate(test_allocator(&heap), size);
        CHECK(memory && (uintptr_t)memory % MEMORY_ALIGNMENT == 0);
        memory_free(test_allocator(&heap), memset(memory, 1, size));
    }
    CHECK(!memory_allocate(test_allocator(&heap), SIZE_MAX - 8));
    CHECK(heap.requests > 0 && heap.live == 0);
}

TEST(arena_gives_zeroed_and_separate_memory) {
    test_heap heap = {0};
    arena arena = {.allocator = test_allocator(&heap)};
    for (size_t round = 0; round < 300; round++) {
        const size_t size = round * round * 7919 % 70000;
        unsigned char *bytes = arena_allocate(&arena, size, 1);
        CHECK(bytes && (uintptr_t)bytes % _Alignof(max_align_t) == 0);
        for (size_t index = 0; index < size; index++) CHECK(bytes[index] == 0);
        memset(bytes, 0xff, size);
    }
    arena_release(&arena);
    CHECK(heap.live == 0);
}

TEST(arena_refuses_sizes_that_overflow) {
    CHECK(!arena_allocate(scratch, SIZE_MAX / 2 + 2, 2));
    CHECK(!arena_allocate(scratch, 1, SIZE_MAX));
    CHECK(!arena_copy_text(scratch, "", SIZE_MAX));
}

TEST(arena_append_keeps_earlier_items) {
    int *items = NULL;
    size_t count = 0;
    for (int value = 0; value < 1000; value++) *(int *)ARENA_APPEND(scratch, items, count) = value;
    CHECK(count == 1000);
    for (int value = 0; value < 1000; value++) CHECK(items[value] == value);
}

TEST(text_grows_and_keeps_its_failure) {
    text digits = {.arena = scratch};
    CHECK_STRING(text_string(&digits), "");
    for (int number = 0; number < 1000; number++) text_print(&digits, "%03d", number);
    text_append(&digits, "!");
    CHECK(strlen(text_string(&digits)) == 3001);
    CHECK_STRING(text_string(&digits) + 2994, "998999!");

    test_heap heap = {.failing = 1};
    text starved = {.arena = &(arena){.allocator = test_allocator(&heap)}};
    text_append(&starved, "lost");
    text_append(&starved, "kept?");
    CHECK(!text_string(&starved));
}

TEST(hash_depends_on_order_and_boundaries) {
    const hash start = {0}, chained = hash_string(hash_string(start, "ab"), "c");
    CHECK(hash_equal(chained, hash_bytes(hash_bytes(start, "ab", 2), "c", 1)));
    CHECK(!hash_equal(chained, hash_string(hash_string(start, "a"), "bc")));
    CHECK(!hash_equal(chained, hash_string(hash_string(start, "c"), "ab")));
    CHECK(!hash_equal(chained, hash_bytes(chained, NULL, 0)));
}

TEST(hash_table_finds_what_was_inserted) {
    hash_table table = {.arena = scratch};
    int keys[1000];
    CHECK(!hash_table_find(&table, "", 0));
    *hash_table_insert(&table, NULL, 0) = &table;
    for (int index = 0; index < 1000; index++) {
        keys[index] = index;
        void **place = hash_table_insert(&table, &keys[index], sizeof(int));
        CHECK(!*place);
        *place = &keys[index];
    }
    for (int key = 0; key < 2000; key++)
        CHECK(hash_table_find(&table, &key, sizeof key) == (key < 1000 ? &keys[key] : NULL));
    CHECK(hash_table_find(&table, "", 0) == &table);
    CHECK(*hash_table_insert(&table, &(int){7}, sizeof(int)) == &keys[7] && table.count == 1001);
}

TEST(status_gains_places_and_masks_escapes) {
    brazen_status *status = status_create(BRAZEN_UNSUPPORTED, "%s; remedy", "100%\x1b[2J");
    status = status_first(status_at(status, "node %d", 3), status_no_memory());
    CHECK(brazen_status_code(status) == BRAZEN_UNSUPPORTED);
    CHECK_FAILURE(status, "node 3: 100%?[2J; remedy");
    CHECK_SUCCESS(status_at(NULL, "nowhere"));
}
