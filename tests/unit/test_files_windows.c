// Files, paths, pipes and programs on Windows.
#include "harness.h"

#include "base/os_stream.h"
#include "base/os_windows.h"

#define FOREIGN "\xE6\x98\xA0\xE5\x83\x8F \xF0\x9F\x8E\xAC" // in no one code page

static brazen_status *produce_half(void *self, os_sink sink) {
    STATUS_TRY(sink.write(sink.self, "half", 4));
    return status_create(BRAZEN_CANCELLED, "%s", (const char *)self);
}

TEST(write_that_fails_leaves_the_old_file_alone) {
    CHECK_SUCCESS(os_write_file("file", "old", 3));
    CHECK_FAILURE(os_stream_file("file", produce_half, "given up"), "given up");
    CHECK_FAILURE(os_write_file("absent/file", "", 0), "no such file or folder");
    CHECK_FAILURE(os_write_file(".", "", 0), "it is a folder");
    CHECK_FAILURE(os_write_file("what?", "", 0), "allows no such name");
    CHECK_FAILURE(os_write_file("caf\xE9", "", 0), "not UTF-8");
    CHECK_SUCCESS(os_check_writable("other"));
    CHECK_SUCCESS(os_write_file("NUL", "gone", 4));
    CHECK(test_file_holds("file", "old") && test_file_count(scratch, ".") == 1);
}

TEST(write_replaces_a_file_that_is_mapped) {
    os_mapping old;
    CHECK_SUCCESS(os_write_file("file", "old", 3));
    CHECK_SUCCESS(os_map_file("file", &old));
    CHECK_SUCCESS(os_write_file("file", "new", 3));
    CHECK(test_file_holds("file", "new") && memcmp(old.bytes, "old", 3) == 0);
    os_unmap_file(&old);
    CHECK(test_file_count(scratch, ".") == 1);
}

TEST(paths_may_be_long_and_in_any_script) {
    const char *folder = arena_print(scratch, FOREIGN "\\%0200d/%0200d", 1, 2);
    const char *path = arena_print(scratch, "%s\\" FOREIGN, folder);
    CHECK_SUCCESS(os_create_folder(folder));
    CHECK_SUCCESS(os_write_file(path, "first", 5));
    CHECK_SUCCESS(os_write_file(path, "second", 6));
    size_t count;
    const os_file *file = os_list_files(scratch, folder, &count);
    CHECK(count == 1 && file->size == 6 && test_file_holds(file->path, "second"));
    CHECK_STRING(file->name, FOREIGN);
    CHECK_STRING(os_resolve_path(scratch, path),
                 arena_print(scratch, "%s/" FOREIGN "/%0200d/%0200d/" FOREIGN,
                             os_resolve_path(scratch, "."), 1, 2));
    CHECK(GetFileAttributesW(L"\u6620\u50CF \U0001F3AC") & FILE_ATTRIBUTE_DIRECTORY);
    os_remove_file(path);
    os_remove_folder(folder);
    CHECK(os_file_kind_of(folder) == OS_MISSING);
}

TEST(paths_are_split_at_drives_and_either_slash) {
    static const struct {
        const char *path, *folder, *name;
        bool is_rooted;
    } cases[] = {
        {"a", ".", "a"},
        {"a/b\\c", "a/b", "c"},
        {"\\a", "\\", "a", true},
        {"C:a", "C:.", "a", true},
        {"C:\\a", "C:\\", "a", true},
        {"\\\\server\\share/a", "\\\\server\\share", "a", true},
    };
    for (size_t index = 0; index < ARRAY_COUNT(cases); index++) {
        CHECK_STRING(os_parent_folder(scratch, cases[index].path), cases[index].folder);
        CHECK_STRING(os_file_name(cases[index].path), cases[index].name);
        CHECK(os_is_rooted(cases[index].path) == cases[index].is_rooted);
    }
    const char *share = arena_print(scratch, "//server/share/%0300d", 0);
    CHECK(wcsncmp(os_to_wide_path(scratch, share), L"\\\\?\\UNC\\server\\share\\0", 22) == 0);
}

TEST(a_programs_words_stay_as_they_are) {
    const char *const words[] = {"echo_words",     "",           "two words", "\"",
                                 "a\\\"b\\\\\" c", "C:\\a b\\",  "\\\\",      "*",
                                 "%PATH% &|^",     "\t\r\n\x1A", FOREIGN,     NULL};
    os_program program = {0};
    os_stream pipe;
    text output = {scratch}, errors = {scratch};
    CHECK_SUCCESS(os_program_start(words, OS_READ_ITS_OUTPUT, &program, &pipe));
    CHECK_SUCCESS(os_stream_read_rest(&pipe, &output));
    const wchar_t *next = (const wchar_t *)output.characters;
    for (const char *const *word = words + 1; *word; word++, next += wcslen(next) + 1)
        CHECK_STRING(os_copy_native_text(scratch, next), *word);
    CHECK((const char *)next == output.characters + output.length);
    CHECK(!os_program_finish(&program, &errors));
    CHECK_STRING(text_string(&errors), "a complaint");
}

TEST(a_program_is_not_taken_from_the_working_folder) {
    CHECK_SUCCESS(os_write_file("stray.exe", "", 0));
    CHECK_FAILURE(os_program_start((const char *[]){"stray", NULL}, OS_READ_ITS_OUTPUT,
                                   &(os_program){0}, &(os_stream){0}),
                  "there is no stray on the PATH");
}

static void abandon_soon(void *stream) {
    Sleep(100);
    ((os_stream *)stream)->is_abandoned = true;
}

TEST(a_read_that_waits_can_be_abandoned) {
    HANDLE ends[2];
    CHECK(CreatePipe(&ends[0], &ends[1], NULL, 0) && !os_write_handle(ends[1], "ab", 2));
    os_stream stream = {"pipe", os_descriptor_of(ends[0]), true};
    os_thread other = {abandon_soon, &stream};
    CHECK(os_start_thread(&other));
    size_t count;
    CHECK_SUCCESS(os_stream_read(&stream, (char[3]){0}, 3, &count));
    os_join_thread(&other);
    CHECK(count < 3);
}

// In a console of its own, so that no other program hears it.
TEST(control_c_is_noted) {
    FreeConsole();
    CHECK(AllocConsole() && SetConsoleCtrlHandler(NULL, FALSE));
    os_note_interrupts();
    CHECK(!os_is_interrupted() && GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0));
    while (!os_is_interrupted()) Sleep(10);
}
