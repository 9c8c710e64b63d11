/*
 * The server of gRPC's interop cases, on loopback:
 *
 *     server --port=N [--use_tls=true --tls_cert_file=PEM --tls_key_file=PEM [--ca_file=PEM]]
 *
 * With --ca_file it admits only clients that have a certificate. It compresses no reply.
 */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "common.h"

static shunt_server *server;

static shunt_status echo_pair(const shunt_request *rq, const char *key, shunt_metadata *to)
{
    shunt_str value = shunt_metadata_get(shunt_request_metadata(rq), key);

    return value.data ? shunt_metadata_add(to, key, value) : SHUNT_OK;
}

static shunt_status echo_metadata(shunt_request *rq, void **context, void *arg)
{
    shunt_status status = echo_pair(rq, ECHOED_HEADER, shunt_request_headers(rq));

    (void)context, (void)arg;
    return status != SHUNT_OK ? status : echo_pair(rq, ECHOED_TRAILER, shunt_request_trailers(rq));
}

/* Each of these three fails the request if it returns true. */

static bool ends_as_asked(shunt_request *rq, const grpc_testing_Ending *ending)
{
    if (!ending || ending->code == 0)
        return false;
    shunt_request_fail(rq, (shunt_status)ending->code, "%s", ending->text.data);
    return true;
}

static bool lacks_compression(shunt_request *rq, const grpc_testing_Flag *is_compressed)
{
    if (!is_compressed || !is_compressed->is_set ||
        shunt_metadata_get(shunt_request_metadata(rq), "grpc-encoding").data)
        return false;
    shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT, "the request was not compressed");
    return true;
}

static bool is_bad_size(shunt_request *rq, int32_t size)
{
    if (size >= 0 && size <= LARGEST_FILLER)
        return false;
    shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT, "a reply has 0 to %d bytes", LARGEST_FILLER);
    return true;
}

static void end_stream(shunt_request *rq, shunt_status status)
{
    if (status == SHUNT_OK)
        shunt_request_finish(rq);
    else
        shunt_request_fail(rq, status, "the stream was cut short");
}

static void free_state(shunt_request *rq, void *state)
{
    (void)rq;
    free(state);
}

static void *new_state(shunt_request *rq, size_t size)
{
    void *state = calloc(1, size);

    if (!state)
        errx(1, "out of memory");
    shunt_request_on_done(rq, free_state, state);
    return state;
}

static void empty_call(shunt_request *rq, const grpc_testing_Nothing *nothing, void *state)
{
    (void)state;
    grpc_testing_TestService_EmptyCall_reply(rq, nothing);
}

static void unary_call(shunt_request *rq, const grpc_testing_UnaryRequest *request, void *state)
{
    (void)state;
    if (ends_as_asked(rq, request->ending) || lacks_compression(rq, request->is_compressed) ||
        is_bad_size(rq, request->reply_size))
        return;

    grpc_testing_Filler filler = filler_of(request->reply_size);
    grpc_testing_UnaryReply reply = {.filler = &filler};
    if (request->wants_identity)
        reply.identity = shunt_str_of(shunt_request_peer_name(rq));
    grpc_testing_TestService_UnaryCall_reply(rq, &reply);
}

static void add_part(shunt_request *rq, const grpc_testing_Part *part, void *arg)
{
    grpc_testing_Total *total = arg;

    if (!part && shunt_request_cancelled(rq) == SHUNT_OK)
        grpc_testing_TestService_StreamingInputCall_reply(rq, total);
    else if (!part)
        end_stream(rq, shunt_request_cancelled(rq));
    else if (!lacks_compression(rq, part->is_compressed) && part->filler)
        total->size += (int32_t)part->filler->zeros.size;
}

static void streaming_input_call(shunt_request *rq, void *state)
{
    (void)state;
    grpc_testing_TestService_StreamingInputCall_on_message(
        rq, add_part, new_state(rq, sizeof(grpc_testing_Total)));
}

enum {
    MOST_REPLIES = 64
};

/* The replies that one message asked for. A duplex stream is paused until all have been written. */
struct backlog {
    bool is_duplex;
    size_t count, written;
    int32_t sizes[MOST_REPLIES];
};

static void write_backlog(shunt_request *rq, void *arg)
{
    struct backlog *backlog = arg;
    shunt_status status = SHUNT_OK;

    while (status == SHUNT_OK && backlog->written < backlog->count) {
        grpc_testing_Filler filler = filler_of(backlog->sizes[backlog->written]);
        grpc_testing_StreamReply reply = {.filler = &filler};

        status = backlog->is_duplex
                     ? grpc_testing_TestService_FullDuplexCall_write(rq, &reply)
                     : grpc_testing_TestService_StreamingOutputCall_write(rq, &reply);
        backlog->written += status == SHUNT_OK;
    }
    if (status == SHUNT_OK && backlog->is_duplex)
        shunt_request_resume(rq);
    else if (status != SHUNT_WOULD_BLOCK)
        end_stream(rq, status);
    else if (backlog->is_duplex)
        shunt_request_pause(rq);
}

static void answer(shunt_request *rq, const grpc_testing_StreamRequest *request, void *arg)
{
    struct backlog *backlog = arg;

    if (!request) {
        end_stream(rq, shunt_request_cancelled(rq));
        return;
    }
    if (ends_as_asked(rq, request->ending))
        return;
    if (request->replies.count > MOST_REPLIES) {
        shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT, "ask for at most %d replies", MOST_REPLIES);
        return;
    }
    backlog->count = request->replies.count;
    backlog->written = 0;
    for (size_t i = 0; i < backlog->count; i++) {
        backlog->sizes[i] = request->replies.items[i].size;
        if (is_bad_size(rq, backlog->sizes[i]))
            return;
    }
    write_backlog(rq, backlog);
}

static struct backlog *new_backlog(shunt_request *rq, bool is_duplex)
{
    struct backlog *backlog = new_state(rq, sizeof *backlog);

    backlog->is_duplex = is_duplex;
    shunt_request_on_writable(rq, write_backlog, backlog);
    return backlog;
}

static void streaming_output_call(shunt_request *rq, const grpc_testing_StreamRequest *request,
                                  void *state)
{
    (void)state;
    answer(rq, request, new_backlog(rq, false));
}

static void full_duplex_call(shunt_request *rq, void *state)
{
    (void)state;
    grpc_testing_TestService_FullDuplexCall_on_message(rq, answer, new_backlog(rq, true));
    if (shunt_metadata_get(shunt_request_headers(rq), ECHOED_HEADER).data)
        shunt_request_send_headers(rq);
}

static void stop(int number)
{
    (void)number;
    shunt_server_stop(server);
}

static void handle_signals(void (*handler)(int))
{
    sigaction(SIGINT, &(struct sigaction){.sa_handler = handler}, NULL);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = handler}, NULL);
}

int main(int argc, char **argv)
{
    const char *port = "0", *use_tls = "false";
    shunt_credentials *credentials = SHUNT_CREDENTIALS();
    grpc_testing_TestService_handlers handlers = {
        .EmptyCall = empty_call,
        .UnaryCall = unary_call,
        .StreamingInputCall = streaming_input_call,
        .StreamingOutputCall = streaming_output_call,
        .FullDuplexCall = full_duplex_call,
    };
    char address[32];

    (void)argc;
    read_flags(argv, (struct flag[]){{"port", &port},
                                     {"use_tls", &use_tls},
                                     {"tls_cert_file", &credentials->cert_file},
                                     {"tls_key_file", &credentials->key_file},
                                     {"ca_file", &credentials->ca_file},
                                     {0}});
    credentials->without_tls = !is_true(use_tls);
    snprintf(address, sizeof address, "127.0.0.1:%s", port);
    if (shunt_server_new(SHUNT_SERVER_OPTIONS(.credentials = credentials), &server) != SHUNT_OK ||
        grpc_testing_TestService_register(server, &handlers, NULL) != SHUNT_OK ||
        shunt_server_intercept(server, echo_metadata, NULL, NULL) != SHUNT_OK ||
        shunt_server_listen(server, address) != SHUNT_OK)
        errx(1, "%s", shunt_last_error());

    handle_signals(stop);
    printf("listening on %s\n", shunt_server_address(server, 0));
    fflush(stdout);
    if (shunt_server_run(server) != SHUNT_OK)
        errx(1, "%s", shunt_last_error());
    handle_signals(SIG_IGN); /* a late signal must not reach a freed server */
    shunt_server_free(server);
    return 0;
}
