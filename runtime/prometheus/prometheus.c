#include "prometheus/prometheus.h"

#include <inttypes.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

struct page {
    FILE *out;
    const char *prefix, *family;
};

static void begin_family(struct page *page, const char *name, const char *type, const char *help)
{
    page->family = name;
    fprintf(page->out, "# HELP %s%s %s\n# TYPE %s%s %s\n", page->prefix, name, help, page->prefix,
            name, type);
}

/* The format takes only UTF-8, and the page may go to a terminal. Returns how much it has taken. */
static size_t add_character(FILE *out, const uint8_t *at, size_t left)
{
    size_t size = *at < 0x80 ? 1 : utf8_character_size(at, left);

    if (*at == '"' || *at == '\\' || *at == '\n')
        fprintf(out, "\\%c", *at == '\n' ? 'n' : *at);
    else if (size == 0 || *at < ' ' || *at == 0x7f || (*at == 0xc2 && at[1] < 0xa0))
        fputs("\uFFFD", out);
    else
        fwrite(at, 1, size, out);
    return size ? size : 1;
}

static void add_label(const struct page *page, char before, const char *label, shunt_str value)
{
    fprintf(page->out, "%c%s=\"", before, label);
    for (size_t at = 0; at < value.size;)
        at += add_character(page->out, (const uint8_t *)value.data + at, value.size - at);
    fputc('"', page->out);
}

/* Leaves the labels open. */
static void begin_sample(const struct page *page, const char *suffix, const char *label,
                         shunt_str value)
{
    fprintf(page->out, "%s%s%s", page->prefix, page->family, suffix);
    add_label(page, '{', label, value);
}

static void end_sample(const struct page *page, uint64_t count)
{
    fprintf(page->out, "} %" PRIu64 "\n", count);
}

static void end_sample_with(const struct page *page, const char *label, const char *value,
                            uint64_t count)
{
    add_label(page, ',', label, shunt_str_of(value));
    end_sample(page, count);
}

static void add_sample(const struct page *page, const char *label, shunt_str value, uint64_t count)
{
    begin_sample(page, "", label, value);
    end_sample(page, count);
}

static void add_lone_counter(struct page *page, const char *name, const char *help, uint64_t count)
{
    begin_family(page, name, "counter", help);
    fprintf(page->out, "%s%s %" PRIu64 "\n", page->prefix, name, count);
}

/* ---- Methods ---- */

static void begin_method(const struct page *page, const char *suffix,
                         const struct prometheus_calls *calls, size_t index)
{
    begin_sample(page, suffix, "method", calls->methods[index].name);
    if (calls->targets)
        add_label(page, ',', "target", shunt_str_of(calls->targets[index]));
}

/* `member` is the offset of a count in a MethodStats. */
static void add_counts(const struct page *page, const struct prometheus_calls *calls, size_t member)
{
    for (size_t i = 0; i < calls->count; i++) {
        begin_method(page, "", calls, i);
        end_sample(page,
                   *(const uint64_t *)(const void *)((const char *)&calls->methods[i] + member));
    }
}

static void add_errors(const struct page *page, const struct prometheus_calls *calls, size_t index)
{
    const shunt_admin_MethodStats *method = &calls->methods[index];

    for (size_t i = 0; i < method->errors.count; i++) {
        uint32_t key = method->errors.items[i].key;
        shunt_status status = key <= SHUNT_UNAUTHENTICATED ? (shunt_status)key : SHUNT_UNKNOWN;

        begin_method(page, "", calls, index);
        end_sample_with(page, "status", shunt_status_name(status), method->errors.items[i].value);
    }
}

static void add_histogram(const struct page *page, const struct prometheus_calls *calls,
                          size_t index, bool is_of_queue)
{
    const shunt_admin_MethodStats *method = &calls->methods[index];
    const uint64_t *counts =
        is_of_queue ? method->queue_counts.items : method->latency_counts.items;
    size_t count = is_of_queue ? method->queue_counts.count : method->latency_counts.count;
    uint64_t below = 0, sum = is_of_queue ? method->queue_sum_ns : method->latency_sum_ns;

    if (method->calls == 0) /* a server may have very many of those */
        return;
    for (size_t i = 0; i < count; i++) {
        below += counts[i];
        if (i >= calls->bound_count)
            continue;
        begin_method(page, "_bucket", calls, index);
        fprintf(page->out, ",le=\"%.12g\"", (double)calls->bounds[i] / 1e9);
        end_sample(page, below);
    }
    begin_method(page, "_bucket", calls, index);
    end_sample_with(page, "le", "+Inf", below);
    begin_method(page, "_sum", calls, index);
    fprintf(page->out, "} %.9f\n", (double)sum / 1e9);
    begin_method(page, "_count", calls, index);
    end_sample(page, below);
}

static void add_calls(struct page *page, const struct prometheus_calls *calls)
{
    begin_family(page, "calls_total", "counter", "Calls that have begun.");
    add_counts(page, calls, offsetof(shunt_admin_MethodStats, calls));
    begin_family(page, "call_errors_total", "counter", "Calls that have failed.");
    for (size_t i = 0; i < calls->count; i++)
        add_errors(page, calls, i);
    begin_family(page, "call_duration_seconds", "histogram", "From a call's beginning to its end.");
    for (size_t i = 0; i < calls->count; i++)
        add_histogram(page, calls, i, false);
}

static void add_load(struct page *page, const struct prometheus_calls *calls)
{
    begin_family(page, "calls_in_flight", "gauge", "Calls that have begun and not ended.");
    add_counts(page, calls, offsetof(shunt_admin_MethodStats, in_flight));
    begin_family(page, "received_bytes_total", "counter",
                 "Messages that have come, with their metadata and bulk.");
    add_counts(page, calls, offsetof(shunt_admin_MethodStats, received_bytes));
    begin_family(page, "sent_bytes_total", "counter",
                 "Messages that have been sent, with their metadata and bulk.");
    add_counts(page, calls, offsetof(shunt_admin_MethodStats, sent_bytes));
}

/* ---- A server ---- */

static void add_connections(struct page *page, const shunt_admin_StatsReply *server)
{
    const shunt_admin_LaneStats *lanes = server->lanes.items;
    const shunt_admin_Fallback *fallbacks = server->fallbacks.items;

    begin_family(page, "open_connections", "gauge", "Connections that are open.");
    for (size_t i = 0; i < server->lanes.count; i++)
        add_sample(page, "lane", lanes[i].lane, lanes[i].open);
    begin_family(page, "connections_total", "counter", "Connections that have been opened.");
    for (size_t i = 0; i < server->lanes.count; i++)
        add_sample(page, "lane", lanes[i].lane, lanes[i].total);
    begin_family(page, "fallbacks_total", "counter",
                 "Times that a connection went without a lane.");
    for (size_t i = 0; i < server->fallbacks.count; i++) {
        begin_sample(page, "", "lane", fallbacks[i].lane);
        end_sample_with(page, "kind",
                        fallbacks[i].kind == shunt_admin_Fallback_Kind_BULK ? "bulk" : "messages",
                        fallbacks[i].count);
    }
    add_lone_counter(page, "failed_handshakes_total", "Clients that came but did not get in.",
                     server->failed_handshakes);
}

static void add_ports(struct page *page, const shunt_admin_PortStats *ports, size_t count)
{
    begin_family(page, "port_sent_bytes_total", "counter", "Bulk that has left by a port's rails.");
    for (size_t i = 0; i < count; i++)
        add_sample(page, "port", ports[i].port, ports[i].sent_bytes);
    begin_family(page, "port_received_bytes_total", "counter",
                 "Bulk that has come by a port's rails.");
    for (size_t i = 0; i < count; i++)
        add_sample(page, "port", ports[i].port, ports[i].received_bytes);
    begin_family(page, "rails", "gauge", "Rails of the connections that are open.");
    for (size_t i = 0; i < count; i++) {
        begin_sample(page, "", "port", ports[i].port);
        end_sample_with(page, "state", "up", ports[i].rails_up);
        begin_sample(page, "", "port", ports[i].port);
        end_sample_with(page, "state", "down", ports[i].rails_down);
    }
}

static void add_budgets(struct page *page, const shunt_admin_Budget *budgets, size_t count)
{
    begin_family(page, "budget_used", "gauge", "How much of a budget is in use.");
    for (size_t i = 0; i < count; i++)
        add_sample(page, "budget", budgets[i].name, budgets[i].used);
    begin_family(page, "budget_limit", "gauge", "The size of a budget.");
    for (size_t i = 0; i < count; i++)
        add_sample(page, "budget", budgets[i].name, budgets[i].limit);
}

static void add_server(FILE *out, const shunt_admin_StatsReply *server)
{
    struct page page = {out, "shunt_", NULL};
    struct prometheus_calls calls = {server->methods.items, NULL, server->methods.count,
                                     server->latency_bounds_ns.items,
                                     server->latency_bounds_ns.count};

    begin_family(&page, "uptime_seconds", "gauge", "Time since the server was made.");
    fprintf(out, "shunt_uptime_seconds %.3f\n", (double)server->uptime_ns / 1e9);
    add_connections(&page, server);
    add_ports(&page, server->ports.items, server->ports.count);
    add_lone_counter(&page, "unknown_calls_total", "Calls of methods that have no handler.",
                     server->unknown_calls);
    add_calls(&page, &calls);
    if (server->budgets.count == 0) /* it is too old to count the rest */
        return;
    add_load(&page, &calls);
    begin_family(&page, "queue_duration_seconds", "histogram",
                 "From a call's arrival to the start of its handler.");
    for (size_t i = 0; i < calls.count; i++)
        add_histogram(&page, &calls, i, true);
    add_budgets(&page, server->budgets.items, server->budgets.count);
}

static bool write_page(FILE *out, const shunt_admin_StatsReply *server,
                       const struct prometheus_calls *channels)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* the program's may use commas */
    struct page page = {out, "shunt_client_", NULL};

    if (!plain)
        return false;

    locale_t programs = uselocale(plain);
    if (server)
        add_server(out, server);
    if (channels) {
        add_calls(&page, channels);
        add_load(&page, channels);
    }
    uselocale(programs);
    freelocale(plain);
    return !ferror(out);
}

char *prometheus_text(const shunt_admin_StatsReply *server, const struct prometheus_calls *channels)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    if (!out)
        return NULL;

    bool is_whole = write_page(out, server, channels);
    if (fclose(out) == 0 && is_whole)
        return text;
    free(text);
    return NULL;
}
