/* What a bulk lane says of its rails reaches the channel's explanation and `shunt stats`. */
#include <stdio.h>

#include "api/server.h"
#include "conn/rails.h"
#include "support/namespaces.h"
#include "support/services/bulk_service.h"
#include "support/text.h"
#include "worker/worker.h"

enum {
    PIECE = 1000,
    VALUE = 200 * PIECE,
};

/* One end of a lane whose tickets hold the bytes. They go by nic:1, and nic:2 is down. */
struct end {
    shunt_host *host;
    shunt_bulk_link *link;
    shunt_alarm alarm;
    shunt_fetch *fetches[SHUNT_PIECES_MAX];
    size_t fetch_count;
};

static shunt_bulk_link *newest_link;
static unsigned further_rails;

static void end_fetches(shunt_alarm *alarm)
{
    struct end *end = container_of(alarm, struct end, alarm);

    while (end->fetch_count > 0) {
        shunt_fetch *fetch = end->fetches[--end->fetch_count];

        fetch->done(fetch, SHUNT_OK);
    }
}

static shunt_status open_end(void *context, shunt_bulk_link *link, void **lane)
{
    struct end *end = *lane = malloc(sizeof *end);
    char name[32];

    CHECK(end);
    *end = (struct end){context, newest_link = link, .alarm.ring = end_fetches};
    link->count_rail(link, "nic:1", "192.0.2.1", SHUNT_RAIL_CONNECTING, 0, 0);
    link->count_rail(link, "nic:2", "192.0.2.2", SHUNT_RAIL_UP, 0, 0);
    link->count_rail(link, "nic:2", "192.0.2.2", SHUNT_RAIL_DOWN, 0, 0);
    for (unsigned i = 0; i < further_rails; i++) {
        snprintf(name, sizeof name, "name:%u", i);
        link->count_rail(link, "nic:3", name, SHUNT_RAIL_UP, 1, 0);
    }
    for (unsigned i = 0; i < further_rails; i++) {
        snprintf(name, sizeof name, "name:%u", i);
        link->count_rail(link, name, "192.0.2.3", SHUNT_RAIL_UP, 1, 0);
    }
    return SHUNT_OK;
}

static void close_end(void *lane)
{
    struct end *end = lane;

    end->link->count_rail(end->link, "nic:1", "192.0.2.1", SHUNT_RAIL_DOWN, 0, 0);
    end->host->alarm_stop(end->host, &end->alarm);
    free(end);
}

static shunt_status wish(void *lane, const shunt_span *into, uint8_t bytes[SHUNT_WISH_MAX],
                         size_t *size)
{
    (void)lane, (void)into;
    bytes[0] = 0;
    *size = 1;
    return SHUNT_OK;
}

static shunt_status grant_piece(void *lane, shunt_grant *grant, const uint8_t *wish_bytes,
                                size_t wish_size, uint8_t ticket[SHUNT_TICKET_MAX], size_t *size)
{
    shunt_bulk_link *link = ((struct end *)lane)->link;

    (void)wish_bytes, (void)wish_size;
    *size = grant->size = min_size(grant->from.segments[0].size, PIECE);
    memcpy(ticket, grant->from.segments[0].data, *size);
    link->count_rail(link, "nic:1", "192.0.2.1", SHUNT_RAIL_UP, *size, 0);
    return SHUNT_OK;
}

static void revoke_piece(void *lane, shunt_grant *grant)
{
    (void)lane, (void)grant;
}

static shunt_status fetch_piece(void *lane, shunt_fetch *fetch, const uint8_t *ticket, size_t size)
{
    struct end *end = lane;

    fetch->way = "ticket";
    memcpy((void *)fetch->into.segments[0].data, ticket, size);
    end->link->count_rail(end->link, "nic:1", "192.0.2.1", SHUNT_RAIL_UP, 0, size);
    end->fetches[end->fetch_count++] = fetch;
    end->host->alarm_start(end->host, &end->alarm, 0);
    return SHUNT_OK;
}

static void cancel_fetch(void *lane, shunt_fetch *fetch)
{
    (void)lane, (void)fetch;
    test_fail(__FILE__, __LINE__, "a fetch is cancelled");
}

static shunt_status find_transport(struct bulk_worker *bulk_worker, const char *name,
                                   const shunt_transport **transport, void **context)
{
    static const shunt_bulk_ops ops = {sizeof ops,   PIECE,       open_end,
                                       close_end,    wish,        grant_piece,
                                       revoke_piece, fetch_piece, .cancel = cancel_fetch};
    static const shunt_transport own = {.bulk = &ops};

    (void)name;
    *transport = &own;
    *context = &container_of(bulk_worker, shunt_worker, bulk_worker)->host;
    return SHUNT_OK;
}

static void serve_with_own_lane(shunt_server *serving)
{
    bulk_service_register(serving, SHUNT_DELIVER_BYTES);
    for (size_t i = 0; i < serving->worker_count; i++)
        serving->workers[i].worker->bulk_worker.find_transport = find_transport;
}

static void send_value(const struct client *sender)
{
    static uint8_t value[VALUE];

    check_inspect(sender->call, &(bulk_Load){.data = shunt_bulk_of(value, sizeof value)});
}

static struct client open_and_send(void)
{
    struct client opened = client_open(server.address, NULL);

    opened.worker->bulk_worker.find_transport = find_transport;
    send_value(&opened);
    return opened;
}

static void start_server(void)
{
    shared_counts_open();
    server =
        server_start(&(struct server_spec){"tcp://127.0.0.1:0", SHUNT_SERVER_OPTIONS(.workers = 2),
                                           .before_run = serve_with_own_lane});
}

static const char *stats(const char *format)
{
    static char output[1 << 20];

    CHECK_EQUAL(shell_output(output, sizeof output, "'%s/bin/shunt' stats %s %s", BUILD_FOLDER,
                             format, server.address),
                0);
    return output;
}

static void the_explanation_has_each_rail_as_it_is(void)
{
    start_server();
    client = open_and_send();
    CHECK_CONTAINS(client_explain(&client),
                   "rail nic:1 to 192.0.2.1: up, 200000 bytes sent, 0 received\n");
    CHECK_CONTAINS(client_explain(&client),
                   "rail nic:2 to 192.0.2.2: down, 0 bytes sent, 0 received\n");
    send_value(&client);
    CHECK_CONTAINS(client_explain(&client), "192.0.2.1: up, 400000 bytes sent, 0 received\n");
    newest_link->count_rail(newest_link, "nic:2", "192.0.2.2", SHUNT_RAIL_CONNECTING, 0, 7);
    newest_link->count_rail(newest_link, "nic:2", "a\nb", SHUNT_RAIL_UP, 0, 0);
    CHECK_CONTAINS(client_explain(&client), "192.0.2.2: connecting, 0 bytes sent, 7 received\n");
    CHECK_CONTAINS(client_explain(&client), "rail nic:2 to a\\x0ab: up");
    server_stop(&server);
    AWAIT(client.worker, !strstr(client_explain(&client), "rail "));
    client_close(&client);
}

static void statistics_add_up_each_port(void)
{
    start_server();
    client = open_and_send();

    struct client second = open_and_send();
    CHECK_CONTAINS(stats(""), "rails on nic:1: 2 up, 0 down; 0 bytes sent, 400000 received\n"
                              "rails on nic:2: 0 up, 2 down; 0 bytes sent, 0 received\n");
    CHECK_CONTAINS(stats("--prometheus"),
                   "shunt_port_received_bytes_total{port=\"nic:1\"} 400000\n");
    CHECK_CONTAINS(stats("--prometheus"), "shunt_rails{port=\"nic:2\",state=\"down\"} 2\n");
    CHECK_CONTAINS(strstr(stats("--json"), "\"received_bytes\""), "400000");
    client_close(&second);
    AWAIT(NULL, strstr(stats(""), "rails on nic:1: 1 up, 0 down; 0 bytes sent, 400000 received\n"
                                  "rails on nic:2: 0 up, 1 down;"));
    finish();
}

static void the_tables_are_bounded(void)
{
    further_rails = 1000;
    start_server();
    client = open_and_send();
    CHECK_EQUAL(count_in(client_explain(&client), ": rail "), RAILS_MAX);
    CHECK_EQUAL(count_in(stats(""), "rails on "), PORT_COUNTERS_MAX);
    CHECK_CONTAINS(stats(""), "rails on nic:3: 62 up, 0 down; 1000 bytes sent");
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(the_explanation_has_each_rail_as_it_is),
        TEST(statistics_add_up_each_port),
        TEST(the_tables_are_bounded),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
