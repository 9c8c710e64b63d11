#include "soak/peers/peer.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct shared_state *shared;
enum role own_role;
uint64_t own_seed;

static struct process_state *self;
static _Atomic bool is_leaving;

void peer_fail(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
    fflush(stdout);
    _exit(EXIT_FAILURE);
}

void peer_attach(int descriptor, enum role role, uint64_t seed)
{
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (shared == MAP_FAILED)
        peer_fail("cannot map the shared state: %m");
    close(descriptor);
    self = &shared->processes[role];
    own_role = role;
    own_seed = seed;
}

void peer_set_up(void)
{
    self->is_up = true;
}

bool peer_wants_usage(void)
{
    return self->wants_usage;
}

void peer_give_usage(void)
{
    malloc_trim(0); /* what a burst has left free is not growth */

    struct mallinfo2 info = mallinfo2();
    self->heap = info.uordblks + info.hblkhd;
    self->wants_usage = false;
}

const uint8_t *peer_pattern(uint64_t seed)
{
    return shared->pattern + (seed * 0x9e3779b97f4a7c15U >> 32) % PATTERN_OFFSETS;
}

void peer_check_bytes(uint64_t seed, size_t size, const void *data, size_t data_size)
{
    if (data_size != size || size > PAYLOAD_MAX ||
        (size > 0 && memcmp(data, peer_pattern(seed), size) != 0))
        peer_fail("wrong bytes in payload %" PRIu64 ", which has %zu of %zu", seed, data_size,
                  size);
}

/* ---- Clients ---- */

const char *peer_target(enum link link)
{
    return client_of(link) == own_role ? shared->links[link].address : NULL;
}

void peer_client_watch_began(enum link link)
{
    shared->links[link].at_client.began_at = monotonic_now();
}

void peer_client_watch_ended(enum link link, shunt_status status, const char *error)
{
    shared->links[link].at_client.ended_at = monotonic_now();
    peer_note_failure(link, status, error);
}

static bool may_end_with(const struct link_state *link, shunt_status status)
{
    if (status == SHUNT_CANCELLED) /* as grpcio's server answers when it stops */
        return is_leaving || link->has_grpcio_server;
    return status == SHUNT_UNAVAILABLE || (status == SHUNT_FAILED_PRECONDITION && is_leaving);
}

void peer_note_failure(enum link link, shunt_status status, const char *error)
{
    struct link_state *state = &shared->links[link];

    snprintf(state->failure, sizeof state->failure, "%s", error);
    state->failed_at = monotonic_now();
    if (!may_end_with(state, status))
        peer_fail("a call to %s ended with status %d: %s", state->address, (int)status, error);
}

void peer_leave(void)
{
    is_leaving = true;
}

bool peer_is_leaving(void)
{
    return is_leaving;
}

/* ---- Servers ---- */

const char *peer_address(unsigned index)
{
    return index < 2 && self->addresses[index][0] ? self->addresses[index] : NULL;
}

/* A Watch call lasts until the limit. Replicas have none, and their drains must end by themselves.
 */
shunt_time peer_drain_time(void)
{
    return own_role >= FIRST_REPLICA ? 600 * SHUNT_SECOND : 30 * SHUNT_MS;
}

void peer_open_request(void)
{
    self->open_requests++;
}

void peer_close_request(void)
{
    self->open_requests--;
}

static struct link_state *named_link(enum link link)
{
    if (link >= LINKS)
        peer_fail("a request names link %u", (unsigned)link);
    return &shared->links[link];
}

void peer_note_served(enum link link, const char *lane)
{
    if (strcmp(lane, named_link(link)->lane) != 0)
        peer_fail("a call came by %s, not by %s", lane, named_link(link)->lane);
    self->has_served[link] = true;
}

bool peer_holds_burst(void)
{
    return shared->holds_burst;
}

void peer_server_watch_began(enum link link)
{
    named_link(link)->at_server.began_at = monotonic_now();
}

void peer_server_watch_ended(enum link link)
{
    named_link(link)->at_server.ended_at = monotonic_now();
}
