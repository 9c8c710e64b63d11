/* The handlers of probe.proto. A process has one set of counts and of held requests. */
#ifndef TESTS_PROBE_H
#define TESTS_PROBE_H

#include <stdatomic.h>

#include "probe.shunt.h"

struct probe_counts {
    _Atomic uint64_t handled, cancelled, last_cancel, done, written, read;
};

extern struct probe_counts probe_counts;

/* Serves both services. */
void probe_register(shunt_server *server);

/* Answers or resumes what is held, and returns how many there were. */
size_t probe_release(void);

/* Ends what the handlers have left, once the server has stopped. */
void probe_wind_up(void);

/* ---- Between the two halves of the service ---- */

void probe_add_stream_handlers(probe_Probe_handlers *handlers);

/* Keeps a request until probe_release(), which passes it to `release`. */
void probe_hold(shunt_request *rq, void (*release)(shunt_request *rq, uint64_t number),
                uint64_t number);

/* False if it has been released already. */
bool probe_unhold(shunt_request *rq);

void probe_count_cancel(shunt_request *rq);
void probe_start_thread(void *(*run)(void *arg), void *arg);

#endif
