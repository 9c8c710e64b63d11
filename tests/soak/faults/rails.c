/* The port of the second rail goes down under load, and comes back. Calls go by the first. */
#include "soak/faults/faults.h"
#include "soak/server_stats.h"
#include "support/namespaces.h"

#define RAILS_DOWN "shunt_rails{port=\"rxe1:1\",state=\"down\"}"
#define BYTES_SENT "shunt_port_sent_bytes_total{port=\"rxe1:1\"}"

/* A connection tries a rail again only while it has bulk to send. */
static void await_bulk_on_second_rail(struct group *group)
{
    uint64_t before = server_stats_value(group, BYTES_SENT);

    load_set_pace(group, STEADY_LINK, BUSY);
    load_set_pace(group, FROM_VICTIM, BUSY);
    AWAIT(group, server_stats_value(group, RAILS_DOWN) == 0);
    AWAIT(group, server_stats_value(group, BYTES_SENT) > before);
}

/* It takes the carrier and leaves the routes, without which Soft-RoCE's rdma_cm fails for good. */
void take_rail_down(struct group *group, enum role victim)
{
    await_bulk_on_second_rail(group);
    load_rush(group, link_of(victim));
    shell("ip link set d1 carrier off");
    load_await_service(group);
    AWAIT(group, server_stats_value(group, RAILS_DOWN) > 0);
    shell("ip link set d1 carrier on");
    await_bulk_on_second_rail(group);
}
