/* The receiver's wish: its addresses, the nearest to the memory first. */
#include "rdma/bulk/choices.h"

static void write_wish(const struct nic_ranking *ranking, struct rc_wish *wish)
{
    struct rc_wish_end end = {.version = 1};

    for (size_t i = 0; i < min_size(ranking->locals.count, RC_WISHED_MAX); i++) {
        size_t index = ranking->order[i];
        struct in6_addr address = as_ipv6(&ranking->locals.of[index].address);
        struct rc_wished wished = {.link_layer = ranking->locals.of[index].link_layer,
                                   .cost = (uint8_t)ranking->nics[index].cost};

        memcpy(wished.address, &address, sizeof address);
        memcpy(wish->bytes + wish->size, &wished, sizeof wished);
        wish->size += sizeof wished;
        end.ports[i / 2] |= (uint8_t)(ranking->ports[index] % 16 << i % 2 * 4);
    }
    memcpy(wish->bytes + wish->size, &end, sizeof end);
    wish->size += sizeof end;
}

static struct rc_rail_choice *choose_wish(struct rc_bulk *bulk, const shunt_allocation *into)
{
    struct rc_rail_choice choice = {.device = into->device, .is_proven = !is_on_gpu(into)};
    const struct nic_ranking *ranking = rc_ranking_for(bulk, into);

    if (!ranking)
        return NULL;
    write_wish(ranking, &choice.wish);
    memcpy(choice.nic, ranking->locals.of[ranking->order[0]].device, sizeof choice.nic);
    rc_tell_of_nic(bulk, ranking, ranking->order[0], "is nearest to");
    return rc_choice_add(bulk, &choice);
}

/* A failure now has the piece staged and still READ, where one in the fetch would lose the lane. */
static shunt_status prove(struct rc_bulk *bulk, struct rc_rail_choice *choice,
                          const shunt_span *into)
{
    struct rc_device *device;
    shunt_status status = rc_device_named(bulk->context, choice->nic, &device);

    if (status != SHUNT_OK) {
        rc_rail_choices_drop(bulk);
        return status;
    }

    const shunt_memory_ops *memory =
        bulk->host->memory_kind(SHUNT_DEVICE_KIND(into->allocation.device));
    if (memory && memory->flush)
        status = memory->flush(SHUNT_DEVICE_INDEX(into->allocation.device));
    if (status != SHUNT_OK)
        return status;

    struct rc_mr *mr =
        rc_mr_new(device, &into->allocation, into->segments[0].data, 1, IBV_ACCESS_LOCAL_WRITE);
    if (!mr)
        return SHUNT_UNAVAILABLE;
    bulk->link->tell(bulk->link, SHUNT_LOG_INFO, "rdma: %s registers GPU memory by %s", choice->nic,
                     mr->is_dmabuf ? "dma-buf" : "peermem");
    rc_mr_release(mr);
    choice->is_proven = true;
    return SHUNT_OK;
}

shunt_status rc_wish(void *lane, const shunt_span *into, uint8_t wish[SHUNT_WISH_MAX],
                     size_t *wish_size)
{
    struct rc_bulk *bulk = lane;

    if (!into)
        return bulk->host->error(SHUNT_UNIMPLEMENTED, "rdma cannot map a peer's memory");

    shunt_status status = rc_check_pinnable(bulk, &into->allocation);
    if (status != SHUNT_OK)
        return status;

    struct rc_rail_choice *choice = rc_choice_find(bulk, into->allocation.device, NULL);
    if (!choice)
        choice = choose_wish(bulk, &into->allocation);
    if (!choice)
        return SHUNT_UNAVAILABLE;
    *wish_size = choice->wish.size;
    memcpy(wish, choice->wish.bytes, *wish_size);
    return choice->is_proven ? SHUNT_OK : prove(bulk, choice, into);
}
