#include "processes.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/wait.h>
#include <unistd.h>

const char *text(const char *format, ...)
{
    static char pool[1 << 16];
    static size_t used;
    char *result = pool + used;
    va_list args;

    va_start(args, format);
    used += (size_t)vsnprintf(result, sizeof pool - used, format, args) + 1;
    va_end(args);
    CHECK(used < sizeof pool);
    return result;
}

struct process start(const char *input, const char *const *arguments)
{
    const char *path = text("%s/%s", EXAMPLES_FOLDER, arguments[0]);
    posix_spawn_file_actions_t actions;
    struct process process;
    int ends[2];

    CHECK_EQUAL(pipe2(ends, O_CLOEXEC), 0);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, input, O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    CHECK_EQUAL(posix_spawn(&process.pid, path, &actions, NULL, (char **)arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    process.output = fdopen(ends[0], "r");
    CHECK(process.output);
    return process;
}

const char *finish(struct process process, int want)
{
    static char output[8 << 20];
    int status;

    output[fread(output, 1, sizeof output - 1, process.output)] = '\0';
    fclose(process.output);
    CHECK_EQUAL(waitpid(process.pid, &status, 0), process.pid);

    int got = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (got != want)
        test_fail(__FILE__, __LINE__, "exit status %d, not %d, after:\n%.4000s", got, want, output);
    return output;
}

const char *await(struct process process, const char *part)
{
    char line[2048] = "";

    while (fgets(line, sizeof line, process.output)) {
        const char *found = strstr(line, part);

        line[strcspn(line, "\n")] = '\0';
        if (found)
            return text("%s", found + strlen(part));
    }
    test_fail(__FILE__, __LINE__, "the output ended without \"%s\", at \"%s\"", part, line);
}

const char *on_lane(const char *address)
{
    return text("%s://%s", test_variant(), address);
}

struct server await_listening(struct process process)
{
    struct server server = {.process = process};

    server.listening = await(server.process, "listening on ");
    server.address = on_lane(server.listening);
    return server;
}

struct server serve_at(const char *program, const char *address)
{
    return await_listening(START(program, address));
}

struct server serve(const char *program)
{
    return serve_at(program, "127.0.0.1:0");
}

void stop(struct server server, int signal)
{
    CHECK_EQUAL(kill(server.process.pid, signal), 0);
    CHECK_TEXT(finish(server.process, signal == SIGKILL ? 128 + SIGKILL : 0), "");
}
