#include "tool/mirror.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/namespaces.h"

/* ---- The server ---- */

static void return_metadata(shunt_request *rq)
{
    const char *key;
    shunt_str value;

    for (size_t at = 0; shunt_metadata_next(shunt_request_metadata(rq), &at, &key, &value);)
        CHECK_OK(shunt_metadata_add(shunt_request_headers(rq), key, value));
    CHECK_OK(shunt_metadata_add(shunt_request_trailers(rq), "cost", shunt_str_of("3")));
}

static void decode(shunt_request *rq, const mirror_Thing *thing, void *state)
{
    shunt_arena *arena = shunt_arena_new();

    (void)state;
    CHECK_OK(mirror_Thing_decode(thing->data.data, thing->data.size, arena, &thing));
    mirror_Mirror_Decode_reply(rq, thing);
    shunt_arena_free(arena);
}

static void echo(shunt_request *rq, const mirror_Thing *thing, void *state)
{
    (void)state;
    return_metadata(rq);
    mirror_Mirror_Echo_reply(rq, thing);
}

static void print(shunt_request *rq, const mirror_Thing *thing, void *state)
{
    char text[2000];

    (void)state;
    mirror_Thing_print(thing, text, sizeof text);
    for (char *end = text; (end = strpbrk(end, "\n\""));)
        *end = *end == '"' ? '\'' : ' ';
    mirror_Mirror_Print_reply(rq, &(mirror_Thing){.text = shunt_str_of(text)});
}

static void split(shunt_request *rq, const mirror_Thing *thing, void *state)
{
    (void)state;
    return_metadata(rq);
    for (size_t i = 0; i < thing->parts.count; i++)
        CHECK_OK(mirror_Mirror_Split_write(rq, &thing->parts.items[i]));
    if (thing->flag)
        shunt_request_fail(rq, SHUNT_DATA_LOSS, "as asked");
    else
        shunt_request_finish(rq);
}

static void add_one(shunt_request *rq, const mirror_Thing *thing, void *sum)
{
    if (thing)
        *(int64_t *)sum += thing->large + (int64_t)thing->load.size;
    else
        mirror_Mirror_Add_reply(rq, &(mirror_Thing){.large = *(int64_t *)sum});
}

static void add(shunt_request *rq, void *state)
{
    static int64_t sum;

    (void)state;
    sum = 0;
    return_metadata(rq);
    mirror_Mirror_Add_on_message(rq, add_one, &sum);
}

static void chat_once(shunt_request *rq, const mirror_Thing *thing, void *arg)
{
    (void)arg;
    if (!thing || thing->flag)
        shunt_request_finish(rq);
    else
        mirror_Mirror_Chat_write(rq, thing);
}

static void chat(shunt_request *rq, void *state)
{
    (void)state;
    mirror_Mirror_Chat_on_message(rq, chat_once, NULL);
}

void register_mirror(shunt_server *serving)
{
    CHECK_OK(mirror_Mirror_register(
        serving, &(mirror_Mirror_handlers){echo, print, split, add, chat, decode}, NULL));
    CHECK_OK(shunt_server_set_health(serving, "probe.Second", false));
}

/* ---- The tool ---- */

void serve(const shunt_server_options *options)
{
    server = server_start(&(struct server_spec){.options = options, .before_run = register_mirror});
    setenv("A", server.address, 1);
}

const char *run(int exit_status, const char *format, ...)
{
    static char output[1 << 18];
    char command[3000];
    va_list args;

    va_start(args, format);
    vsnprintf(command, sizeof command, format, args);
    va_end(args);

    int status =
        shell_output(output, sizeof output, "PATH=%s/bin:$PATH; cd %s; exec </dev/null; %s",
                     BUILD_FOLDER, test_folder(), command);
    if (status != exit_status)
        test_fail(__FILE__, __LINE__, "%s ended with %d: %s", command, status, output);
    return output;
}

const char *with_server(const char *before, const char *after)
{
    static char text[1000];

    snprintf(text, sizeof text, "%s%s%s", before, server.address, after);
    return text;
}

void check_json(const char *json, const char *expected)
{
    char line[2000];

    snprintf(line, sizeof line, "%s\n", expected ? expected : json);
    CHECK_TEXT(run(0, "shunt call $A mirror.Mirror/Echo '%s'", json), line);
}

void check_mistake(const char *json, const char *why)
{
    CHECK_CONTAINS(run(2, "shunt call $A mirror.Mirror/Echo '%s'", json), why);
}
