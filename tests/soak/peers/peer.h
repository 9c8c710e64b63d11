/*
 * What any peer checks and tells its controller. Python's peers call these functions too, and those
 * of job.h, in a shared library that does not link Shunt. A failed check ends the process, and with
 * it the run. Any thread.
 */
#ifndef SOAK_PEERS_PEER_H
#define SOAK_PEERS_PEER_H

#include "soak/shared_state.h"

extern struct shared_state *shared;
extern enum role own_role;
extern uint64_t own_seed;

/* Comes first. `descriptor` is the group's shared memory, which this maps and closes. */
void peer_attach(int descriptor, enum role role, uint64_t seed);
void peer_set_up(void);
_Noreturn void peer_fail(const char *format, ...) SHUNT_PRINTF(1, 2);

/* The steady processes ask several times a second: only they can ask their allocators. */
bool peer_wants_usage(void);
void peer_give_usage(void);

/* The bytes of the payload that has this seed. */
const uint8_t *peer_pattern(uint64_t seed);
void peer_check_bytes(uint64_t seed, size_t size, const void *data, size_t data_size);

/* A client's address for a link, or NULL if the link is another's. */
const char *peer_target(enum link link);
void peer_client_watch_began(enum link link);
void peer_client_watch_ended(enum link link, shunt_status status, const char *error);
void peer_note_failure(enum link link, shunt_status status, const char *error);

/* From here on a client's calls may end by the closing of its channels. Safe in a handler. */
void peer_leave(void);
bool peer_is_leaving(void);

/* A server's addresses in turn, and then NULL. */
const char *peer_address(unsigned index);
shunt_time peer_drain_time(void);
void peer_open_request(void);
void peer_close_request(void);
void peer_note_served(enum link link, const char *lane);
bool peer_holds_burst(void);
void peer_server_watch_began(enum link link);
void peer_server_watch_ended(enum link link);

#endif
