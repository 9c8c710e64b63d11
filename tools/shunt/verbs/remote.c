#include "shunt/verbs/remote.h"

#include <stdio.h>
#include <stdlib.h>

static const char shared_usage[] =
    "\nAs for every verb that calls a server:\n"
    "  ADDR                     host:port, [v6]:port, unix:/path or a target of gRPC's, such as\n"
    "                           dns:///host:port; NAME:// in front demands a lane\n"
    "  -t, --timeout SECONDS    for the whole command, connecting included\n"
    "  -H, --header 'KEY: VALUE'\n"
    "                           metadata for each call, in base64 if KEY ends in -bin; may be\n"
    "                           repeated; KEY=VALUE sends the value as it stands\n"
    "  --json                   print JSON, an error too\n"
    "Credentials come from SHUNT_PSK_FILE and the like. The exit status is 2 for a mistake in the\n"
    "arguments, 3 if there is no connection, and 64 plus the status code of a call that failed.\n";

static void take_option(struct remote *remote, int letter)
{
    if (letter == 'h') {
        printf("%s%s", remote->usage, shared_usage);
        exit(EXIT_SUCCESS);
    } else if (letter == 'j') {
        remote->json = true;
    } else if (letter == 't') {
        deadline_set(optarg);
        remote->timeout = SHUNT_FOREVER;
    } else if (letter == 'H') {
        size_t count = remote->header_count;

        if (count == sizeof remote->headers / sizeof *remote->headers)
            fail(EXIT_USAGE, "--header may be given %zu times", count);
        remote->headers[count] = header_parse(optarg, count + 1);
        remote->header_count++;
    } else {
        remote->take_option(letter, optarg);
    }
}

/* Ahead of the other options, since a mistake in one of them may come before it. */
static void look_for_json(int argc, char **argv, const char *letters, const struct option *options)
{
    char in_order[40];

    snprintf(in_order, sizeof in_order, "-:%s", letters);
    for (int letter; (letter = getopt_long(argc, argv, in_order, options, NULL)) != -1;)
        if (letter == 'j')
            fail_with_json_too();
    optind = 0;
}

void remote_parse(struct remote *remote, int argc, char **argv)
{
    struct option options[16] = {{"help", no_argument, NULL, 'h'},
                                 {"json", no_argument, NULL, 'j'},
                                 {"timeout", required_argument, NULL, 't'},
                                 {"header", required_argument, NULL, 'H'}};
    char letters[32];

    for (size_t i = 0; remote->options && remote->options[i].name; i++)
        options[4 + i] = remote->options[i];
    snprintf(letters, sizeof letters, "ht:H:%s", remote->letters ? remote->letters : "");
    look_for_json(argc, argv, letters, options);
    for (int letter; (letter = next_option(argc, argv, remote->verb, letters, options)) != -1;)
        take_option(remote, letter);
    remote->address = argv[optind];
    remote->operands = argv + optind + 1;
    remote->operand_count = argc - optind - 1;
    if (remote->operand_count < remote->least_operands ||
        remote->operand_count > remote->most_operands)
        fail(EXIT_USAGE, "%s; see shunt %s --help",
             remote->operand_count < 0                        ? "name the server's address"
             : remote->operand_count < remote->least_operands ? "an argument is missing"
                                                              : "there are too many arguments",
             remote->verb);
    deadline_watch(EXIT_UNREACHABLE, "connecting to", remote->address);
}

static void note_connection(const struct remote *remote)
{
    deadline_watch(EXIT_STATUS_BASE + SHUNT_DEADLINE_EXCEEDED, "calling", remote->address);
}

static void make_call(struct remote *remote)
{
    remote->call = must(shunt_call_new(remote->channel));
    shunt_call_set_timeout(remote->call, remote->timeout);
    shunt_call_set_deadline(remote->call, deadline_get());
    for (size_t i = 0; i < remote->header_count; i++) {
        const struct header *header = &remote->headers[i];
        shunt_status status =
            shunt_metadata_add(shunt_call_metadata(remote->call), header->key, header->value);

        if (status != SHUNT_OK)
            fail_with_status(EXIT_USAGE, status, shunt_last_error());
    }
}

static void check_channel(shunt_status status)
{
    if (status != SHUNT_OK)
        fail_with_status(status == SHUNT_INVALID_ARGUMENT ? EXIT_USAGE : EXIT_UNREACHABLE, status,
                         shunt_last_error());
}

void remote_connect(struct remote *remote, bool in_background)
{
    check_channel(shunt_connect(remote->address, SHUNT_CHANNEL_OPTIONS(.background = in_background),
                                &remote->channel));
    note_connection(remote);
    make_call(remote);
}

bool remote_try_connect(struct remote *remote)
{
    check_channel(shunt_channel_new(remote->address, NULL, &remote->channel));
    make_call(remote);
    for (shunt_time left; shunt_channel_get_state(remote->channel) == SHUNT_CHANNEL_CONNECTING &&
                          (left = deadline_get() - shunt_now()) > 0;)
        shunt_worker_wait(shunt_channel_worker(remote->channel),
                          left < SHUNT_SECOND ? left : SHUNT_SECOND);
    if (shunt_channel_get_state(remote->channel) != SHUNT_CHANNEL_READY)
        return false;
    note_connection(remote);
    return true;
}

shunt_status remote_describe(const struct remote *remote, const char *method,
                             const shunt_admin_DescribeReply **reply)
{
    char *name = must(strdup(method + (*method == '/' || *method == '.')));
    char *dot = strchr(name, '/') ? NULL : strrchr(name, '.');

    if (dot)
        *dot = '/';

    shunt_status status = shunt_admin_Reflection_Describe(
        remote->call, &(shunt_admin_DescribeRequest){.method = shunt_str_of(name)}, reply);
    free(name);
    return status;
}

void remote_check(const struct remote *remote, shunt_status status)
{
    if (status != SHUNT_OK)
        fail_with_call(remote->call, status);
}

void remote_check_built_in(const struct remote *remote, shunt_status status, const char *service)
{
    char why[120];

    if (status != SHUNT_UNIMPLEMENTED) {
        remote_check(remote, status);
        return;
    }
    snprintf(why, sizeof why, "the server has switched its %s service off; see its SHUNT_SERVICES",
             service);
    fail_with_status(EXIT_STATUS_BASE + (int)status, status, why);
}

int remote_finish(struct remote *remote, int exit_status)
{
    flush_output();
    settle_exit_status(exit_status);
    shunt_call_free(remote->call);
    shunt_channel_close(remote->channel);
    return exit_status;
}
