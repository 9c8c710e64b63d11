#include "shunt/verbs/remote.h"

#include <stdio.h>
#include <stdlib.h>

#include "admin.shunt.h"
#include "grpc/health/v1/health.shunt.h"

static const char shared_usage[] =
    "\nAs for every verb that calls a server:\n"
    "  ADDR                     host:port, [v6]:port, unix:/path or a target of gRPC's, such as\n"
    "                           dns:///host:port; NAME:// in front demands a lane, as\n"
    "                           grpc:// does; without it, a gRPC server is found too\n"
    "  -t, --timeout SECONDS    for the whole command, connecting included\n"
    "  -H, --header 'KEY: VALUE'\n"
    "                           metadata for each call, in base64 if KEY ends in -bin; may be\n"
    "                           repeated; KEY=VALUE sends the value as it stands\n"
    "  --proto FILE             take schemas from this .proto file, not from the server; may be\n"
    "                           repeated; only list and call need schemas\n"
    "  -I, --proto_path DIR     look for those files' imports in DIR; may be repeated (.)\n"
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
    } else if (letter == 'P' || letter == 'I') {
        if (!*optarg)
            fail(EXIT_USAGE, "the value of %s is empty", letter == 'P' ? "--proto" : "-I");
        (letter == 'P' ? proto_options_add_file : proto_options_add_folder)(&remote->protos,
                                                                            optarg);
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
    struct option options[16] = {
        {"help", no_argument, NULL, 'h'},          {"json", no_argument, NULL, 'j'},
        {"timeout", required_argument, NULL, 't'}, {"header", required_argument, NULL, 'H'},
        {"proto", required_argument, NULL, 'P'},   {"proto_path", required_argument, NULL, 'I'}};
    char letters[32];

    for (size_t i = 0; remote->options && remote->options[i].name; i++)
        options[6 + i] = remote->options[i];
    snprintf(letters, sizeof letters, "ht:H:I:%s", remote->letters ? remote->letters : "");
    look_for_json(argc, argv, letters, options);
    for (int letter; (letter = next_option(argc, argv, remote->verb, letters, options)) != -1;)
        take_option(remote, letter);
    if (remote->protos.folder_count > 0 && remote->protos.file_count == 0)
        fail(EXIT_USAGE,
             "-I is for the imports of the files that --proto names, and there is none");

    bool lacks_address = remote->needs_only_schemas && remote->protos.file_count > 0 &&
                         (optind == argc || (optind == argc - 1 && !strchr(argv[optind], ':')));
    remote->address = lacks_address ? "" : argv[optind++];
    remote->operands = argv + optind;
    remote->operand_count = argc - optind;
    if (remote->operand_count < remote->least_operands ||
        remote->operand_count > remote->most_operands)
        fail(EXIT_USAGE, "%s; see shunt %s --help",
             remote->operand_count < 0                        ? "name the server's address"
             : remote->operand_count < remote->least_operands ? "an argument is missing"
                                                              : "there are too many arguments",
             remote->verb);
    if (remote->protos.file_count > 0) {
        deadline_watch(EXIT_STATUS_BASE + SHUNT_DEADLINE_EXCEEDED, "reading", "the .proto files");
        if (!proto_compile(&remote->protos))
            fail(EXIT_USAGE,
                 "the files that --proto names do not compile; standard error says why");
    }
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

void remote_pause(const struct remote *remote, shunt_time time)
{
    shunt_time end = shunt_now() + time;

    if (end > deadline_get())
        end = deadline_get();
    for (shunt_time left; (left = end - shunt_now()) > 0;)
        shunt_worker_wait(shunt_channel_worker(remote->channel), left);
}

bool remote_speaks_grpc(const struct remote *remote)
{
    return strcmp(shunt_channel_lane(remote->channel), "grpc") == 0;
}

shunt_status remote_ask_health(const struct remote *remote, const char *service, bool *is_serving)
{
    const grpc_health_v1_HealthCheckResponse *response;
    const shunt_admin_HealthReply *reply;
    shunt_str name = shunt_str_of(service);
    shunt_status status;

    if (remote_speaks_grpc(remote)) {
        status = grpc_health_v1_Health_Check(
            remote->call, &(grpc_health_v1_HealthCheckRequest){.service = name}, &response);
        *is_serving = response &&
                      response->status == grpc_health_v1_HealthCheckResponse_ServingStatus_SERVING;
    } else {
        status = shunt_admin_Health_Check(remote->call,
                                          &(shunt_admin_HealthRequest){.service = name}, &reply);
        *is_serving = reply && reply->status == shunt_admin_HealthReply_Status_SERVING;
    }
    return status;
}

void remote_check(const struct remote *remote, shunt_status status)
{
    if (status != SHUNT_OK)
        fail_with_call(remote->call, status);
}

void remote_check_built_in(const struct remote *remote, shunt_status status, const char *if_absent)
{
    if (status == SHUNT_UNIMPLEMENTED)
        fail_with_status(EXIT_STATUS_BASE + (int)status, status, if_absent);
    remote_check(remote, status);
}

int remote_finish(struct remote *remote, int exit_status)
{
    flush_output();
    settle_exit_status(exit_status);
    shunt_call_free(remote->call);
    shunt_channel_close(remote->channel);
    return exit_status;
}
