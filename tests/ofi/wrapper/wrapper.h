/*
 * A libfabric.so.1 for tests. It carries everything over the real library's tcp provider, on
 * loopback, under the names of other providers, and imposes the behaviour that their sources and
 * manual pages describe. It is not hardware, and says nothing of speed.
 *
 * OFI_WRAPPER_PROVIDERS lists what it reports, in order: any of efa-direct, efa, opx, psm2, psm3
 * and cxi. A process opens only one of them, and its first endpoint on one thread.
 * OFI_WRAPPER_MINOR=N makes it libfabric 1.N, and OFI_WRAPPER_REAL names another real library.
 */
#ifndef TESTS_OFI_WRAPPER_H
#define TESTS_OFI_WRAPPER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    WRAPPER_WATCHED_KEYS = 8
};

/* One process's controls and counts. A test puts them in shared memory, before any fork. */
struct wrapper_state {
    struct wrapper_state *peer; /* optional: the other end's */

    _Atomic bool lacks_device_reads; /* efa: a later generation without them */
    _Atomic bool cannot_connect;     /* as if every peer had died before the first send to it */
    _Atomic bool caches_keys;        /* a range that is registered twice in a row gets one key */
    _Atomic bool holds_reads;        /* a read is taken, but stays under way */
    _Atomic int internal_error;      /* efa: to raise at the next poll, once */
    _Atomic size_t memlock;          /* unless 0, the most that may be registered at once */
    const uint8_t *_Atomic watched;  /* a range of the program's memory */
    _Atomic size_t watched_size;

    _Atomic size_t endpoints, open_endpoints, insertions, polls, held_reads;
    _Atomic size_t registrations, registered_bytes, remote_keys; /* the last two: at present */
    _Atomic size_t bytes_read;
    _Atomic size_t bytes_read_in_place;                  /* from the peer's watched range */
    _Atomic uint64_t watched_keys[WRAPPER_WATCHED_KEYS]; /* remote keys to it, plus 1 */
    _Atomic bool emulates_reads;
};

extern struct wrapper_state *wrapper_state;

#endif
