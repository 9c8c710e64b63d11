/*
 * Servers of bulk_service.proto, which serve the test service too, and the calls that most tests
 * make.
 */
#ifndef TESTS_BULK_SERVICE_H
#define TESTS_BULK_SERVICE_H

#include "support/fixture.h"
#include "support/services/bulk_peers.h"

/* Runs the statement that follows for each kind. */
#define FOR_EACH_DELIVERY(name) \
    for (shunt_delivery name = SHUNT_DELIVER_BYTES; (name) <= SHUNT_DELIVER_SIZES; (name)++)
#define FOR_EACH_MEMORY(name) \
    for (bulk_Memory name = bulk_Memory_PLAIN; (name) <= bulk_Memory_SHARED; (name)++)

/* As server_start(), with this delivery for every method. It takes over `before_run`. */
struct server bulk_service_start(shunt_delivery delivery, const struct server_spec *spec);

/* Sets up the fixture with this delivery at both ends. The test ends with finish(). */
void bulk_service_begin(shunt_delivery delivery);
void bulk_service_begin_with(shunt_delivery delivery, const struct server_spec *spec,
                             const shunt_channel_options *options);

/*
 * Gives the client the delivery that the server does not have. If neither end read an echo's bulk,
 * the call would end, and take it back, before anyone had.
 */
void prepare_for_echoes(shunt_call *call, shunt_delivery at_server);

/* Whether the lane is built in. Any other may be emulated, and gets less to carry. */
bool is_lane_quick(void);

/* A size that takes several pieces, and more than a window where the lane is quick. */
size_t large_size(void);

/* Whether the kernel lets a child read this process's memory. It forks. */
bool may_copy_across_processes(void);

void set_stream_mode(shunt_call *call, const char *mode);

/* Each makes a blocking call and checks the bytes. The result lasts until the next call. */
const bulk_Summary *check_inspect(shunt_call *call, const bulk_Load *load);
const bulk_Load *check_echo(shunt_call *call, const bulk_Load *load);
const bulk_Load *check_make(shunt_call *call, const bulk_Order *order);

/* A call that is sent without waiting, and poisons its test buffer the moment it ends. */
struct async_call {
    shunt_call *call;
    struct test_buffer buffer;
    uint64_t digest;
    _Atomic unsigned ends;
    shunt_status status;
};

/* `method` takes a Load and returns a Summary. */
void async_call_start(struct async_call *async_call, shunt_channel *channel,
                      const shunt_method *method, const bulk_Order *order);

/* Waits for the end, checks it, and frees the call. */
void async_call_finish(struct async_call *async_call, shunt_status status);

/* ---- Between the parts of the service ---- */

void bulk_service_register(shunt_server *serving, shunt_delivery delivery);
void bulk_service_check_at_exit(void);
void bulk_service_add_stream_handlers(bulk_Service_handlers *handlers);

/* A request with what its handler needs, zeroed. on_done poisons and frees it all. */
struct bulk_service_job {
    shunt_request *rq;
    const bulk_Load *load;
    const bulk_Order *order;
    struct test_buffer buffer;
    uint8_t *vast;
    struct staged_reader reader;
    struct stream_sender sender;
    struct sink sink;
    shunt_channel *onward;
    bulk_Load unsent;
    bool has_no_more, is_answered;
};

struct bulk_service_job *bulk_service_job_new(shunt_request *rq);

#endif
