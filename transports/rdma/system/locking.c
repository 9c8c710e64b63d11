#include "rdma/system/locking.h"

#include "compat.h"

static void do_nothing(void)
{
}

/* They outlive the host that they came from. */
static void (*_Atomic block)(void) = do_nothing, (*_Atomic unblock)(void) = do_nothing;

void rc_locking_init(const shunt_host *host)
{
    if (!HAS_FUNCTION(host, unblock_forks))
        return;
    block = host->block_forks;
    unblock = host->unblock_forks;
}

struct ibv_device **rc_get_device_list(void)
{
    block();
    struct ibv_device **list = ibv_get_device_list(NULL);
    unblock();
    return list;
}

struct ibv_context **rc_get_open_devices(int *count)
{
    block();
    struct ibv_context **list = rdma_get_devices(count);
    unblock();
    return list;
}

int rc_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *owner)
{
    block();
    int result = rdma_create_id(channel, id, owner, RDMA_PS_TCP);
    unblock();
    return result;
}

int rc_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
    block();
    int result = rdma_bind_addr(id, address);
    unblock();
    return result;
}

int rc_listen_on(struct rdma_cm_id *id, int backlog)
{
    block();
    int result = rdma_listen(id, backlog);
    unblock();
    return result;
}

int rc_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    block();
    int result = rdma_get_cm_event(channel, event);
    unblock();
    return result;
}

void rc_destroy_id(struct rdma_cm_id *id)
{
    block();
    rdma_destroy_id(id);
    unblock();
}
