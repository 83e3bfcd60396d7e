// Writes its arguments as the C library splits them: in UTF-16, each followed by a zero. Then it
// complains and fails.
#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#include <wchar.h>

int wmain(int count, wchar_t **words) {
    _setmode(_fileno(stdout), _O_BINARY);
    for (int index = 1; index < count; index++)
        fwrite(words[index], sizeof(wchar_t), wcslen(words[index]) + 1, stdout);
    fputs("a complaint", stderr);
    return 1;
}
