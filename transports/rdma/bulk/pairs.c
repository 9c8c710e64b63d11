/*
 * Which NIC at each end carries a piece. Working that out reads sysfs and the routing tables, so
 * each answer is remembered as a plan, until a pair is shunned. A peer can make plans useless, by
 * varying its wishes or closing pairs, so surveys are kept too, and route look-ups are rationed.
 */
#include "rdma/bulk/bulk.h"
#include "rdma/system/topology.h"

enum {
    WISHED_MAX = SHUNT_WISH_MAX / sizeof(struct rc_wished),
    PLANS_MAX = 96,       /* eight GPUs and the host at each end */
    JUDGEMENTS_MAX = 256, /* for one wish, however many addresses it has */
    JUDGEMENTS_PER_PERIOD = 4 * JUDGEMENTS_MAX
};

#define SHUN_TIME (30 * SHUNT_SECOND)
#define PERIOD SHUNT_SECOND /* of a survey, and of a ration */

/* For memory on `device`: the wish to make, or the pair that answers the peer's wish. */
struct rc_plan {
    SLIST_ENTRY(rc_plan) link;
    shunt_device device;
    bool is_answer;
    bool is_proven; /* of a wish: this GPU can flush, and the nearest NIC has registered it */
    shunt_time until;
    struct rc_pair pair;
    char nic[IBV_SYSFS_NAME_MAX]; /* the pair's, or the wish's nearest */
    size_t count;
    struct rc_wished wished[WISHED_MAX];
};

/* This host's addresses as memory on one device sees them. */
struct survey {
    SLIST_ENTRY(survey) link;
    shunt_device device;
    struct local_addresses locals;
    struct ranked_nic nics[LOCAL_ADDRESSES_MAX];
    size_t order[LOCAL_ADDRESSES_MAX]; /* the cheapest first */
    char gpu[32];                      /* its PCI address; empty for the host */
};

/* ---- Plans ---- */

static void drop_plans_from(struct rc_plan **first)
{
    while (*first) {
        struct rc_plan *plan = *first;

        *first = SLIST_NEXT(plan, link);
        free(plan);
    }
}

void rc_plans_drop(struct rc_bulk *bulk)
{
    drop_plans_from(&SLIST_FIRST(&bulk->plans));
}

/* `wish` is the peer's, or NULL to find this end's. */
static struct rc_plan *find_plan(struct rc_bulk *bulk, shunt_device device, const uint8_t *wish,
                                 size_t count)
{
    struct rc_plan *plan;

    SLIST_FOREACH(plan, &bulk->plans, link)
    if (plan->device == device && plan->is_answer == (wish != NULL) &&
        (!wish ||
         (plan->count == count && memcmp(plan->wished, wish, count * sizeof *plan->wished) == 0)))
        break;
    return plan && (plan->until == SHUNT_FOREVER || monotonic_time() < plan->until) ? plan : NULL;
}

/* A plan made while a pair is shunned, or with the ration spent, lasts only as long as that. */
static struct rc_plan *add_plan(struct rc_bulk *bulk, const struct rc_plan *model)
{
    struct rc_plan *plan = malloc(sizeof *plan), **last = &SLIST_FIRST(&bulk->plans);
    shunt_time until = bulk->shunned[(bulk->shunned_count - 1) % RC_SHUNNED_MAX].until;

    if (!plan) {
        out_of_memory(bulk->host);
        return NULL;
    }
    for (size_t i = 1; i < PLANS_MAX && *last; i++)
        last = &SLIST_NEXT(*last, link);
    drop_plans_from(last);
    *plan = *model;
    plan->until = until > monotonic_time() ? until : SHUNT_FOREVER;
    if (plan->is_answer && bulk->judgements == JUDGEMENTS_PER_PERIOD)
        plan->until = bulk->period_end;
    SLIST_INSERT_HEAD(&bulk->plans, plan, link);
    return plan;
}

void rc_pair_shun(struct rc_bulk *bulk, const struct rc_pair *pair, const char *why)
{
    size_t at = bulk->shunned_count++ % RC_SHUNNED_MAX;

    bulk->shunned[at].pair = *pair;
    bulk->shunned[at].until = monotonic_time() + SHUN_TIME;
    snprintf(bulk->why_shunned, sizeof bulk->why_shunned, "%s", why);
    rc_plans_drop(bulk);
}

static bool is_shunned(const struct rc_bulk *bulk, const struct rc_pair *pair)
{
    for (size_t i = 0; i < RC_SHUNNED_MAX; i++)
        if (rc_pair_equals(&bulk->shunned[i].pair, pair) &&
            monotonic_time() < bulk->shunned[i].until)
            return true;
    return false;
}

/* ---- This host ---- */

void rc_surveys_drop(struct rc_bulk *bulk)
{
    for (struct survey *survey = SLIST_FIRST(&bulk->surveys), *next; survey; survey = next) {
        next = SLIST_NEXT(survey, link);
        free(survey);
    }
    SLIST_INIT(&bulk->surveys);
}

/* Among equals the message lane's address comes first, so that a wish that is cut short has it. */
static unsigned sort_key(const struct rc_bulk *bulk, const struct survey *survey, size_t index)
{
    struct in6_addr address = as_ipv6(&survey->locals.of[index].address);

    return 2 * survey->nics[index].cost + !IN6_ARE_ADDR_EQUAL(&address, &bulk->message_pair.own);
}

static shunt_status take_survey(struct rc_bulk *bulk, const shunt_allocation *allocation,
                                struct survey *survey)
{
    shunt_status status = find_local_addresses(bulk->context, &survey->locals);

    if (status != SHUNT_OK)
        return status;
    for (size_t i = 0; i < survey->locals.count; i++)
        survey->nics[i] = (struct ranked_nic){.name = survey->locals.of[i].device};
    survey->gpu[0] = '\0';
    if (is_on_gpu(allocation)) {
        const shunt_memory_ops *memory =
            bulk->host->memory_kind(SHUNT_DEVICE_KIND(allocation->device));

        if (!memory || !memory->pci_address ||
            memory->pci_address(SHUNT_DEVICE_INDEX(allocation->device), survey->gpu) != SHUNT_OK)
            snprintf(survey->gpu, sizeof survey->gpu, "no PCI address");
        topology_rank(bulk->context->sysfs, survey->gpu, survey->nics, survey->locals.count);
    }
    for (size_t i = 0; i < survey->locals.count; i++) {
        size_t at = i;

        for (; at > 0 && sort_key(bulk, survey, survey->order[at - 1]) > sort_key(bulk, survey, i);
             at--)
            survey->order[at] = survey->order[at - 1];
        survey->order[at] = i;
    }
    return SHUNT_OK;
}

/* NULL, with the last error, on failure. It is good until the next call. */
static const struct survey *survey_for(struct rc_bulk *bulk, const shunt_allocation *allocation)
{
    struct survey *survey;

    if (monotonic_time() >= bulk->period_end) {
        rc_surveys_drop(bulk);
        bulk->period_end = monotonic_time() + PERIOD;
        bulk->judgements = 0;
    }
    SLIST_FOREACH(survey, &bulk->surveys, link)
    if (survey->device == allocation->device)
        return survey;
    survey = calloc(1, sizeof *survey);
    if (!survey) {
        out_of_memory(bulk->host);
        return NULL;
    }
    if (take_survey(bulk, allocation, survey) != SHUNT_OK) {
        free(survey);
        return NULL;
    }
    survey->device = allocation->device;
    SLIST_INSERT_HEAD(&bulk->surveys, survey, link);
    return survey;
}

static void tell_of_nic(struct rc_bulk *bulk, shunt_device device, const struct survey *survey,
                        size_t index, const char *relation)
{
    if (survey->gpu[0])
        bulk->link->tell(bulk->link, SHUNT_LOG_INFO, "rdma: GPU %u (%s) %s %s, %s",
                         SHUNT_DEVICE_INDEX(device), survey->gpu, relation,
                         survey->nics[index].name,
                         topology_distance_text(survey->nics[index].distance));
}

static shunt_status check_pinnable(struct rc_bulk *bulk, const shunt_allocation *allocation)
{
    if (allocation->is_managed)
        return bulk->host->error(SHUNT_UNIMPLEMENTED, "managed memory cannot be registered");
    return SHUNT_OK;
}

shunt_status rc_pair_check(struct rc_bulk *bulk, const struct rc_pair *pair,
                           struct local_address *local)
{
    struct destination peer = {from_ipv6(&pair->peer, 0), IBV_LINK_LAYER_UNSPECIFIED};
    const struct survey *survey = survey_for(bulk, &(shunt_allocation){.device = SHUNT_HOST});
    char why[WHY_MAX] = "";

    if (!survey)
        return SHUNT_UNAVAILABLE;
    for (size_t i = 0; i < survey->locals.count; i++) {
        struct in6_addr address = as_ipv6(&survey->locals.of[i].address);

        if (!IN6_ARE_ADDR_EQUAL(&address, &pair->own))
            continue;
        *local = survey->locals.of[i];
        if (rc_pair_equals(pair, &bulk->message_pair) ||
            judge_route(bulk->context, local, &peer, why) != UNFIT)
            return SHUNT_OK;
        return bulk->host->error(SHUNT_UNAVAILABLE, "%s", why[0] ? why : "they cannot be joined");
    }
    return bulk->host->error(SHUNT_UNAVAILABLE, "no usable RDMA port has that address");
}

/* ---- The receiver ---- */

static struct rc_plan *plan_wish(struct rc_bulk *bulk, const shunt_allocation *into)
{
    struct rc_plan plan = {.device = into->device, .is_proven = !is_on_gpu(into)};
    const struct survey *survey = survey_for(bulk, into);

    if (!survey)
        return NULL;
    plan.count = min_size(survey->locals.count, WISHED_MAX);
    for (size_t i = 0; i < plan.count; i++) {
        const struct local_address *local = &survey->locals.of[survey->order[i]];
        struct in6_addr address = as_ipv6(&local->address);

        memcpy(plan.wished[i].address, &address, sizeof address);
        plan.wished[i].link_layer = local->link_layer;
        plan.wished[i].cost = (uint8_t)survey->nics[survey->order[i]].cost;
    }
    memcpy(plan.nic, survey->locals.of[survey->order[0]].device, sizeof plan.nic);
    tell_of_nic(bulk, into->device, survey, survey->order[0], "is nearest to");
    return add_plan(bulk, &plan);
}

/* A failure now has the piece staged and still READ, where one in the fetch would lose the lane. */
static shunt_status prove(struct rc_bulk *bulk, struct rc_plan *plan, const shunt_span *into)
{
    struct rc_device *device;
    shunt_status status = rc_device_named(bulk->context, plan->nic, &device);

    if (status != SHUNT_OK) {
        rc_plans_drop(bulk);
        return status;
    }

    const shunt_memory_ops *memory =
        bulk->host->memory_kind(SHUNT_DEVICE_KIND(into->allocation.device));
    if (memory && memory->flush)
        status = memory->flush(SHUNT_DEVICE_INDEX(into->allocation.device));
    if (status != SHUNT_OK)
        return status;

    struct rc_pin *pin =
        rc_pin_new(device, &into->allocation, into->segments[0].data, 1, IBV_ACCESS_LOCAL_WRITE);
    if (!pin)
        return SHUNT_UNAVAILABLE;
    bulk->link->tell(bulk->link, SHUNT_LOG_INFO, "rdma: %s registers GPU memory by %s", plan->nic,
                     pin->is_dmabuf ? "dma-buf" : "peermem");
    rc_pin_release(pin);
    plan->is_proven = true;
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

    struct rc_plan *plan = find_plan(bulk, into->allocation.device, NULL, 0);
    if (!plan)
        plan = plan_wish(bulk, &into->allocation);
    if (!plan)
        return SHUNT_UNAVAILABLE;
    *wish_size = plan->count * sizeof *plan->wished;
    memcpy(wish, plan->wished, *wish_size);
    return plan->is_proven ? SHUNT_OK : prove(bulk, plan, into);
}

/* ---- The sender ---- */

struct candidate {
    size_t local;
    struct rc_pair pair;
    unsigned cost;
    bool carries_messages;
    enum fitness fitness;
};

/* Nearness to the GPUs decides among the pairs that pass, however specific another's route is. */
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

static struct candidate best_pair(struct rc_bulk *bulk, const struct survey *survey,
                                  const struct rc_plan *plan, char why[WHY_MAX])
{
    struct candidate best = {.fitness = UNFIT};
    size_t limit = min_size(bulk->judgements + JUDGEMENTS_MAX, JUDGEMENTS_PER_PERIOD);

    for (size_t i = 0; i < survey->locals.count * plan->count; i++) {
        const struct rc_wished *wished = &plan->wished[i % plan->count];
        struct candidate next = {.local = survey->order[i / plan->count], .fitness = ON_LINK};
        const struct local_address *local = &survey->locals.of[next.local];

        next.pair.own = as_ipv6(&local->address);
        memcpy(&next.pair.peer, wished->address, sizeof next.pair.peer);
        next.cost = survey->nics[next.local].cost + wished->cost;
        next.carries_messages = rc_pair_equals(&next.pair, &bulk->message_pair);
        if (!is_better(&next, &best))
            continue;
        if (is_shunned(bulk, &next.pair)) {
            snprintf(why, WHY_MAX, "%s", bulk->why_shunned);
            continue;
        }

        struct destination peer = {from_ipv6(&next.pair.peer, 0), wished->link_layer};
        if (!next.carries_messages) {
            if (peer.address.ss_family != local->address.ss_family)
                continue;
            if (bulk->judgements >= limit) {
                snprintf(why, WHY_MAX, "the receiver has named too many addresses");
                continue;
            }
            bulk->judgements++;
            next.fitness = judge_route(bulk->context, local, &peer, why);
        }
        if (is_better(&next, &best))
            best = next;
    }
    return best;
}

static struct rc_plan *plan_answer(struct rc_bulk *bulk, const shunt_allocation *from,
                                   const uint8_t *wish, size_t count)
{
    struct rc_plan plan = {.device = from->device, .is_answer = true, .count = count};
    const struct survey *survey = survey_for(bulk, from);
    char why[WHY_MAX] = "";

    memcpy(plan.wished, wish, count * sizeof *plan.wished);
    if (!survey)
        return NULL;

    struct candidate best = best_pair(bulk, survey, &plan, why);
    if (best.fitness == UNFIT) {
        bulk->host->error(SHUNT_UNAVAILABLE, "no RDMA port of the sender reaches the receiver%s%s",
                          why[0] ? ": " : "", why);
        return NULL;
    }
    plan.pair = best.pair;
    memcpy(plan.nic, survey->locals.of[best.local].device, sizeof plan.nic);
    tell_of_nic(bulk, from->device, survey, best.local, "sends by");
    return add_plan(bulk, &plan);
}

shunt_status rc_pair_choose(struct rc_bulk *bulk, const shunt_allocation *from, const uint8_t *wish,
                            size_t wish_size, struct rc_pair *pair, struct rc_device **device)
{
    size_t count = min_size(wish_size / sizeof(struct rc_wished), WISHED_MAX);
    shunt_status status = check_pinnable(bulk, from);

    if (status != SHUNT_OK)
        return status;
    if (count == 0)
        return bulk->host->error(SHUNT_INVALID_ARGUMENT, "the receiver named no RDMA address");

    const struct rc_plan *plan = find_plan(bulk, from->device, wish, count);
    if (!plan)
        plan = plan_answer(bulk, from, wish, count);
    if (!plan)
        return SHUNT_UNAVAILABLE;
    *pair = plan->pair;
    status = rc_device_named(bulk->context, plan->nic, device);
    if (status != SHUNT_OK)
        rc_plans_drop(bulk);
    return status;
}
