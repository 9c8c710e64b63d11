#include "wireup/accept/scrape.h"

#include <stdio.h>
#include <stdlib.h>

#include "plugin/registry.h"
#include "process/log.h"

#define DELIVERY_CHECK_INTERVAL (5 * SHUNT_MS)

enum {
    UNSENT_PAGES_MAX = 16,
    HEAD_MAX = 256,
    PROBLEM_MAX = 200,
    LEAST_ROOM = 1024,
    IGNORED_MAX = 1 << 20, /* of what follows the head of a request */
};

struct scrape {
    struct scrape_owner owner;
    shunt_lane *lane;
    const char *refusal;
    const shunt_http_ops *http;
    void *parser;
    bool has_answer, was_served;
    char *page;
    shunt_str unsent[2]; /* the head and the body */
    size_t ignored;
    struct timer delivery_check;
    char head[HEAD_MAX], problem[PROBLEM_MAX + 1];
};

static const char *reason_phrase(unsigned status)
{
    static const struct {
        unsigned status;
        const char *phrase;
    } phrases[] = {{200, "OK"},
                   {404, "Not Found"},
                   {405, "Method Not Allowed"},
                   {414, "URI Too Long"},
                   {431, "Request Header Fields Too Large"},
                   {501, "Not Implemented"},
                   {503, "Service Unavailable"},
                   {505, "HTTP Version Not Supported"}};

    for (size_t i = 0; i < COUNT_OF(phrases); i++)
        if (phrases[i].status == status)
            return phrases[i].phrase;
    return "Bad Request";
}

/* ---- Sending ---- */

static void drop_page(struct scrape *scrape)
{
    scrape->owner.page->unsent -= scrape->page != NULL;
    free(scrape->page);
    scrape->page = NULL;
}

/* To close with input unread would discard what the client has not acknowledged. */
static void check_delivery(struct timer *timer)
{
    struct scrape *scrape = container_of(timer, struct scrape, delivery_check);

    if (scrape->lane->ops->drained(scrape->lane))
        scrape->owner.ended(scrape->owner.arg, NULL, false);
    else
        timer_start(scrape->owner.scheduler, timer, DELIVERY_CHECK_INTERVAL);
}

/* False once the lane is full. */
static bool write_text(shunt_lane *lane, shunt_str *text)
{
    for (size_t room; text->size > 0; *text = (shunt_str){text->data + room, text->size - room}) {
        void *out = lane->ops->reserve(lane, min_size(text->size, LEAST_ROOM), &room);

        if (!out)
            return false;
        room = min_size(room, text->size);
        memcpy(out, text->data, room);
        lane->ops->commit(lane, room);
    }
    return true;
}

static void send_answer(shunt_lane *lane)
{
    struct scrape *scrape = lane->owner;

    if (!scrape->has_answer)
        return;
    if (write_text(lane, &scrape->unsent[0]) && write_text(lane, &scrape->unsent[1])) {
        drop_page(scrape);
        timer_start(scrape->owner.scheduler, &scrape->delivery_check, DELIVERY_CHECK_INTERVAL);
    }
    lane->ops->flush(lane);
}

static void answer(struct scrape *scrape, unsigned status, const char *body, bool sends_body)
{
    snprintf(scrape->head, sizeof scrape->head,
             "HTTP/1.1 %u %s\r\nContent-Type: text/plain; %scharset=utf-8\r\n"
             "Content-Length: %zu\r\n%sConnection: close\r\n\r\n",
             status, reason_phrase(status), status == 200 ? "version=0.0.4; " : "", strlen(body),
             status == 405 ? "Allow: GET, HEAD\r\n" : "");
    scrape->unsent[0] = shunt_str_of(scrape->head);
    scrape->unsent[1] = shunt_str_of(sends_body ? body : "");
    scrape->has_answer = true;
    send_answer(scrape->lane);
}

static void refuse(struct scrape *scrape, unsigned status, const char *why, bool sends_body)
{
    log_line(warning_level(scrape->owner.scheduler),
             "refused the client at %s: it speaks HTTP, and got %u: %s", scrape->owner.peer, status,
             why);
    snprintf(scrape->problem, sizeof scrape->problem, "%s\n", why);
    answer(scrape, status, scrape->problem, sends_body);
}

/* ---- Receiving ---- */

static void send_page(struct scrape *scrape, bool sends_body)
{
    struct metrics_page *page = scrape->owner.page;

    if (page->unsent == UNSENT_PAGES_MAX) {
        refuse(scrape, 503, "too many other clients have yet to read their metrics; try again",
               sends_body);
    } else if (!(scrape->page = page->make(page->arg))) {
        refuse(scrape, 503, "the server is out of memory", sends_body);
    } else {
        page->unsent++;
        scrape->was_served = true;
        answer(scrape, 200, scrape->page, sends_body);
    }
}

static void serve(struct scrape *scrape, const shunt_http_request *request)
{
    bool is_head = !request->refusal && strcmp(request->method, "HEAD") == 0;
    char why[PROBLEM_MAX];

    if (request->refusal) {
        snprintf(why, sizeof why, "the request is bad: %s", request->why);
        refuse(scrape, request->refusal, why, true);
    } else if (scrape->refusal) {
        refuse(scrape, 400, scrape->refusal, !is_head);
    } else if (strcmp(request->path, "/metrics") != 0) {
        refuse(scrape, 404, "a Shunt server has only /metrics; its methods need Shunt or gRPC",
               !is_head);
    } else if (!scrape->owner.page->make) {
        refuse(scrape, 404, "the server has switched its stats service off; see its SHUNT_SERVICES",
               !is_head);
    } else if (!is_head && strcmp(request->method, "GET") != 0) {
        refuse(scrape, 405, "/metrics takes only GET and HEAD", true);
    } else {
        send_page(scrape, !is_head);
    }
}

/* False if it has answered instead. */
static bool open_parser(struct scrape *scrape)
{
    const shunt_transport *plugin;

    if (transport_find("http", &plugin) != SHUNT_OK || !(scrape->http = plugin->http)) {
        refuse(scrape, 501, "the server lacks the http plugin; `shunt info` there says why", true);
    } else if (!(scrape->parser = scrape->http->open())) {
        refuse(scrape, 503, "the server is out of memory", true);
    }
    return scrape->parser != NULL;
}

static void on_bytes(shunt_lane *lane, const void *data, size_t size)
{
    struct scrape *scrape = lane->owner;

    if (scrape->has_answer) {
        if ((scrape->ignored += size) > IGNORED_MAX)
            scrape->owner.ended(scrape->owner.arg, "it sent over 1 MiB after its HTTP request",
                                true);
    } else if (scrape->parser || open_parser(scrape)) {
        const shunt_http_request *request = scrape->http->parse(scrape->parser, data, size);

        if (request)
            serve(scrape, request);
    }
}

/* A client that has all of its answer may leave in any way, such as with a TLS alert. */
static void on_failed(shunt_lane *lane, const char *why, bool fault)
{
    struct scrape *scrape = lane->owner;

    scrape->owner.ended(scrape->owner.arg, timer_running(&scrape->delivery_check) ? NULL : why,
                        fault);
}

/* ---- Its life ---- */

struct scrape *scrape_start(const struct scrape_owner *owner, shunt_lane *lane, const char *refusal)
{
    static const shunt_lane_events events = {
        .size = sizeof events, .frame = on_bytes, .writable = send_answer, .failed = on_failed};
    struct scrape *scrape = malloc(sizeof *scrape);

    if (!scrape)
        return NULL;
    *scrape = (struct scrape){*owner, lane, refusal, .delivery_check.fire = check_delivery};
    lane_own(lane, &events, scrape);
    return scrape;
}

bool scrape_was_served(const struct scrape *scrape)
{
    return scrape && scrape->was_served;
}

void scrape_free(struct scrape *scrape)
{
    if (!scrape)
        return;
    lane_own(scrape->lane, &lane_ignored_events, NULL);
    timer_stop(&scrape->delivery_check);
    if (scrape->parser)
        scrape->http->close(scrape->parser);
    drop_page(scrape);
    free(scrape);
}
