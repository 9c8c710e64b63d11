/*
 * Which NIC at each end carries a piece. Working that out reads sysfs and the routing tables, so
 * each answer is cached as a rail choice, until a rail is excluded. A peer can make choices
 * useless, by varying its wishes or closing rails, so rankings of the NICs are kept too, and route
 * look-ups are rationed.
 */
#include "rdma/bulk/bulk.h"
#include "rdma/system/topology.h"

enum {
    WISHED_MAX = SHUNT_WISH_MAX / sizeof(struct rc_wished),
    CHOICES_MAX = 96,  /* eight GPUs and the host at each end */
    LOOKUPS_MAX = 256, /* for one wish, however many addresses it has */
    LOOKUPS_PER_PERIOD = 4 * LOOKUPS_MAX
};

#define EXCLUSION_TIME (30 * SHUNT_SECOND)
#define PERIOD SHUNT_SECOND /* of a ranking, and of a ration */

/* For memory on `device`: the wish to make, or the rail that answers the peer's wish. */
struct rc_rail_choice {
    SLIST_ENTRY(rc_rail_choice) link;
    shunt_device device;
    bool is_answer;
    bool is_proven; /* of a wish: this GPU can flush, and the nearest NIC has registered it */
    shunt_time until;
    struct rc_rail rail;
    char nic[IBV_SYSFS_NAME_MAX]; /* the rail's, or the wish's nearest */
    size_t count;
    struct rc_wished wished[WISHED_MAX];
};

/* This host's addresses as memory on one device sees them. */
struct nic_ranking {
    SLIST_ENTRY(nic_ranking) link;
    shunt_device device;
    struct local_addresses locals;
    struct ranked_nic nics[LOCAL_ADDRESSES_MAX];
    size_t order[LOCAL_ADDRESSES_MAX]; /* the cheapest first */
    char gpu[32];                      /* its PCI address; empty for the host */
};

/* ---- Cached choices ---- */

static void drop_choices_from(struct rc_rail_choice **first)
{
    while (*first) {
        struct rc_rail_choice *choice = *first;

        *first = SLIST_NEXT(choice, link);
        free(choice);
    }
}

void rc_rail_choices_drop(struct rc_bulk *bulk)
{
    drop_choices_from(&SLIST_FIRST(&bulk->choices));
}

/* `wish` is the peer's, or NULL to find this end's. */
static struct rc_rail_choice *find_choice(struct rc_bulk *bulk, shunt_device device,
                                          const uint8_t *wish, size_t count)
{
    struct rc_rail_choice *choice;

    SLIST_FOREACH(choice, &bulk->choices, link)
    if (choice->device == device && choice->is_answer == (wish != NULL) &&
        (!wish || (choice->count == count &&
                   memcmp(choice->wished, wish, count * sizeof *choice->wished) == 0)))
        break;
    if (choice && choice->until != SHUNT_FOREVER && monotonic_time() >= choice->until)
        return NULL;
    return choice;
}

/* A choice made while a rail is excluded, or with the ration spent, lasts only as long as that. */
static struct rc_rail_choice *add_choice(struct rc_bulk *bulk, const struct rc_rail_choice *model)
{
    struct rc_rail_choice *choice = malloc(sizeof *choice), **last = &SLIST_FIRST(&bulk->choices);
    shunt_time until = bulk->excluded[(bulk->excluded_count - 1) % RC_EXCLUDED_MAX].until;

    if (!choice) {
        out_of_memory(bulk->host);
        return NULL;
    }
    for (size_t i = 1; i < CHOICES_MAX && *last; i++)
        last = &SLIST_NEXT(*last, link);
    drop_choices_from(last);
    *choice = *model;
    choice->until = until > monotonic_time() ? until : SHUNT_FOREVER;
    if (choice->is_answer && bulk->lookups == LOOKUPS_PER_PERIOD)
        choice->until = bulk->period_end;
    SLIST_INSERT_HEAD(&bulk->choices, choice, link);
    return choice;
}

void rc_rail_exclude(struct rc_bulk *bulk, const struct rc_rail *rail, const char *why)
{
    size_t at = bulk->excluded_count++ % RC_EXCLUDED_MAX;

    bulk->excluded[at].rail = *rail;
    bulk->excluded[at].until = monotonic_time() + EXCLUSION_TIME;
    snprintf(bulk->why_excluded, sizeof bulk->why_excluded, "%s", why);
    rc_rail_choices_drop(bulk);
}

static bool is_excluded(const struct rc_bulk *bulk, const struct rc_rail *rail)
{
    for (size_t i = 0; i < RC_EXCLUDED_MAX; i++)
        if (rc_rail_equals(&bulk->excluded[i].rail, rail) &&
            monotonic_time() < bulk->excluded[i].until)
            return true;
    return false;
}

/* ---- This host ---- */

void rc_nic_rankings_drop(struct rc_bulk *bulk)
{
    for (struct nic_ranking *first; (first = SLIST_FIRST(&bulk->rankings)); free(first))
        SLIST_REMOVE_HEAD(&bulk->rankings, link);
}

/* Among equals the message lane's address comes first, so that a wish that is cut short has it. */
static unsigned sort_key(const struct rc_bulk *bulk, const struct nic_ranking *ranking,
                         size_t index)
{
    struct in6_addr address = as_ipv6(&ranking->locals.of[index].address);

    return 2 * ranking->nics[index].cost + !IN6_ARE_ADDR_EQUAL(&address, &bulk->message_rail.own);
}

static shunt_status rank_nics(struct rc_bulk *bulk, const shunt_allocation *allocation,
                              struct nic_ranking *ranking)
{
    shunt_status status = find_local_addresses(bulk->context, &ranking->locals);

    if (status != SHUNT_OK)
        return status;
    for (size_t i = 0; i < ranking->locals.count; i++)
        ranking->nics[i] = (struct ranked_nic){.name = ranking->locals.of[i].device};
    ranking->gpu[0] = '\0';
    if (is_on_gpu(allocation)) {
        const shunt_memory_ops *memory =
            bulk->host->memory_kind(SHUNT_DEVICE_KIND(allocation->device));

        if (!memory || !memory->pci_address ||
            memory->pci_address(SHUNT_DEVICE_INDEX(allocation->device), ranking->gpu) != SHUNT_OK)
            snprintf(ranking->gpu, sizeof ranking->gpu, "no PCI address");
        topology_rank(bulk->context->sysfs, ranking->gpu, ranking->nics, ranking->locals.count);
    }
    for (size_t i = 0; i < ranking->locals.count; i++) {
        size_t at = i;

        for (;
             at > 0 && sort_key(bulk, ranking, ranking->order[at - 1]) > sort_key(bulk, ranking, i);
             at--)
            ranking->order[at] = ranking->order[at - 1];
        ranking->order[at] = i;
    }
    return SHUNT_OK;
}

/* NULL, with the last error, on failure. It is good until the next call. */
static const struct nic_ranking *ranking_for(struct rc_bulk *bulk,
                                             const shunt_allocation *allocation)
{
    struct nic_ranking *ranking;

    if (monotonic_time() >= bulk->period_end) {
        rc_nic_rankings_drop(bulk);
        bulk->period_end = monotonic_time() + PERIOD;
        bulk->lookups = 0;
    }
    SLIST_FOREACH(ranking, &bulk->rankings, link)
    if (ranking->device == allocation->device)
        return ranking;
    ranking = calloc(1, sizeof *ranking);
    if (!ranking) {
        out_of_memory(bulk->host);
        return NULL;
    }
    if (rank_nics(bulk, allocation, ranking) != SHUNT_OK) {
        free(ranking);
        return NULL;
    }
    ranking->device = allocation->device;
    SLIST_INSERT_HEAD(&bulk->rankings, ranking, link);
    return ranking;
}

static void tell_of_nic(struct rc_bulk *bulk, shunt_device device,
                        const struct nic_ranking *ranking, size_t index, const char *relation)
{
    if (ranking->gpu[0])
        bulk->link->tell(bulk->link, SHUNT_LOG_INFO, "rdma: GPU %u (%s) %s %s, %s",
                         SHUNT_DEVICE_INDEX(device), ranking->gpu, relation,
                         ranking->nics[index].name,
                         topology_distance_text(ranking->nics[index].distance));
}

static shunt_status check_pinnable(struct rc_bulk *bulk, const shunt_allocation *allocation)
{
    if (allocation->is_managed)
        return bulk->host->error(SHUNT_UNIMPLEMENTED, "managed memory cannot be registered");
    return SHUNT_OK;
}

shunt_status rc_rail_check(struct rc_bulk *bulk, const struct rc_rail *rail,
                           struct local_address *local)
{
    struct destination peer = {from_ipv6(&rail->peer, 0), IBV_LINK_LAYER_UNSPECIFIED};
    const struct nic_ranking *ranking =
        ranking_for(bulk, &(shunt_allocation){.device = SHUNT_HOST});
    char why[WHY_MAX] = "";

    if (!ranking)
        return SHUNT_UNAVAILABLE;
    for (size_t i = 0; i < ranking->locals.count; i++) {
        struct in6_addr address = as_ipv6(&ranking->locals.of[i].address);

        if (!IN6_ARE_ADDR_EQUAL(&address, &rail->own))
            continue;
        *local = ranking->locals.of[i];
        if (rc_rail_equals(rail, &bulk->message_rail) ||
            check_route(bulk->context, local, &peer, why) != UNFIT)
            return SHUNT_OK;
        return bulk->host->error(SHUNT_UNAVAILABLE, "%s", why[0] ? why : "they cannot be joined");
    }
    return bulk->host->error(SHUNT_UNAVAILABLE, "no usable RDMA port has that address");
}

/* ---- The receiver ---- */

static struct rc_rail_choice *choose_wish(struct rc_bulk *bulk, const shunt_allocation *into)
{
    struct rc_rail_choice choice = {.device = into->device, .is_proven = !is_on_gpu(into)};
    const struct nic_ranking *ranking = ranking_for(bulk, into);

    if (!ranking)
        return NULL;
    choice.count = min_size(ranking->locals.count, WISHED_MAX);
    for (size_t i = 0; i < choice.count; i++) {
        const struct local_address *local = &ranking->locals.of[ranking->order[i]];
        struct in6_addr address = as_ipv6(&local->address);

        memcpy(choice.wished[i].address, &address, sizeof address);
        choice.wished[i].link_layer = local->link_layer;
        choice.wished[i].cost = (uint8_t)ranking->nics[ranking->order[i]].cost;
    }
    memcpy(choice.nic, ranking->locals.of[ranking->order[0]].device, sizeof choice.nic);
    tell_of_nic(bulk, into->device, ranking, ranking->order[0], "is nearest to");
    return add_choice(bulk, &choice);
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

    shunt_status status = check_pinnable(bulk, &into->allocation);
    if (status != SHUNT_OK)
        return status;

    struct rc_rail_choice *choice = find_choice(bulk, into->allocation.device, NULL, 0);
    if (!choice)
        choice = choose_wish(bulk, &into->allocation);
    if (!choice)
        return SHUNT_UNAVAILABLE;
    *wish_size = choice->count * sizeof *choice->wished;
    memcpy(wish, choice->wished, *wish_size);
    return choice->is_proven ? SHUNT_OK : prove(bulk, choice, into);
}

/* ---- The sender ---- */

struct candidate {
    size_t local;
    struct rc_rail rail;
    unsigned cost;
    bool carries_messages;
    enum fitness fitness;
};

/* Nearness to the GPUs decides among the rails that pass, however specific another's route is. */
static bool is_better(const struct candidate *one, const struct candidate *other)
{
    if (one->fitness == UNFIT || other->fitness == UNFIT)
        return one->fitness != UNFIT;
    if (one->cost != other->cost)
        return one->cost < other->cost;
    if (one->carries_messages != other->carries_messages)
        return one->carries_messages;
    return one->fitness > other->fitness;
}

static struct candidate best_rail(struct rc_bulk *bulk, const struct nic_ranking *ranking,
                                  const struct rc_rail_choice *choice, char why[WHY_MAX])
{
    struct candidate best = {.fitness = UNFIT};
    size_t limit = min_size(bulk->lookups + LOOKUPS_MAX, LOOKUPS_PER_PERIOD);

    for (size_t i = 0; i < ranking->locals.count * choice->count; i++) {
        const struct rc_wished *wished = &choice->wished[i % choice->count];
        struct candidate next = {.local = ranking->order[i / choice->count], .fitness = ON_LINK};
        const struct local_address *local = &ranking->locals.of[next.local];

        next.rail.own = as_ipv6(&local->address);
        memcpy(&next.rail.peer, wished->address, sizeof next.rail.peer);
        next.cost = ranking->nics[next.local].cost + wished->cost;
        next.carries_messages = rc_rail_equals(&next.rail, &bulk->message_rail);
        if (!is_better(&next, &best))
            continue;
        if (is_excluded(bulk, &next.rail)) {
            snprintf(why, WHY_MAX, "%s", bulk->why_excluded);
            continue;
        }

        struct destination peer = {from_ipv6(&next.rail.peer, 0), wished->link_layer};
        if (!next.carries_messages) {
            if (peer.address.ss_family != local->address.ss_family)
                continue;
            if (bulk->lookups >= limit) {
                snprintf(why, WHY_MAX, "the receiver has named too many addresses");
                continue;
            }
            bulk->lookups++;
            next.fitness = check_route(bulk->context, local, &peer, why);
        }
        if (is_better(&next, &best))
            best = next;
    }
    return best;
}

static struct rc_rail_choice *choose_answer(struct rc_bulk *bulk, const shunt_allocation *from,
                                            const uint8_t *wish, size_t count)
{
    struct rc_rail_choice choice = {.device = from->device, .is_answer = true, .count = count};
    const struct nic_ranking *ranking = ranking_for(bulk, from);
    char why[WHY_MAX] = "";

    memcpy(choice.wished, wish, count * sizeof *choice.wished);
    if (!ranking)
        return NULL;

    struct candidate best = best_rail(bulk, ranking, &choice, why);
    if (best.fitness == UNFIT) {
        bulk->host->error(SHUNT_UNAVAILABLE, "no RDMA port of the sender reaches the receiver%s%s",
                          why[0] ? ": " : "", why);
        return NULL;
    }
    choice.rail = best.rail;
    memcpy(choice.nic, ranking->locals.of[best.local].device, sizeof choice.nic);
    tell_of_nic(bulk, from->device, ranking, best.local, "sends by");
    return add_choice(bulk, &choice);
}

shunt_status rc_rail_choose(struct rc_bulk *bulk, const shunt_allocation *from, const uint8_t *wish,
                            size_t wish_size, struct rc_rail *rail, struct rc_device **device)
{
    size_t count = min_size(wish_size / sizeof(struct rc_wished), WISHED_MAX);
    shunt_status status = check_pinnable(bulk, from);

    if (status != SHUNT_OK)
        return status;
    if (count == 0)
        return bulk->host->error(SHUNT_INVALID_ARGUMENT, "the receiver named no RDMA address");

    const struct rc_rail_choice *choice = find_choice(bulk, from->device, wish, count);
    if (!choice)
        choice = choose_answer(bulk, from, wish, count);
    if (!choice)
        return SHUNT_UNAVAILABLE;
    *rail = choice->rail;
    status = rc_device_named(bulk->context, choice->nic, device);
    if (status != SHUNT_OK)
        rc_rail_choices_drop(bulk);
    return status;
}
