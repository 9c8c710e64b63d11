#include "rdma/bulk/choices.h"

enum {
    CHOICES_MAX = 96, /* eight GPUs and the host at each end */
    SLOW_PORT_RATIO = 4,
    SLOW_PORT_COST = 32,
};

#define CHOICE_TIME (30 * SHUNT_SECOND) /* then ports that have appeared are found */
#define PERIOD SHUNT_SECOND             /* of a ranking, and of a ration */

/* ---- Choices ---- */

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

struct rc_rail_choice *rc_choice_find(struct rc_bulk *bulk, shunt_device device,
                                      const struct rc_wish *wish)
{
    struct rc_rail_choice *choice;

    SLIST_FOREACH (choice, &bulk->choices, link)
        if (choice->device == device && choice->is_answer == (wish != NULL) &&
            (!wish || (choice->wish.size == wish->size &&
                       memcmp(choice->wish.bytes, wish->bytes, wish->size) == 0)))
            break;
    return choice && monotonic_time() < choice->until ? choice : NULL;
}

/* One that is made with the ration spent lasts only as long as that. */
struct rc_rail_choice *rc_choice_add(struct rc_bulk *bulk, const struct rc_rail_choice *model)
{
    struct rc_rail_choice *choice = malloc(sizeof *choice), **last = &SLIST_FIRST(&bulk->choices);
    shunt_time now = monotonic_time();

    if (!choice) {
        out_of_memory(bulk->host);
        return NULL;
    }
    for (size_t i = 1; i < CHOICES_MAX && *last && now < (*last)->until; i++)
        last = &SLIST_NEXT(*last, link);
    drop_choices_from(last);
    *choice = *model;
    choice->until = choice->is_answer && bulk->lookups == LOOKUPS_PER_PERIOD ? bulk->period_end
                                                                             : now + CHOICE_TIME;
    SLIST_INSERT_HEAD(&bulk->choices, choice, link);
    return choice;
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

/* A piece on a far slower port would arrive after all the rest, so that is only a last resort. */
static void penalise_slow_ports(struct nic_ranking *ranking)
{
    unsigned fastest = 0;

    for (size_t i = 0; i < ranking->locals.count; i++)
        if (ranking->locals.of[i].gbps > fastest)
            fastest = ranking->locals.of[i].gbps;
    for (size_t i = 0; i < ranking->locals.count; i++)
        if (ranking->locals.of[i].gbps > 0 &&
            ranking->locals.of[i].gbps * SLOW_PORT_RATIO < fastest)
            ranking->nics[i].cost += SLOW_PORT_COST;
}

static void number_ports(struct nic_ranking *ranking)
{
    const struct local_address *locals = ranking->locals.of;
    const size_t *order = ranking->order;
    uint8_t count = 0;

    for (size_t i = 0; i < ranking->locals.count; i++) {
        size_t first = 0;

        while (locals[order[first]].port != locals[order[i]].port ||
               strcmp(locals[order[first]].device, locals[order[i]].device) != 0)
            first++;
        ranking->ports[order[i]] = first == i ? count++ : ranking->ports[order[first]];
    }
}

static shunt_status rank_nics(struct rc_bulk *bulk, const shunt_allocation *allocation,
                              struct nic_ranking *ranking)
{
    shunt_status status = find_addresses_for(bulk->context, bulk->peer_flags & RC_CONNECTS_DIRECTLY,
                                             &ranking->locals);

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
    penalise_slow_ports(ranking);
    for (size_t i = 0; i < ranking->locals.count; i++) {
        size_t at = i;

        for (;
             at > 0 && sort_key(bulk, ranking, ranking->order[at - 1]) > sort_key(bulk, ranking, i);
             at--)
            ranking->order[at] = ranking->order[at - 1];
        ranking->order[at] = i;
    }
    number_ports(ranking);
    return SHUNT_OK;
}

const struct nic_ranking *rc_ranking_for(struct rc_bulk *bulk, const shunt_allocation *allocation)
{
    struct nic_ranking *ranking;

    if (monotonic_time() >= bulk->period_end) {
        rc_nic_rankings_drop(bulk);
        bulk->period_end = monotonic_time() + PERIOD;
        bulk->lookups = 0;
    }
    SLIST_FOREACH (ranking, &bulk->rankings, link)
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

void rc_tell_of_nic(struct rc_bulk *bulk, const struct nic_ranking *ranking, size_t index,
                    const char *relation)
{
    if (ranking->gpu[0])
        bulk->link->tell(bulk->link, SHUNT_LOG_INFO, "rdma: GPU %u (%s) %s %s, %s",
                         SHUNT_DEVICE_INDEX(ranking->device), ranking->gpu, relation,
                         ranking->nics[index].name,
                         topology_distance_text(ranking->nics[index].distance));
}

shunt_status rc_check_pinnable(struct rc_bulk *bulk, const shunt_allocation *allocation)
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
        rc_ranking_for(bulk, &(shunt_allocation){.device = SHUNT_HOST});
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
