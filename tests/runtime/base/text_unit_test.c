/* The escaping of text that comes from a peer. */
#include "base/text.h"
#include "support/harness.h"

static void untrusted_text_is_escaped_and_cut_between_characters(void)
{
    static const char *const cases[][2] = {
        {"plain é 日本 😀", "plain é 日本 😀"},
        {"a\r\n\x1b\x7f", "a\\x0d\\x0a\\x1b\\x7f"},
        {"\xc2\x9b", "\\xc2\\x9b"},
        {"\xe2\x80\xa8", "\\xe2\\x80\\xa8"},
        {"\xc0\xaf \xed\xa0\x80 \xe6\x97", "\\xc0\\xaf \\xed\\xa0\\x80 \\xe6\\x97"},
    };
    char out[100];

    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        text_escape(out, sizeof out, cases[i][0], strlen(cases[i][0]));
        CHECK_TEXT(out, cases[i][1]);
    }
    text_escape(out, 6, "日本", 6);
    CHECK_TEXT(out, "日");
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(untrusted_text_is_escaped_and_cut_between_characters),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
