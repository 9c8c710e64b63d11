/*
 * A directly connected lane has no rdma_cm to say that its peer has closed it or has ended. So it
 * keeps the first lane's socket, and waits for the end of that.
 */
#include "rdma/lane/lane.h"

bool rc_oob_is_possible(const shunt_peer *peer)
{
    return HAS_MEMBER(peer, takes_notes) && peer->takes_notes &&
           HAS_FUNCTION(peer->first_lane->ops, share_socket);
}

static void on_end(shunt_watch *watch, uint32_t events)
{
    struct rc_lane *lane = container_of(watch, struct rc_lane, oob);

    (void)events;
    rc_lane_lose_peer(lane);
}

shunt_status rc_oob_open(struct rc_lane *lane, const shunt_peer *peer)
{
    shunt_host *host = lane->context->host;

    lane->oob =
        (shunt_watch){peer->first_lane->ops->share_socket(peer->first_lane), .ready = on_end};
    return lane->oob.fd < 0 ? SHUNT_UNAVAILABLE : host->watch(host, &lane->oob, EPOLLRDHUP);
}

/* The lane probes its own path, and should outlast trouble on the socket's. */
void rc_oob_take_over(struct rc_lane *lane)
{
    int no = 0;

    lane->owns_oob = lane->oob.fd >= 0;
    if (lane->owns_oob)
        setsockopt(lane->oob.fd, SOL_SOCKET, SO_KEEPALIVE, &no, sizeof no);
}

void rc_oob_close(struct rc_lane *lane)
{
    if (lane->owns_oob && lane->oob.fd >= 0)
        shutdown(lane->oob.fd, SHUT_WR); /* a child that is being spawned may hold a copy */
    watch_close(lane->context->host, &lane->oob);
}
