// What the reader does with memory. test_model.py has what it does with files.
#include "harness.h"

#include "model/model.h"

// The tests' messages hold no zero bytes, so they can be strings.
static const char *nested(arena *scratch, int number, const char *body) {
    const int size = (int)strlen(body), tag = number << 3 | 2;
    if (size < 0x80) return arena_print(scratch, "%c%c%s", tag, size, body);
    return arena_print(scratch, "%c%c%c%s", tag, size | 0x80, size >> 7, body);
}

static const char *external_weight(arena *scratch, const char *name, const char *location) {
    const char *entry = arena_print(scratch, "\x0a\x08location%s", nested(scratch, 2, location));
    return nested(scratch, 5,
                  arena_print(scratch, "\x08\x04\x10\x02\x70\x01%s%s", nested(scratch, 8, name),
                              nested(scratch, 13, entry)));
}

// Three weights of four bytes, one inside and two in one file, and a chain of nodes in reverse.
static const char *sample_model(arena *scratch) {
    CHECK_SUCCESS(os_write_file("data", "file", 4));
    const char *graph = arena_print(
        scratch, "%s%s%s", nested(scratch, 5, "\x08\x04\x10\x02\x42\x02n0\x4a\x04here"),
        external_weight(scratch, "one", "data"), external_weight(scratch, "two", "./data"));
    for (int index = 200; index > 0; index--) {
        const char *input = nested(scratch, 1, arena_print(scratch, "n%d", index - 1));
        const char *output = nested(scratch, 2, arena_print(scratch, "n%d", index));
        const char *node = arena_print(scratch, "%s%s\x22\x03Not", input, output);
        graph = arena_print(scratch, "%s%s", graph, nested(scratch, 1, node));
    }
    return arena_print(scratch, "\x08\x08%s\x42\x02\x10\x11", nested(scratch, 7, graph));
}

TEST(reader_copies_no_weights_and_maps_a_file_once) {
    const char *bytes = sample_model(scratch);
    model *model;
    CHECK_SUCCESS(model_read_bytes(bytes, strlen(bytes), NULL, &model));
    const model_tensor *weights = model->graph.weights;
    CHECK(weights[0].data == strstr(bytes, "here"));
    CHECK(model->file_count == 1 && memcmp(weights[1].data, "file", 4) == 0);
    CHECK(weights[1].data == model->files[0].mapping.bytes && weights[2].data == weights[1].data);
    for (size_t index = 0; index < 200; index++)
        CHECK_STRING(model->graph.nodes[index].inputs[0], arena_print(scratch, "n%zu", index));
    model_destroy(model);
}

TEST(a_model_finds_each_of_its_files_in_whichever_order_they_came) {
    enum { COUNT = 23, STRIDE = 7 };
    os_mapping files[COUNT];
    CHECK_SUCCESS(os_write_file("data", "file", 4));
    for (int index = 0; index < COUNT; index++) CHECK_SUCCESS(os_map_file("data", &files[index]));
    model *model;
    CHECK_SUCCESS(model_create(scratch->allocator, &model));
    for (int kept = 0; kept < COUNT; kept++) {
        CHECK_SUCCESS(model_keep_file(model, "data", files[kept * STRIDE % COUNT]));
        for (int index = 0; index < COUNT; index++) {
            const uint8_t *bytes = files[index * STRIDE % COUNT].bytes;
            const model_file *file = model_file_at(model, bytes + 3);
            CHECK(index <= kept ? file && file->mapping.bytes == bytes : !file);
        }
    }
    model_destroy(model);
}

TEST(reader_survives_each_failed_allocation) {
    const char *bytes = sample_model(scratch);
    CHECK_SUCCESS(os_write_file("model.onnx", bytes, strlen(bytes)));
    for (int failing = 1;; failing++) {
        test_heap heap = {failing};
        model *model;
        brazen_status *status =
            model_read_file("model.onnx", &(model_options){test_allocator(&heap)}, &model);
        model_destroy(model);
        CHECK(heap.live == 0);
        if (status) CHECK_FAILURE(status, "out of host memory");
        if (heap.requests >= failing) continue;
        CHECK(!status && failing > 3);
        return;
    }
}
