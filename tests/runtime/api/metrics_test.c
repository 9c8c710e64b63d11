/* A server's and a channel's figures: in the process, over HTTP, and through the tool. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/certificates.h"
#include "support/namespaces.h"
#include "support/raw.h"
#include "support/services/bulk_service.h"

#define TOOL BUILD_FOLDER "/bin/shunt"
#define PROMTOOL BUILD_FOLDER "/tests/promtool"
#define GET_METRICS "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n"

static char output[4 << 20];

/* Runs a command of the shell's, and returns what it printed. */
SHUNT_PRINTF(2, 3) static const char *run(int exit_status, const char *format, ...)
{
    char command[1000];
    va_list args;

    va_start(args, format);
    vsnprintf(command, sizeof command, format, args);
    va_end(args);

    int status = shell_output(output, sizeof output, "%s", command);
    if (status != exit_status)
        test_fail(__FILE__, __LINE__, "%s gave %d: %.2000s", command, status, output);
    return output;
}

static void needs_plugin(const char *name)
{
    char text[4200];

    snprintf(text, sizeof text, BUILD_FOLDER "/lib/shunt/libshunt-%s.so", name);
    if (access(text, F_OK) == 0)
        return;
    snprintf(text, sizeof text, "the %s plugin was not built", name);
    test_skip(text);
}

static const char *read_answer(int fd)
{
    size_t size = 0;

    for (ssize_t more; (more = read(fd, output + size, sizeof output - 1 - size)) > 0;)
        size += (size_t)more;
    output[size] = '\0';
    close(fd);
    return output;
}

static const char *ask(const char *address, const char *request)
{
    int fd = raw_connect(address);

    raw_write(fd, request, strlen(request));
    return read_answer(fd);
}

/* ---- A server in this process ---- */

static shunt_server *own;
static pthread_t own_thread;
static shunt_stats *snapshot;

static void *run_own(void *arg)
{
    CHECK_OK(shunt_server_run(own));
    return arg;
}

static void begin_own(void (*before_run)(void), const char *scheme)
{
    char address[100];

    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.workers = 2), &own));
    test_service_register(own);
    if (before_run)
        before_run();
    CHECK_OK(shunt_server_listen(own, "127.0.0.1:0"));
    CHECK_EQUAL(pthread_create(&own_thread, NULL, run_own, NULL), 0);
    snprintf(address, sizeof address, "%s%s", scheme, shunt_server_address(own, 0));
    client = client_open(address, NULL);
}

static void finish_own(void)
{
    client_close(&client);
    shunt_server_stop(own);
    pthread_join(own_thread, NULL);
    test_service_wind_up();
    shunt_server_free(own);
    shunt_stats_free(snapshot);
}

/* Each of these two takes a new snapshot. */
static const shunt_method_stats *served(const char *name)
{
    shunt_stats_free(snapshot);
    CHECK_OK(shunt_server_stats(own, &snapshot));
    CHECK(shunt_stats_find_method(snapshot, name));
    return shunt_stats_find_method(snapshot, name);
}

static const shunt_method_stats *called(const char *name)
{
    shunt_stats_free(snapshot);
    CHECK_OK(shunt_channel_stats(client.channel, &snapshot));
    CHECK(shunt_stats_find_method(snapshot, name));
    return shunt_stats_find_method(snapshot, name);
}

static const shunt_method_stats *settled(const char *name)
{
    AWAIT(client.worker, served(name)->in_flight == 0);
    return served(name);
}

static uint64_t value_of(const char *series)
{
    uint64_t value;

    served("probe.Probe/Echo");
    CHECK_OK(shunt_stats_value(snapshot, series, &value));
    return value;
}

/* The calls in buckets that can hold this time or more. */
static uint64_t count_from(const shunt_histogram *histogram, shunt_time time)
{
    uint64_t count = histogram->count;

    for (size_t i = 0; histogram->bounds[i] < (uint64_t)time; i++)
        count -= histogram->counts[i];
    return count;
}

static void check_ends_agree(const char *name, uint64_t calls, uint64_t least_in,
                             uint64_t least_out)
{
    shunt_method_stats at_server = *settled(name);
    const shunt_method_stats *at_client = called(name);

    CHECK(at_server.calls == calls && at_client->calls == calls && at_client->in_flight == 0);
    CHECK_EQUAL(at_client->latency->count, calls);
    if (strcmp(shunt_channel_lane(client.channel), "grpc") != 0) /* which adds a user-agent */
        CHECK_EQUAL(at_server.received_bytes, at_client->sent_bytes);
    CHECK_EQUAL(at_server.sent_bytes, at_client->received_bytes);
    CHECK(memcmp(at_server.ended, at_client->ended, sizeof at_server.ended) == 0);
    CHECK(at_server.received_bytes >= least_in &&
          at_server.received_bytes <= least_in + 100 * calls);
    CHECK(at_server.sent_bytes >= least_out && at_server.sent_bytes <= least_out + 100 * calls);
}

static void count_unary_calls(const char *scheme)
{
    begin_own(NULL, scheme);
    for (int i = 0; i < 300; i++)
        client_check_echo(&client, 100);
    client_check_echo(&client, MIB);
    check_ends_agree("probe.Probe/Echo", 301, MIB + 30000, MIB + 30000);
    probe_Probe_Fail(client.call, &(probe_Order){.number = SHUNT_NOT_FOUND}, &answer);
    check_ends_agree("probe.Probe/Fail", 1, 0, 0);
    CHECK_EQUAL(called("probe.Probe/Fail")->ended[SHUNT_NOT_FOUND], 1);

    CHECK_STATUS(probe_Probe_Fail(client.call, NULL, &answer), SHUNT_INVALID_ARGUMENT);
    const shunt_method_stats *fail = called("probe.Probe/Fail");
    CHECK(fail->calls == 2 && fail->in_flight == 0 && fail->ended[SHUNT_INVALID_ARGUMENT] == 1);

    CHECK_OK(probe_Probe_Hold_start(client.call, &(probe_Order){.number = 1}, NULL, NULL));
    AWAIT(client.worker, served("probe.Probe/Hold")->in_flight == 1);
    CHECK_EQUAL(called("probe.Probe/Hold")->in_flight, 1);
    CHECK_EQUAL(value_of("shunt_budget_used{budget=\"calls\"}"), 1);
    CHECK_EQUAL(value_of("shunt_budget_limit{budget=\"calls\"}"), 65536);
    shunt_call_cancel(client.call);
    CHECK_STATUS(shunt_call_wait(client.call), SHUNT_CANCELLED);
    CHECK_EQUAL(settled("probe.Probe/Hold")->ended[SHUNT_CANCELLED], 1);
    CHECK_EQUAL(called("probe.Probe/Hold")->in_flight, 0);
    finish_own();
}

static void both_ends_count_calls_statuses_and_bytes(void)
{
    count_unary_calls("");
}

static void they_do_on_grpc_too(void)
{
    needs_plugin("grpc");
    count_unary_calls("grpc://");
}

static void streams_count_their_bytes(void)
{
    shunt_status status;

    begin_own(NULL, "");
    for (uint32_t size = 100; size <= 100000; size *= 1000) {
        CHECK_OK(probe_Probe_Generate_open(client.call, &(probe_Order){.number = 5, .size = size}));
        while ((status = probe_Probe_Generate_recv(client.call, &answer)) == SHUNT_OK)
            continue;
        CHECK_STATUS(status, SHUNT_END_OF_STREAM);
    }
    check_ends_agree("probe.Probe/Generate", 2, 0, 500500);
    CHECK_OK(probe_Probe_Chat_open(client.call));
    for (int i = 0; i < 5; i++) {
        CHECK_OK(
            probe_Probe_Chat_send(client.call, &(probe_Order){.data = {(uint8_t *)output, 1000}}));
        CHECK_OK(probe_Probe_Chat_recv(client.call, &answer));
    }
    shunt_call_close_send(client.call);
    CHECK_STATUS(probe_Probe_Chat_recv(client.call, &answer), SHUNT_END_OF_STREAM);
    check_ends_agree("probe.Probe/Chat", 1, 5000, 5000);
    finish_own();
}

static uint64_t figure_after(const char *page, const char *series)
{
    CHECK_CONTAINS(page, series);
    return strtoull(strstr(page, series) + strlen(series), NULL, 10);
}

static void bulk_counts_as_bytes_and_in_its_budget(void)
{
    const bulk_Load load = {.data = {.data = output, .size = MIB}};

    needs_plugin("http");
    bulk_service_begin(SHUNT_DELIVER_BYTES);
    check_make(client.call, &(bulk_Order){.size = MIB});
    CHECK_EQUAL(called("bulk.Service/Make")->received_bytes / KIB, KIB);

    shunt_call *held = shunt_call_new(client.channel);
    CHECK_OK(bulk_Service_Hold_start(held, &load, NULL, NULL));
    AWAIT(client.worker, client_count(&client)->held == 1);
    CHECK_EQUAL(called("bulk.Service/Hold")->sent_bytes / KIB, KIB);

    const char *page = ask(server.address, GET_METRICS);
    CHECK_EQUAL(figure_after(page, "_sent_bytes_total{method=\"bulk.Service/Make\"}") / KIB, KIB);
    CHECK_EQUAL(figure_after(page, "_received_bytes_total{method=\"bulk.Service/Hold\"}") / KIB,
                KIB);
    CHECK(figure_after(page, "_used{budget=\"fetched_bulk_bytes\"}") >= MIB);
    client_release(&client);
    shunt_call_free(held);
    shunt_stats_free(snapshot);
    finish();
}

/* ---- Slow calls ---- */

enum {
    DEPTH = 64,
    RUN = 20000,
    SLOW_EVERY = 1000,
    SLOW_MS = 3,
};

static shunt_method mixed;
static unsigned started, ended;

static void *answer_later(void *rq)
{
    usleep(SLOW_MS * 1000);
    CHECK_OK(probe_Probe_Echo_reply(rq, &(probe_Answer){0}));
    return NULL;
}

/* Number 1 is slow inside the handler, and 2 is answered later. */
static void serve_mixed(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)state;
    if (order->number == 2)
        test_service_start_thread(answer_later, rq);
    else if (order->number == 1)
        answer_later(rq);
    else
        probe_Probe_Echo_reply(rq, &(probe_Answer){0});
}

static void add_method(const char *name)
{
    mixed = probe_Probe_Echo_method;
    mixed.name = name;
    CHECK_OK(shunt_stub_register(own, &(const shunt_method *){&mixed},
                                 &(shunt_fn){(shunt_fn)serve_mixed}, 1, NULL));
}

static void add_mixed(void)
{
    add_method("probe.Mixed/Run");
}

static void start_next(shunt_call *call, shunt_status status, const probe_Answer *reply, void *kind)
{
    CHECK_OK(status);
    ended += reply != NULL;
    if (started == RUN)
        return;

    probe_Order order = {.number = ++started % SLOW_EVERY == 0 ? *(const uint64_t *)kind : 0};
    CHECK_OK(shunt_stub_start(call, &mixed, &order, NULL, (shunt_fn)start_next, kind));
}

/*
 * A slow handler holds up the calls behind it, which then are slow too. But they have waited, or
 * take less than it does, so the time in handlers shows whether it was missed.
 */
static void check_slow_calls(uint64_t kind)
{
    shunt_call *calls[DEPTH];

    started = ended = 0;
    begin_own(add_mixed, "");
    for (size_t i = 0; i < DEPTH; i++)
        start_next(calls[i] = shunt_call_new(client.channel), SHUNT_OK, NULL, &kind);
    AWAIT(client.worker, ended == RUN);

    const shunt_method_stats *stats = settled(mixed.name);
    CHECK(stats->calls == RUN && stats->latency->count == RUN && stats->queue_time->count == RUN);
    CHECK(count_from(stats->latency, SLOW_MS * SHUNT_MS) >= RUN / SLOW_EVERY);
    CHECK(stats->latency->sum - stats->queue_time->sum >=
          (uint64_t)(SLOW_MS * SHUNT_MS) * (RUN / SLOW_EVERY));
    stats = called(mixed.name);
    CHECK(count_from(stats->latency, SLOW_MS * SHUNT_MS) >= RUN / SLOW_EVERY);
    for (size_t i = 0; i < DEPTH; i++)
        shunt_call_free(calls[i]);
    finish_own();
}

static void a_slow_handler_amid_quick_ones_is_counted(void)
{
    check_slow_calls(1);
}

static void a_late_answer_amid_quick_ones_is_counted(void)
{
    check_slow_calls(2);
}

static void a_channel_times_calls_by_the_clock(void)
{
    begin_own(NULL, "");
    for (uint64_t before = 0, round = 0; round < 3; round++) {
        shunt_time start = shunt_now();

        CHECK_OK(probe_Probe_Block(client.call, &(probe_Order){.number = 20}, &answer));

        shunt_time took = shunt_now() - start;
        uint64_t more = called("probe.Probe/Block")->latency->sum - before;
        CHECK(more >= 19 * SHUNT_MS && more <= (uint64_t)(took + took / 20));
        before += more;
    }

    const shunt_histogram *latency = called("probe.Probe/Block")->latency;
    CHECK(shunt_histogram_quantile(latency, 0) >= 20 * SHUNT_MS);
    CHECK(latency->bounds[latency->bucket_count - 2] > 3600 * SHUNT_SECOND);
    finish_own();
}

static void keep_worker_busy(void *has_begun)
{
    *(atomic_bool *)has_begun = true;
    usleep(100000);
}

/* A try shows nothing if this thread loses its processor until the callback is over. */
static void a_blocking_call_counts_its_wait_for_the_worker(void)
{
    begin_own(NULL, "");
    client_close(&client);
    client = client_open(shunt_server_address(own, 0), SHUNT_CHANNEL_OPTIONS(.background = true));
    CHECK_OK(probe_Probe_Block(client.call, &(probe_Order){0}, &answer));

    shunt_worker *worker = shunt_channel_worker(client.channel);
    uint64_t before = called("probe.Probe/Block")->latency->sum, more = 0;
    for (int tries = 0; more < 50 * SHUNT_MS; tries++) {
        atomic_bool has_begun = false;

        CHECK(tries < 10);
        CHECK_OK(shunt_worker_post(worker, keep_worker_busy, &has_begun));
        while (!has_begun)
            usleep(100);
        CHECK_OK(probe_Probe_Block(client.call, &(probe_Order){0}, &answer));
        more = called("probe.Probe/Block")->latency->sum - before;
        before += more;
    }
    finish_own();
}

static atomic_bool may_answer;

static void serve_when_told(shunt_request *rq, const probe_Order *order, void *state)
{
    while (!may_answer)
        usleep(1000);
    serve_mixed(rq, order, state);
}

static void add_pooled(void)
{
    mixed = probe_Probe_Echo_method;
    mixed.name = "probe.Pooled/Run";
    CHECK_OK(shunt_stub_register(own, &(const shunt_method *){&mixed},
                                 &(shunt_fn){(shunt_fn)serve_when_told}, 1, NULL));
    CHECK_OK(shunt_server_set_threads(own, mixed.name, 1));
}

static void the_wait_for_a_thread_is_queue_time(void)
{
    shunt_call *calls[3];

    begin_own(add_pooled, "");
    for (size_t i = 0; i < 3; i++)
        CHECK_OK(shunt_stub_start(calls[i] = shunt_call_new(client.channel), &mixed,
                                  &(probe_Order){0}, NULL, NULL, NULL));
    AWAIT(client.worker, served(mixed.name)->in_flight == 3 &&
                             value_of("shunt_budget_used{budget=\"pool_0_threads\"}") == 1);
    linger(client.worker, 40 * SHUNT_MS);
    may_answer = true;
    for (size_t i = 0; i < 3; i++) {
        CHECK_OK(shunt_call_wait(calls[i]));
        shunt_call_free(calls[i]);
    }

    const shunt_method_stats *stats = settled(mixed.name);
    CHECK(stats->queue_time->count == 3 && count_from(stats->queue_time, 20 * SHUNT_MS) >= 2);
    CHECK_EQUAL(count_from(stats->latency, 20 * SHUNT_MS), 3);
    finish_own();
}

/* ---- The page ---- */

static void add_odd_method(void)
{
    add_method("odd.\"S\\/M\xc3\xa9");
}

static void check_with_promtool(const char *page)
{
    char path[4200];

    snprintf(path, sizeof path, "%s/page", test_folder());

    FILE *file = fopen(path, "we");
    CHECK(file && fputs(page, file) >= 0 && fclose(file) == 0);
    CHECK_TEXT(run(0, PROMTOOL " check metrics <%s", path), "");
}

static void promtool_accepts_the_pages(void)
{
    needs_plugin("http");
    if (access(PROMTOOL, X_OK) != 0)
        test_skip("there is no promtool; see scripts/fetch-promtool.sh");
    begin_own(add_odd_method, "");
    client_check_echo(&client, 10);
    probe_Probe_Fail(client.call, &(probe_Order){.number = SHUNT_NOT_FOUND}, &answer);

    const char *page = strstr(ask(shunt_server_address(own, 0), GET_METRICS), "\r\n\r\n");
    CHECK_CONTAINS(page, "shunt_calls_total{method=\"odd.\\\"S\\\\/M\xc3\xa9\"} 0\n");
    CHECK_CONTAINS(page, "shunt_queue_duration_seconds_count{method=\"probe.Probe/Echo\"} 1\n");
    check_with_promtool(page + 4);

    served("probe.Probe/Echo");
    CHECK_OK(shunt_stats_add_channel(snapshot, client.channel));
    CHECK_OK(shunt_stats_add_channel(snapshot, client.channel));
    snprintf(output, sizeof output,
             "shunt_client_calls_total{method=\"probe.Probe/Echo\",target=\"%s\"} 2\n",
             shunt_server_address(own, 0));
    CHECK_CONTAINS(shunt_stats_prometheus(snapshot), output);
    check_with_promtool(shunt_stats_prometheus(snapshot));
    finish_own();
}

static const char *padded(const char *start, size_t size, const char *end)
{
    static char request[32 * KIB];

    snprintf(request, sizeof request, "%s%0*d%s", start, (int)size, 0, end);
    return request;
}

static void each_request_gets_its_status(void)
{
    static const struct {
        const char *request, *answer;
    } cases[] = {
        {"GET /metrics?a=b HTTP/1.0\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Type: text/plain; vers"},
        {"GET http://a:1/metrics HTTP/1.1\r\n\r\n", " 200 OK\r\n"},
        {GET_METRICS "GET /other HTTP/1.1\r\n\r\n", " 200 OK\r\n"},
        {"GET /metrics/ HTTP/1.1\r\n\r\n", " 404 Not Found\r\n"},
        {"POST /metrics HTTP/1.1\r\nContent-Length: 9\r\n\r\nabc", "\r\nAllow: GET, HEAD\r\n"},
        {"GET /metrics HTTP/1.1\r\nno colon\r\n\r\n", " 400 Bad Request\r\n"},
        {"GET /metrics HTTP/2.0\r\n\r\n", " 505 "},
    };

    needs_plugin("http");
    begin();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        CHECK_CONTAINS(ask(server.address, cases[i].request), cases[i].answer);
    CHECK_CONTAINS(ask(server.address, padded("GET /", 3000, " HTTP/1.1\r\n\r\n")), " 414 ");
    CHECK_CONTAINS(ask(server.address, padded("GET / HTTP/1.1\r\nA: ", 20000, "")), " 431 ");
    CHECK_TEXT(strstr(ask(server.address, "HEAD /metrics HTTP/1.1\r\n\r\n"), "\r\n\r\n"),
               "\r\n\r\n");

    int fd = raw_connect(server.address);
    for (const char *at = GET_METRICS; *at; at++, usleep(500))
        raw_write(fd, at, 1);

    const char *length = strstr(read_answer(fd), "Content-Length: ");
    CHECK(length);
    CHECK_EQUAL(strtol(length + 16, NULL, 10), strlen(strstr(output, "\r\n\r\n") + 4));
    CHECK_CONTAINS(output, "\nshunt_failed_handshakes_total 6\n");
    finish();
    begin_with(SHUNT_SERVER_OPTIONS(.services = "health"), NULL);
    CHECK_CONTAINS(ask(server.address, GET_METRICS), " 404 Not Found\r\n");
    CHECK_CONTAINS(output, "SHUNT_SERVICES");
    finish();
}

static void a_stalled_scrape_holds_nothing_up(void)
{
    needs_plugin("http");
    begin_with(SHUNT_SERVER_OPTIONS(.handshake_timeout = SHUNT_SECOND), NULL);

    int fd = raw_connect(server.address);
    raw_write(fd, "GET /met", 8);
    client_check_echo(&client, 10);
    CHECK_TEXT(read_answer(fd), "");
    CHECK_CONTAINS(server_log(&server), "it did not finish its HTTP request");
    finish();

    server = server_start(&(struct server_spec){
        .options = SHUNT_SERVER_OPTIONS(.handshake_timeout = 3600 * SHUNT_SECOND),
        .drain_timeout = 3600 * SHUNT_SECOND});
    raw_write(fd = raw_connect(server.address), "GET /met", 8);
    CHECK_CONTAINS(ask(server.address, GET_METRICS), " 200 OK\r\n");
    server_drain(&server);
    server_await_exit(&server);
    close(fd);
}

static const char *ask_by_tls(const char *authority, const struct identity *who,
                              const char *options)
{
    return run(0,
               "printf 'GET /metrics HTTP/1.1\\r\\n\\r\\n' | openssl s_client -connect %s -ign_eof "
               "-CAfile %s -verify_return_error %s%s %s%s %s || true",
               server.address, authority, who ? "-cert " : "", who ? who->cert_file : "",
               who ? "-key " : "", who ? who->key_file : "", options);
}

static void the_page_is_under_the_servers_credentials(void)
{
    needs_plugin("http");
    needs_plugin("tls");

    struct identity authority = make_identity((struct certificate_spec){.common_name = "ca"});
    struct identity node = make_identity((struct certificate_spec){
        .common_name = "node", .other_names = "IP:127.0.0.1", .issuer = &authority});
    struct identity stranger = make_identity((struct certificate_spec){.common_name = "stranger"});
    const shunt_credentials *credentials =
        SHUNT_CREDENTIALS(.cert_file = node.cert_file, .key_file = node.key_file,
                          .ca_file = authority.cert_file);

    begin_with(SHUNT_SERVER_OPTIONS(.credentials = credentials),
               SHUNT_CHANNEL_OPTIONS(.credentials = credentials));
    CHECK_CONTAINS(ask_by_tls(authority.cert_file, &node, "-tls1_2"), "\nshunt_uptime_seconds ");
    CHECK_CONTAINS(ask_by_tls(authority.cert_file, &node, "-alpn h2,http/1.1"),
                   "\nshunt_budget_limit");
    CHECK_CONTAINS(output, "ALPN protocol: http/1.1");
    CHECK(!strstr(ask_by_tls(authority.cert_file, NULL, ""), "HTTP/1.1"));
    CHECK(!strstr(ask_by_tls(authority.cert_file, &stranger, ""), "HTTP/1.1"));
    CHECK_CONTAINS(ask(server.address, GET_METRICS), " 400 Bad Request\r\n");
    CHECK_CONTAINS(output, "use https://");
    finish();

    credentials =
        SHUNT_CREDENTIALS(.psk_file = make_secret_file("0123456789abcdef0123456789abcdef", 32));
    begin_with(SHUNT_SERVER_OPTIONS(.credentials = credentials),
               SHUNT_CHANNEL_OPTIONS(.credentials = credentials));
    CHECK(!strstr(ask(server.address, GET_METRICS), "shunt_"));
    CHECK(!strstr(ask_by_tls(authority.cert_file, NULL, ""), "HTTP/1.1"));
    finish();
}

/* ---- The tool ---- */

static void the_tool_shows_load(void)
{
    if (access(TOOL, X_OK) != 0)
        test_skip("the shunt tool was not built");
    begin();
    client_check_echo(&client, 10);

    shunt_call *held = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Hold_start(held, &(probe_Order){.number = 1}, NULL, NULL));
    AWAIT(client.worker, client_count(&client)->held == 1);
    CHECK_CONTAINS(run(0, TOOL " stats --json %s", server.address),
                   "\"in_flight\":1,\"received_bytes\":2,\"sent_bytes\":0}");
    CHECK_CONTAINS(run(0, TOOL " stats %s", server.address), ", calls 1 of 65536");

    /* The echo came before the interval, and the held call lasts through it. */
    CHECK_CONTAINS(run(0, TOOL " top --json -c 2 -i 0.02 %s", server.address),
                   "\"methods\":[{\"name\":\"probe.Probe/Hold\",\"calls\":0,");
    CHECK(!strstr(output, "Echo") && strstr(output, "}\n{\"uptime_ns\":"));
    CHECK_CONTAINS(run(0, TOOL " top -c 1 -i 0.02 %s", server.address), "  probe.Probe/Hold\n");
    CHECK(!strchr(output, '\x1b'));
    CHECK_CONTAINS(run(0,
                       TOOL " ping -c 100000 -i 0.001 %s >/dev/null & until " TOOL
                            " top -c 1 -i 0.05 %s | grep Health/Check; do :; done; kill $!",
                       server.address, server.address),
                   "B  shunt.admin.Health/Check");
    CHECK(strtod(output, NULL) > 0 && strtod(output, NULL) <= 1100);
    CHECK_CONTAINS(run(2, TOOL " top -i 0 %s", server.address), "0.01 seconds or more");
    shunt_call_free(held);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(both_ends_count_calls_statuses_and_bytes),
        TEST(they_do_on_grpc_too),
        TEST(streams_count_their_bytes),
        TEST(bulk_counts_as_bytes_and_in_its_budget),
        TEST(a_slow_handler_amid_quick_ones_is_counted),
        TEST(a_late_answer_amid_quick_ones_is_counted),
        TEST(a_channel_times_calls_by_the_clock),
        TEST(a_blocking_call_counts_its_wait_for_the_worker),
        TEST(the_wait_for_a_thread_is_queue_time),
        TEST(promtool_accepts_the_pages),
        TEST(each_request_gets_its_status),
        TEST(a_stalled_scrape_holds_nothing_up),
        TEST(the_page_is_under_the_servers_credentials),
        TEST(the_tool_shows_load),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
