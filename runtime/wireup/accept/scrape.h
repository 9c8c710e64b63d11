/*
 * Answers one HTTP/1 request, on a lane that carries bytes. The connection then closes, so a scrape
 * never gets past its handshake: it has that one's place and time limit, and no drain waits for it.
 */
#ifndef WIREUP_ACCEPT_SCRAPE_H
#define WIREUP_ACCEPT_SCRAPE_H

#include "wire/lane.h"

/* What one worker's scrapes share. */
struct metrics_page {
    char *(*make)(void *arg); /* text from malloc(), or NULL; itself NULL if there is no page */
    void *arg;
    unsigned unsent; /* pages that wait for their clients to read them */
};

struct scrape_owner {
    struct scheduler *scheduler;
    struct metrics_page *page;
    const char *peer;
    /* Called once, and never inside scrape_start(). `why` is NULL if the client has its answer. */
    void (*ended)(void *arg, const char *why, bool fault);
    void *arg;
};

struct scrape;

/*
 * Takes the lane's events, but not the lane. With a `refusal`, which is static, any request gets
 * that. NULL when out of memory.
 */
struct scrape *scrape_start(const struct scrape_owner *owner, shunt_lane *lane,
                            const char *refusal);

/* Whether the request was one for the page, and was granted. */
bool scrape_was_served(const struct scrape *scrape);

/* Before the lane is closed. NULL is ignored. */
void scrape_free(struct scrape *scrape);

#endif
