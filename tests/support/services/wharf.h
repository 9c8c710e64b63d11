/* Servers of wharf.proto, which serve the probe service too, and the calls that most tests make. */
#ifndef TESTS_WHARF_H
#define TESTS_WHARF_H

#include "support/fixture.h"
#include "support/services/handling.h"

/* Runs the statement that follows for each kind. */
#define FOR_EACH_DELIVERY(name) \
    for (shunt_delivery name = SHUNT_DELIVER_BYTES; (name) <= SHUNT_DELIVER_SIZES; (name)++)
#define FOR_EACH_MEMORY(name) \
    for (wharf_Memory name = wharf_Memory_PLAIN; (name) <= wharf_Memory_SHARED; (name)++)

/* As server_start(), with this delivery for every method. It takes over `before_run`. */
struct server wharf_start(shunt_delivery delivery, const struct server_spec *spec);

/* Sets up the fixture with this delivery at both ends. The test ends with finish(). */
void wharf_begin(shunt_delivery delivery);
void wharf_begin_with(shunt_delivery delivery, const struct server_spec *spec,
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
const wharf_Receipt *check_inspect(shunt_call *call, const wharf_Load *load);
const wharf_Load *check_echo(shunt_call *call, const wharf_Load *load);
const wharf_Load *check_make(shunt_call *call, const wharf_Order *order);

/* A call that is sent without waiting, and spoils its cargo the moment it ends. */
struct shipment {
    shunt_call *call;
    struct cargo cargo;
    uint64_t digest;
    _Atomic unsigned ends;
    shunt_status status;
};

/* `method` takes a Load and returns a Receipt. */
void shipment_start(struct shipment *shipment, shunt_channel *channel, const shunt_method *method,
                    const wharf_Order *order);

/* Waits for the end, checks it, and frees the shipment. */
void shipment_finish(struct shipment *shipment, shunt_status status);

/* ---- Between the parts of the service ---- */

void wharf_register(shunt_server *serving, shunt_delivery delivery);
void wharf_check_at_exit(void);
void wharf_add_stream_handlers(wharf_Wharf_handlers *handlers);

/* A request with what its handler needs, zeroed. on_done spoils and frees it all. */
struct wharf_job {
    shunt_request *rq;
    const wharf_Load *load;
    const wharf_Order *order;
    struct cargo cargo;
    uint8_t *vast;
    struct intake intake;
    struct conveyor conveyor;
    struct sink sink;
    shunt_channel *onward;
    wharf_Load unsent;
    bool has_no_more, is_answered;
};

struct wharf_job *wharf_job_new(shunt_request *rq);

#endif
