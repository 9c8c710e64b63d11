/*
 * What wishes.c and stripes.c share. Choosing NICs reads sysfs and the routing tables, so each
 * answer is kept for a while, or until a rail changes. A peer can make choices useless, by varying
 * its wishes or closing rails, so rankings of the NICs are kept too, and route look-ups are
 * rationed.
 */
#ifndef TRANSPORTS_RDMA_CHOICES_H
#define TRANSPORTS_RDMA_CHOICES_H

#include "rdma/bulk/bulk.h"
#include "rdma/system/topology.h"

enum {
    LOOKUPS_MAX = 256, /* for one wish, however many addresses it has */
    LOOKUPS_PER_PERIOD = 4 * LOOKUPS_MAX
};

/* For memory on `device`: the wish to make, or the rails that answer the peer's wish. */
struct rc_rail_choice {
    SLIST_ENTRY(rc_rail_choice) link;
    shunt_device device;
    bool is_answer;
    bool is_proven; /* of a wish: this GPU can flush, and the nearest NIC has registered it */
    shunt_time until;
    rc_rail_set rails;
    char nic[IBV_SYSFS_NAME_MAX]; /* of a wish: the nearest */
    struct rc_wish wish;
};

/* This host's addresses as memory on one device sees them. */
struct nic_ranking {
    SLIST_ENTRY(nic_ranking) link;
    shunt_device device;
    struct local_addresses locals;
    struct ranked_nic nics[LOCAL_ADDRESSES_MAX];
    size_t order[LOCAL_ADDRESSES_MAX];  /* the cheapest first */
    uint8_t ports[LOCAL_ADDRESSES_MAX]; /* numbered from 0, in that order */
    char gpu[32];                       /* its PCI address; empty for the host */
};

/* `wish` is the peer's, or NULL to find this end's. NULL if there is none. */
struct rc_rail_choice *rc_choice_find(struct rc_bulk *bulk, shunt_device device,
                                      const struct rc_wish *wish);

/* Keeps a copy. NULL when out of memory. */
struct rc_rail_choice *rc_choice_add(struct rc_bulk *bulk, const struct rc_rail_choice *model);

/* NULL, with the last error, on failure. It is good until the next call. */
const struct nic_ranking *rc_ranking_for(struct rc_bulk *bulk, const shunt_allocation *allocation);

void rc_tell_of_nic(struct rc_bulk *bulk, const struct nic_ranking *ranking, size_t index,
                    const char *relation);

shunt_status rc_check_pinnable(struct rc_bulk *bulk, const shunt_allocation *allocation);

#endif
