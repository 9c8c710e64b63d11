#include "support.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TEXT_MAX = 1 << 20
};

static char last_output[TEXT_MAX];

static void enter_folder(void)
{
    static bool entered;
    char repo[PATH_MAX];

    if (entered)
        return;
    entered = true;
    CHECK(getcwd(repo, sizeof repo) && chdir(test_folder()) == 0);
    CHECK(setenv("REPO", repo, 1) == 0 && setenv("SHUNTC", SHUNTC_PATH, 1) == 0);
}

void put_bytes(const char *path, const void *data, size_t size)
{
    enter_folder();
    if (strchr(path, '/'))
        CHECK_RUN(0, "mkdir -p \"$(dirname '%s')\"", path);

    FILE *file = fopen(path, "we");
    CHECK(file);
    CHECK_EQUAL(fwrite(data, 1, size, file), size);
    CHECK_EQUAL(fclose(file), 0);
}

void put(const char *path, const char *text)
{
    put_bytes(path, text, strlen(text));
}

bool exists(const char *path)
{
    enter_folder();
    return access(path, F_OK) == 0;
}

const char *get(const char *path)
{
    static char text[TEXT_MAX];

    enter_folder();

    FILE *file = fopen(path, "re");
    if (!file)
        test_fail(__FILE__, __LINE__, "there is no %s", path);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

int run(const char *format, ...)
{
    char command[4096] = "exec 2>&1; ";
    size_t used = strlen(command);
    va_list args;

    enter_folder();
    va_start(args, format);
    vsnprintf(command + used, sizeof command - used, format, args);
    va_end(args);

    FILE *pipe = popen(command, "re");
    CHECK(pipe);
    last_output[fread(last_output, 1, sizeof last_output - 1, pipe)] = '\0';

    int status = pclose(pipe);
    CHECK(WIFEXITED(status));
    return WEXITSTATUS(status);
}

const char *output(void)
{
    return last_output;
}
