/*
 * Runs a fuzzer's kept inputs without libFuzzer: a few that go far, and those that found a fault.
 * tests/fuzz/kept/NAME.txt has one on each line that is no comment, with %XX for awkward bytes.
 */
#include <limits.h>

#include "fuzz/fuzz.h"
#include "support/harness.h"

static void replay(char *line)
{
    size_t size = 0;

    for (const char *at = line; *at && *at != '\n';) {
        size_t used = *at == '%' ? 3 : 1;

        CHECK(used == 1 || strspn(at + 1, "0123456789ABCDEF") >= 2);
        line[size++] = (char)(used == 3 ? strtol((char[]){at[1], at[2], 0}, NULL, 16) : *at);
        at += used;
    }

    uint8_t *input = copy_exactly(shunt_bytes_of(line, size), 0);
    LLVMFuzzerTestOneInput(input, size);
    free(input);
}

static void kept_inputs_find_no_fault(void)
{
    char path[PATH_MAX], *line = NULL;
    size_t capacity = 0, count = 0;

    snprintf(path, sizeof path, "tests/fuzz/kept/%s.txt", fuzzer_name);

    FILE *file = fopen(path, "re");
    CHECK(file);
    while (getline(&line, &capacity, file) > 0) {
        if (getenv("FUZZ_VERBOSE"))
            fputs(line, stderr);
        if (line[0] != '#') {
            replay(line);
            count++;
        }
    }
    free(line);
    fclose(file);
    CHECK(count > 0);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {TEST(kept_inputs_find_no_fault)};

    return RUN_TESTS(argc, argv, tests, NULL);
}
