/*
 * The sender's choice of rails. Of the pairs of addresses that reach each other, only the nearest
 * to the memory at both ends count. Among those it uses every port, in as few rails as that takes.
 */
#include "rdma/bulk/choices.h"

enum {
    STRIPES_MAX = 16,
    OFF_LINK_TIER = 256, /* beyond any distance */
};

struct candidate {
    struct rc_rail rail;
    size_t local;
    uint8_t link_layer; /* the peer's */
    uint8_t own_port, peer_port;
    unsigned distance, tier;
    enum fitness fitness;
    bool carries_messages;
};

struct stripes {
    size_t count;
    struct candidate of[STRIPES_MAX];
};

static bool is_two_way(const struct rc_wish *wish)
{
    return wish->size % sizeof(struct rc_wished) < sizeof(struct rc_wish_end);
}

static size_t address_count(const struct rc_wish *wish)
{
    return min_size(wish->size / sizeof(struct rc_wished), RC_WISHED_MAX);
}

static uint8_t port_of(const struct rc_wish *wish, size_t index)
{
    const uint8_t *end = wish->bytes + wish->size - wish->size % sizeof(struct rc_wished);

    if (is_two_way(wish))
        return (uint8_t)index;
    return end[offsetof(struct rc_wish_end, ports) + index / 2] >> index % 2 * 4 & 15;
}

/* ---- Candidates ---- */

/* A cost's lowest bit only shares equally near NICs out among GPUs, which striping does as well. */
static struct candidate pair_of(const struct rc_bulk *bulk, const struct nic_ranking *ranking,
                                size_t local, const struct rc_wish *wish, size_t index)
{
    struct rc_wished wished;

    memcpy(&wished, wish->bytes + index * sizeof wished, sizeof wished);

    struct candidate pair = {.rail.own = as_ipv6(&ranking->locals.of[local].address),
                             .local = local,
                             .link_layer = wished.link_layer,
                             .own_port = ranking->ports[local],
                             .peer_port = port_of(wish, index),
                             .distance = ranking->nics[local].cost / 2 + wished.cost / 2U};
    memcpy(&pair.rail.peer, wished.address, sizeof pair.rail.peer);
    pair.carries_messages = rc_rail_equals(&pair.rail, &bulk->message_rail);
    return pair;
}

static enum fitness judge(struct rc_bulk *bulk, const struct local_address *local,
                          const struct candidate *pair, size_t lookup_limit, char why[WHY_MAX])
{
    struct rc_rail_state *known = rc_rail_state_find(bulk, &pair->rail);
    struct destination peer = {.address = from_ipv6(&pair->rail.peer, 0),
                               .link_layer = pair->link_layer};

    if (known && known->state == SHUNT_RAIL_DOWN) {
        known->is_sent_on = true; /* the peer may have been the only one to use it so far */
        snprintf(why, WHY_MAX, "%s", bulk->why_down);
        return UNFIT;
    }
    if (pair->carries_messages)
        return ON_LINK;
    if (peer.address.ss_family != local->address.ss_family && !rc_rail_has_gid(&pair->rail))
        return UNFIT;
    if (bulk->lookups >= lookup_limit) {
        snprintf(why, WHY_MAX, "the receiver has named too many addresses");
        return UNFIT;
    }
    bulk->lookups++;
    return check_route(bulk->context, local, &peer, why);
}

/*
 * Keeps those of the lowest tier. On Ethernet, nearness to the GPUs decides however specific
 * another's route is. IPoIB addresses on different subnets may well be on separate fabrics.
 */
static size_t find_candidates(struct rc_bulk *bulk, const struct nic_ranking *ranking,
                              const struct rc_wish *wish, struct candidate found[LOOKUPS_MAX + 1],
                              char why[WHY_MAX])
{
    size_t limit = min_size(bulk->lookups + LOOKUPS_MAX, LOOKUPS_PER_PERIOD);
    size_t addresses = address_count(wish), count = 0;

    for (size_t i = 0; i < ranking->locals.count * addresses && count <= LOOKUPS_MAX; i++) {
        struct candidate pair =
            pair_of(bulk, ranking, ranking->order[i / addresses], wish, i % addresses);
        const struct local_address *local = &ranking->locals.of[pair.local];

        if (count > 0 && pair.distance > found->tier)
            continue;
        pair.fitness = judge(bulk, local, &pair, limit, why);
        pair.tier = pair.distance;
        if (local->link_layer == IBV_LINK_LAYER_INFINIBAND && pair.fitness != ON_LINK &&
            !rc_rail_has_gid(&pair.rail))
            pair.tier += OFF_LINK_TIER;
        if (pair.fitness == UNFIT || (count > 0 && pair.tier > found->tier))
            continue;
        count = count > 0 && pair.tier < found->tier ? 0 : count;
        found[count++] = pair;
    }
    return count;
}

/* ---- Stripes ---- */

/* How many of its two ports are in a stripe. A better route from one of them counts twice. */
static unsigned overlap(const struct stripes *stripes, const struct candidate *pair)
{
    bool has_own = false, has_peer = false, has_better = false;

    for (const struct candidate *stripe = stripes->of; stripe < stripes->of + stripes->count;
         stripe++) {
        bool is_own = stripe->own_port == pair->own_port;
        bool is_peer = stripe->peer_port == pair->peer_port;

        has_own |= is_own;
        has_peer |= is_peer;
        has_better |= (is_own || is_peer) && stripe->fitness > pair->fitness;
    }
    return (unsigned)has_own + has_peer + has_better;
}

static void add_stripes(struct stripes *stripes, const struct candidate *found, size_t count,
                        unsigned most_overlap)
{
    for (unsigned rank = ON_LINK + 1; rank > UNFIT; rank--)
        for (const struct candidate *pair = found; pair < found + count; pair++)
            if (pair->fitness + pair->carries_messages == rank && stripes->count < STRIPES_MAX &&
                overlap(stripes, pair) <= most_overlap)
                stripes->of[stripes->count++] = *pair;
}

static shunt_status find_stripes(struct rc_bulk *bulk, const struct nic_ranking *ranking,
                                 const struct rc_wish *wish, struct stripes *stripes)
{
    struct candidate found[LOOKUPS_MAX + 1] = {0};
    char why[WHY_MAX] = "";
    size_t count = find_candidates(bulk, ranking, wish, found, why);

    add_stripes(stripes, found, count, 0);
    if (!is_two_way(wish)) /* else two of its addresses may be one port */
        add_stripes(stripes, found, count, 1);
    if (count == 0)
        return bulk->host->error(SHUNT_UNAVAILABLE,
                                 "no RDMA port of the sender reaches the receiver%s%s",
                                 why[0] ? ": " : "", why);
    return SHUNT_OK;
}

static struct rc_rail_choice *choose_answer(struct rc_bulk *bulk, const shunt_allocation *from,
                                            const struct rc_wish *wish)
{
    struct rc_rail_choice choice = {.device = from->device, .is_answer = true, .wish = *wish};
    const struct nic_ranking *ranking = rc_ranking_for(bulk, from);
    struct stripes stripes = {0};

    if (!ranking || find_stripes(bulk, ranking, wish, &stripes) != SHUNT_OK)
        return NULL;
    for (const struct candidate *stripe = stripes.of; stripe < stripes.of + stripes.count;
         stripe++) {
        int place = rc_rail_state_place(bulk, &stripe->rail, &ranking->locals.of[stripe->local]);

        if (place < 0)
            return NULL;
        bulk->rails[place]->is_sent_on = true;
        choice.rails |= (rc_rail_set)1 << place;
        rc_tell_of_nic(bulk, ranking, stripe->local, "sends by");
    }
    return rc_choice_add(bulk, &choice);
}

shunt_status rc_rails_choose(struct rc_bulk *bulk, const shunt_allocation *from,
                             const struct rc_wish *wish, rc_rail_set *rails)
{
    shunt_status status = rc_check_pinnable(bulk, from);

    if (status != SHUNT_OK)
        return status;
    if (address_count(wish) == 0)
        return bulk->host->error(SHUNT_INVALID_ARGUMENT, "the receiver named no RDMA address");
    bulk->is_peer_two_way = is_two_way(wish);

    const struct rc_rail_choice *choice = rc_choice_find(bulk, from->device, wish);
    if (!choice)
        choice = choose_answer(bulk, from, wish);
    *rails = choice ? choice->rails : 0;
    return choice ? SHUNT_OK : SHUNT_UNAVAILABLE;
}
