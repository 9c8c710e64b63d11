#include "rdma/endpoint/source.h"

#include "rdma/endpoint/arp_flux.h"
#include "rdma/system/locking.h"

/* A path that was lost longer ago than this is worth a try once the others have failed. */
#define JUST_LOST (5 * SHUNT_SECOND)

struct candidate {
    const struct local_address *local;
    size_t destination;
    struct rc_path path;
    struct rc_path_record record;
    enum fitness fitness;
};

struct choice {
    struct rc_context *context;
    struct local_addresses locals;
    const struct destination *destinations;
    size_t count; /* of pairs */
    bool may_use_gids;
};

/* At its best, since checking its route reads the routing tables. */
static struct candidate candidate_at(const struct choice *choice, size_t index)
{
    struct candidate next = {&choice->locals.of[index % choice->locals.count],
                             index / choice->locals.count, .fitness = ON_LINK};

    memcpy(next.path.device, next.local->device, sizeof next.path.device);
    next.path.port = next.local->port;
    next.path.server = as_ipv6(&choice->destinations[next.destination].address);
    next.record = rc_lost_paths_record(&choice->context->lost_paths, &next.path);
    if (!choice->may_use_gids && address_is_gid(next.path.server))
        next.fitness = UNFIT;
    return next;
}

/* Recent losses decide among the candidates that pass; then SHUNT_DEVICES, route and speed. */
static bool is_better(const struct candidate *one, const struct candidate *other)
{
    if (one->fitness == UNFIT || other->fitness == UNFIT)
        return one->fitness != UNFIT;
    if (one->record.lost_at != other->record.lost_at)
        return one->record.lost_at < other->record.lost_at;
    if (one->record.shares_an_end != other->record.shares_an_end)
        return other->record.shares_an_end;
    if (one->local->rank != other->local->rank)
        return one->local->rank < other->local->rank;
    return one->fitness != other->fitness ? one->fitness > other->fitness
                                          : one->local->gbps > other->local->gbps;
}

static void judge(const struct choice *choice, struct candidate *candidate, char why[WHY_MAX])
{
    candidate->fitness = check_route(choice->context, candidate->local,
                                     &choice->destinations[candidate->destination], why);
}

static struct candidate best_candidate(const struct choice *choice, char why[WHY_MAX])
{
    struct candidate best = {.fitness = UNFIT};

    for (size_t i = 0; i < choice->count; i++) {
        struct candidate next = candidate_at(choice, i);

        if (!is_better(&next, &best))
            continue;
        judge(choice, &next, why);
        if (is_better(&next, &best))
            best = next;
    }
    return best;
}

/* Where rails are subnets, the pairs across them are not worth a look at the routing tables. */
static bool has_other_path(const struct choice *choice, const struct candidate *best)
{
    char why[WHY_MAX] = "";

    for (size_t i = 0; i < choice->count; i++) {
        struct candidate next = candidate_at(choice, i);

        if (next.fitness == UNFIT || rc_paths_are_alike(&next.path, &best->path) ||
            (next.record.lost_at && monotonic_time() - next.record.lost_at < JUST_LOST) ||
            (best->fitness == ON_LINK && !shares_subnet(next.local, &next.path.server)))
            continue;
        judge(choice, &next, why);
        if (next.fitness != UNFIT)
            return true;
    }
    return false;
}

shunt_status choose_source(struct rc_context *context, const struct destination *destinations,
                           size_t count, bool may_use_gids, struct source *source)
{
    struct choice choice = {context, .destinations = destinations, .may_use_gids = may_use_gids};
    shunt_status status = find_addresses_for(context, may_use_gids, &choice.locals);
    char why[WHY_MAX] = "";

    if (status != SHUNT_OK)
        return status;
    choice.count = count * choice.locals.count;

    struct candidate best = best_candidate(&choice, why);
    if (best.fitness == UNFIT) {
        context->host->error(SHUNT_UNAVAILABLE, "no RDMA port has a route to %s%s%s%s",
                             address_text(as_ipv6(&destinations[0].address)).text,
                             count > 1 ? " or the server's other addresses" : "",
                             why[0] ? ": " : "", why);
        return SHUNT_UNAVAILABLE;
    }
    *source =
        (struct source){*best.local, best.destination, best.path, has_other_path(&choice, &best),
                        arp_flux_conflict(&choice.locals, best.local) ||
                            arp_flux_is_possible_at(destinations, count, best.local)};
    return SHUNT_OK;
}

/* ---- iWARP ---- */

static bool has_iwarp_device(void)
{
    struct ibv_device **list = rc_get_device_list(), **device = list;

    while (device && *device && (*device)->transport_type != IBV_TRANSPORT_IWARP)
        device++;

    bool is_found = device && *device;
    if (list)
        ibv_free_device_list(list);
    return is_found;
}

/* A wildcard listener is on every device, whatever SHUNT_DEVICES says. */
bool rc_uses_tcp_port(void *context, const struct sockaddr *address, bool is_server)
{
    struct in6_addr ip = as_ipv6(address);
    struct destination destination = {.address = from_ipv6(&ip, 0)};
    struct local_address local = {.address = destination.address};
    struct source source;

    if (!has_iwarp_device())
        return false;
    if (!is_server)
        return choose_source(context, &destination, 1, false, &source) == SHUNT_OK &&
               source.local.is_iwarp;
    return ip_is_wildcard(&ip) || (identify_by_cm(context, &local) && local.is_iwarp);
}
