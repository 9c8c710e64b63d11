#include "remote.h"

#include <stdio.h>
#include <stdlib.h>

static const char shared_usage[] =
    "\nAs for every verb that calls a server:\n"
    "  ADDR                     host:port, [v6]:port or unix:/path; NAME:// in front demands a "
    "lane\n"
    "  -t, --timeout SECONDS    for each call\n"
    "  -H, --header KEY=VALUE   metadata for each call; may be repeated\n"
    "  --json                   print JSON, an error too\n"
    "Credentials come from SHUNT_PSK_FILE and the like. The exit status is 2 for a mistake in the\n"
    "arguments, 3 if there is no connection, and 64 plus the status code of a call that failed.\n";

shunt_time parse_seconds(const char *option, const char *text)
{
    char *end;
    double seconds = strtod(text, &end);

    if (end == text || *end || !(seconds >= 0 && seconds <= 1e9))
        fail(EXIT_USAGE, "%s is \"%s\", but must be a number of seconds, such as 0.5", option,
             text);
    return (shunt_time)(seconds * 1e9);
}

static void take_option(struct remote *remote, int letter)
{
    if (letter == 'h') {
        printf("%s%s", remote->usage, shared_usage);
        exit(EXIT_SUCCESS);
    } else if (letter == 'j') {
        remote->json = true;
    } else if (letter == 't') {
        remote->timeout = parse_seconds("--timeout", optarg);
    } else if (letter == 'H') {
        if (!strchr(optarg, '=') || remote->header_count == sizeof remote->headers / sizeof(char *))
            fail(EXIT_USAGE, "--header takes KEY=VALUE, at most 64 times");
        remote->headers[remote->header_count++] = optarg;
    } else if (letter == '?') {
        fail(EXIT_USAGE, "an option is unknown or lacks its value; see shunt %s --help",
             remote->verb);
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
    for (int letter; (letter = getopt_long(argc, argv, letters, options, NULL)) != -1;)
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
}

static void make_call(struct remote *remote)
{
    remote->call = must(shunt_call_new(remote->channel));
    shunt_call_set_timeout(remote->call, remote->timeout);
    for (size_t i = 0; i < remote->header_count; i++) {
        const char *header = remote->headers[i], *value = strchr(header, '=') + 1;
        char *key = must(strndup(header, (size_t)(value - 1 - header)));
        shunt_status status =
            shunt_metadata_add(shunt_call_metadata(remote->call), key, shunt_str_of(value));

        free(key);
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
    make_call(remote);
}

bool remote_try_connect(struct remote *remote)
{
    check_channel(shunt_channel_new(remote->address, NULL, &remote->channel));
    make_call(remote);
    while (shunt_channel_get_state(remote->channel) == SHUNT_CHANNEL_CONNECTING)
        shunt_worker_wait(shunt_channel_worker(remote->channel), SHUNT_FOREVER);
    return shunt_channel_get_state(remote->channel) == SHUNT_CHANNEL_READY;
}

void remote_check(const struct remote *remote, shunt_status status)
{
    if (status != SHUNT_OK)
        fail_with_status(EXIT_STATUS_BASE + (int)status, status, shunt_call_error(remote->call));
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
    shunt_call_free(remote->call);
    shunt_channel_close(remote->channel);
    flush_output();
    return exit_status;
}
