#include "cases.h"

#include <err.h>
#include <unistd.h>

#include "common.h"

/* The sizes that gRPC's descriptions of the cases give. */
enum {
    LARGE_REQUEST = 271828,
    LARGE_REPLY = 314159,
    STEPS = 4
};
static const int32_t request_sizes[STEPS] = {27182, 8, 1828, 45904};
static const int32_t reply_sizes[STEPS] = {31415, 9, 2653, 58979};

static const char header_value[] = "test_initial_metadata_value", trailer_value[] = "\xab\xab\xab";

/* ---- Checks ---- */

static void expect(shunt_call *call, shunt_status status, shunt_status expected)
{
    if (status != expected)
        errx(1, "%s gave %s instead of %s: %s", shunt_call_method(call), shunt_status_name(status),
             shunt_status_name(expected), shunt_call_error(call));
}

static void expect_ok(shunt_call *call, shunt_status status)
{
    expect(call, status, SHUNT_OK);
}

static void expect_text(const char *what, shunt_str text, const char *expected)
{
    if (!text.data || text.size != strlen(expected) || strcmp(text.data, expected) != 0)
        errx(1, "%s is '%s' instead of '%s'", what, text.data ? text.data : "", expected);
}

static void expect_filler(const grpc_testing_Filler *filler, int32_t size)
{
    size_t received = filler ? filler->zeros.size : 0;

    if (!filler || received != (size_t)size)
        errx(1, "a reply has %zu bytes instead of %d", received, size);
    if (memcmp(filler->zeros.data, filler_of(size).zeros.data, received) != 0)
        errx(1, "a reply's bytes are not all zero");
}

static void expect_echoed_header(shunt_call *call)
{
    expect_text("the header", shunt_metadata_get(shunt_call_headers(call), ECHOED_HEADER),
                header_value);
}

static void expect_echoed_metadata(shunt_call *call)
{
    expect_echoed_header(call);
    expect_text("the trailer", shunt_metadata_get(shunt_call_trailers(call), ECHOED_TRAILER),
                trailer_value);
}

static void expect_ending(shunt_call *call, shunt_status status, const grpc_testing_Ending *ending)
{
    expect(call, status, (shunt_status)ending->code);
    expect_text("the status's text", shunt_call_status_message(call), ending->text.data);
}

/* ---- Steps ---- */

static shunt_status try_large_call(shunt_call *call, grpc_testing_Flag *compress_reply)
{
    grpc_testing_Filler filler = filler_of(LARGE_REQUEST);
    grpc_testing_UnaryRequest request = {
        .reply_size = LARGE_REPLY, .filler = &filler, .compress_reply = compress_reply};
    const grpc_testing_UnaryReply *reply;
    shunt_status status = grpc_testing_TestService_UnaryCall(call, &request, &reply);

    if (status == SHUNT_OK)
        expect_filler(reply->filler, LARGE_REPLY);
    return status;
}

static void fetch_stream(shunt_call *call, grpc_testing_WantedReply *wanted, size_t count)
{
    grpc_testing_StreamRequest request = {.replies = {.items = wanted, .count = count}};
    const grpc_testing_StreamReply *reply;

    expect_ok(call, grpc_testing_TestService_StreamingOutputCall_open(call, &request));
    for (size_t i = 0; i < count; i++) {
        expect_ok(call, grpc_testing_TestService_StreamingOutputCall_recv(call, &reply));
        expect_filler(reply->filler, wanted[i].size);
    }
    expect(call, grpc_testing_TestService_StreamingOutputCall_recv(call, &reply),
           SHUNT_END_OF_STREAM);
}

static void open_duplex(shunt_call *call)
{
    expect_ok(call, grpc_testing_TestService_FullDuplexCall_open(call));
}

static void exchange(shunt_call *call, int32_t request_size, int32_t reply_size)
{
    grpc_testing_Filler filler = filler_of(request_size);
    grpc_testing_WantedReply wanted = {.size = reply_size};
    grpc_testing_StreamRequest request = {.replies = {.items = &wanted, .count = 1},
                                          .filler = &filler};
    const grpc_testing_StreamReply *reply;

    expect_ok(call, grpc_testing_TestService_FullDuplexCall_send_wait(call, &request));
    expect_ok(call, grpc_testing_TestService_FullDuplexCall_recv(call, &reply));
    expect_filler(reply->filler, reply_size);
}

/* END_OF_STREAM if the call ends with OK and no further message. */
static shunt_status close_duplex(shunt_call *call)
{
    const grpc_testing_StreamReply *reply;

    shunt_call_close_send(call);
    return grpc_testing_TestService_FullDuplexCall_recv(call, &reply);
}

static void ask_for_echoes(shunt_call *call)
{
    shunt_metadata *metadata = shunt_call_metadata(call);

    expect_ok(call, shunt_metadata_add(metadata, ECHOED_HEADER, shunt_str_of(header_value)));
    expect_ok(call, shunt_metadata_add(metadata, ECHOED_TRAILER, shunt_str_of(trailer_value)));
}

static void end_unary_call(shunt_call *call, grpc_testing_Ending *ending)
{
    grpc_testing_UnaryRequest request = {.ending = ending};
    const grpc_testing_UnaryReply *reply;

    expect_ending(call, grpc_testing_TestService_UnaryCall(call, &request, &reply), ending);
}

static void progress_for(const struct client *client, shunt_time time)
{
    for (shunt_time end = shunt_now() + time; shunt_now() < end;)
        shunt_worker_wait(shunt_channel_worker(client->channel), 10 * SHUNT_MS);
}

/* ---- The standard cases ---- */

static void empty_unary(const struct client *client)
{
    const grpc_testing_Nothing *reply;

    expect_ok(client->call,
              grpc_testing_TestService_EmptyCall(client->call, &(grpc_testing_Nothing){0}, &reply));
}

static void large_unary(const struct client *client)
{
    expect_ok(client->call, try_large_call(client->call, NULL));
}

static void client_streaming(const struct client *client)
{
    shunt_call *call = client->call;
    const grpc_testing_Total *total;
    int32_t sent = 0;

    expect_ok(call, grpc_testing_TestService_StreamingInputCall_open(call));
    for (size_t i = 0; i < STEPS; sent += request_sizes[i++]) {
        grpc_testing_Filler filler = filler_of(request_sizes[i]);
        grpc_testing_Part part = {.filler = &filler};

        expect_ok(call, grpc_testing_TestService_StreamingInputCall_send_wait(call, &part));
    }
    expect_ok(call, grpc_testing_TestService_StreamingInputCall_finish(call, &total));
    if (total->size != sent)
        errx(1, "the server counted %d bytes instead of %d", total->size, sent);
}

static void server_streaming(const struct client *client)
{
    grpc_testing_WantedReply wanted[STEPS];

    for (size_t i = 0; i < STEPS; i++)
        wanted[i] = (grpc_testing_WantedReply){.size = reply_sizes[i]};
    fetch_stream(client->call, wanted, STEPS);
}

static void ping_pong(const struct client *client)
{
    open_duplex(client->call);
    for (size_t i = 0; i < STEPS; i++)
        exchange(client->call, request_sizes[i], reply_sizes[i]);
    expect(client->call, close_duplex(client->call), SHUNT_END_OF_STREAM);
}

static void empty_stream(const struct client *client)
{
    open_duplex(client->call);
    expect(client->call, close_duplex(client->call), SHUNT_END_OF_STREAM);
}

static void custom_metadata(const struct client *client)
{
    shunt_call *call = client->call;

    ask_for_echoes(call);
    large_unary(client);
    expect_echoed_metadata(call);

    open_duplex(call);
    exchange(call, LARGE_REQUEST, LARGE_REPLY);
    expect(call, close_duplex(call), SHUNT_END_OF_STREAM);
    expect_echoed_metadata(call);
}

static void status_code_and_message(const struct client *client)
{
    shunt_call *call = client->call;
    grpc_testing_Ending ending = {.code = SHUNT_UNKNOWN,
                                  .text = shunt_str_of("test status message")};
    grpc_testing_StreamRequest request = {.ending = &ending};

    end_unary_call(call, &ending);
    open_duplex(call);
    /* The server can answer before the send returns, so only the call's status counts. */
    grpc_testing_TestService_FullDuplexCall_send_wait(call, &request);
    shunt_call_close_send(call);
    expect_ending(call, shunt_call_wait(call), &ending);
}

static void special_status_message(const struct client *client)
{
    const char *text = "\t\ntest with whitespace\r\nand Unicode BMP ☺ and non-BMP 😈\t\n";

    end_unary_call(client->call,
                   &(grpc_testing_Ending){.code = SHUNT_UNKNOWN, .text = shunt_str_of(text)});
}

static void unimplemented_method(const struct client *client)
{
    const grpc_testing_Nothing request = {0}, *reply;

    expect(client->call, grpc_testing_TestService_UnimplementedCall(client->call, &request, &reply),
           SHUNT_UNIMPLEMENTED);
}

static void unimplemented_service(const struct client *client)
{
    const grpc_testing_Nothing request = {0}, *reply;

    expect(client->call,
           grpc_testing_UnimplementedService_UnimplementedCall(client->call, &request, &reply),
           SHUNT_UNIMPLEMENTED);
}

/* The next call shows that the server has read the end of this one, and kept the connection. */
static void expect_abandoned(const struct client *client, shunt_status status)
{
    expect(client->call, shunt_call_wait(client->call), status);
    shunt_call_set_timeout(client->call, SHUNT_FOREVER);
    empty_unary(client);
}

static void cancel_after_begin(const struct client *client)
{
    expect_ok(client->call, grpc_testing_TestService_StreamingInputCall_open(client->call));
    shunt_call_cancel(client->call);
    expect_abandoned(client, SHUNT_CANCELLED);
}

static void cancel_after_first_response(const struct client *client)
{
    open_duplex(client->call);
    exchange(client->call, request_sizes[0], reply_sizes[0]);
    shunt_call_cancel(client->call);
    expect_abandoned(client, SHUNT_CANCELLED);
}

static void timeout_on_sleeping_server(const struct client *client)
{
    grpc_testing_Filler filler = filler_of(request_sizes[0]);
    grpc_testing_StreamRequest request = {.filler = &filler};

    shunt_call_set_timeout(client->call, SHUNT_MS);
    open_duplex(client->call);
    /* The deadline can pass during the send, so only the call's status counts. */
    grpc_testing_TestService_FullDuplexCall_send_wait(client->call, &request);
    expect_abandoned(client, SHUNT_DEADLINE_EXCEEDED);
}

/* ---- Compressed replies ---- */

static void server_compressed_unary(const struct client *client)
{
    expect_ok(client->call, try_large_call(client->call, &(grpc_testing_Flag){.is_set = true}));
    expect_ok(client->call, try_large_call(client->call, &(grpc_testing_Flag){.is_set = false}));
}

static void server_compressed_streaming(const struct client *client)
{
    grpc_testing_WantedReply wanted[] = {
        {.size = 31415, .compress = &(grpc_testing_Flag){.is_set = true}},
        {.size = 92653, .compress = &(grpc_testing_Flag){.is_set = false}},
    };

    fetch_stream(client->call, wanted, 2);
}

/* ---- For the misbehaving HTTP/2 server ---- */

/* Nothing progresses the channel in the pause, so the GOAWAY may be unread at the second call. */
static void goaway(const struct client *client)
{
    large_unary(client);
    sleep(1);
    large_unary(client);
}

/* The server's last ping follows its reply, and it counts the acks when the connection closes. */
static void ping(const struct client *client)
{
    large_unary(client);
    progress_for(client, SHUNT_SECOND);
}

static void reset_stream(const struct client *client)
{
    expect(client->call, try_large_call(client->call, NULL), SHUNT_INTERNAL);
}

static void check_large_reply(shunt_call *call, shunt_status status,
                              const grpc_testing_UnaryReply *reply, void *arg)
{
    (void)arg;
    expect_ok(call, status);
    expect_filler(reply->filler, LARGE_REPLY);
}

/* After the first call the channel knows that the server takes one stream at a time. */
static void max_streams(const struct client *client)
{
    grpc_testing_Filler filler = filler_of(LARGE_REQUEST);
    grpc_testing_UnaryRequest request = {.reply_size = LARGE_REPLY, .filler = &filler};
    shunt_call *calls[10];
    size_t count = sizeof calls / sizeof *calls;

    large_unary(client);
    for (size_t i = 0; i < count; i++) {
        calls[i] = shunt_call_new(client->channel);
        if (!calls[i])
            errx(1, "out of memory");
        expect_ok(calls[i], grpc_testing_TestService_UnaryCall_start(calls[i], &request,
                                                                     check_large_reply, NULL));
    }
    for (size_t i = 0; i < count; i++) {
        expect_ok(calls[i], shunt_call_wait(calls[i]));
        shunt_call_free(calls[i]);
    }
}

/* ---- Shunt's own ---- */

static void early_headers(const struct client *client)
{
    ask_for_echoes(client->call);
    open_duplex(client->call);
    expect_ok(client->call, shunt_call_wait_for_headers(client->call));
    expect_echoed_header(client->call);
    expect(client->call, close_duplex(client->call), SHUNT_END_OF_STREAM);
}

static void peer_identity(const struct client *client)
{
    grpc_testing_UnaryRequest request = {.wants_identity = true};
    const grpc_testing_UnaryReply *reply;

    expect_ok(client->call, grpc_testing_TestService_UnaryCall(client->call, &request, &reply));
    expect_text("the client's identity", reply->identity, client->identity);
}

static const struct {
    const char *name;
    case_fn run;
} cases[] = {
    {"empty_unary", empty_unary},
    {"large_unary", large_unary},
    {"client_streaming", client_streaming},
    {"server_streaming", server_streaming},
    {"ping_pong", ping_pong},
    {"empty_stream", empty_stream},
    {"custom_metadata", custom_metadata},
    {"status_code_and_message", status_code_and_message},
    {"special_status_message", special_status_message},
    {"unimplemented_method", unimplemented_method},
    {"unimplemented_service", unimplemented_service},
    {"cancel_after_begin", cancel_after_begin},
    {"cancel_after_first_response", cancel_after_first_response},
    {"timeout_on_sleeping_server", timeout_on_sleeping_server},
    {"server_compressed_unary", server_compressed_unary},
    {"server_compressed_streaming", server_compressed_streaming},
    {"data_frame_padding", large_unary},
    {"no_df_padding_sanity_test", large_unary},
    {"goaway", goaway},
    {"max_streams", max_streams},
    {"ping", ping},
    {"rst_after_header", reset_stream},
    {"rst_during_data", reset_stream},
    {"rst_after_data", reset_stream},
    {"early_headers", early_headers},
    {"peer_identity", peer_identity},
};

case_fn find_case(const char *name)
{
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (strcmp(cases[i].name, name) == 0)
            return cases[i].run;
    return NULL;
}
