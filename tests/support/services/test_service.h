/* The handlers of test_service.proto. A process has one set of counts and of held requests. */
#ifndef TESTS_TEST_SERVICE_H
#define TESTS_TEST_SERVICE_H

#include <stdatomic.h>

#include "test_service.shunt.h"

struct test_service_counts {
    _Atomic uint64_t handled, cancelled, last_cancel, done, written, read;
};

extern struct test_service_counts test_service_counts;

/* Serves both services. */
void test_service_register(shunt_server *server);

/* Answers or resumes what is held, and returns how many there were. */
size_t test_service_release(void);

/* Ends what the handlers have left, once the server has stopped. */
void test_service_wind_up(void);

/* ---- Between the two halves of the service ---- */

void test_service_add_stream_handlers(probe_Probe_handlers *handlers);

/* Keeps a request until test_service_release(), which passes it to `release`. */
void test_service_hold(shunt_request *rq, void (*release)(shunt_request *rq, uint64_t number),
                       uint64_t number);

/* False if it has been released already. */
bool test_service_unhold(shunt_request *rq);

/* If the request's metadata has "early": sends that back at once, in the headers. */
void test_service_send_early_headers(shunt_request *rq);

void test_service_count_cancel(shunt_request *rq);
void test_service_start_thread(void *(*run)(void *arg), void *arg);

#endif
