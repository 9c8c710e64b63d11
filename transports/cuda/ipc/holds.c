#include "cuda/ipc/holds.h"

#include "cuda/ipc/failures.h"
#include "descriptors.h"

enum {
    /* Each descriptor comes ahead of a ticket, but a read that has ended ignores that. */
    PARKED_MAX = SHUNT_PIECES_MAX,
    /* This many add one timeout. Their sender searches through them in under half of it. */
    HOLDS_PER_TIMEOUT = 5000,
    /* The most timeouts that a lane learns to wait. */
    TIMEOUTS_MAX = 12,
};

struct hold {
    struct address_range range;
    struct origin origin;
    struct import **imports; /* several only of a legacy handle; none if a descriptor was lost */
    size_t import_count;
    shunt_time renewed_at;
    TAILQ_ENTRY(hold) link; /* while it is parked */
    bool is_parked;
};

static struct hold *hold_at(const struct lane *lane, size_t index)
{
    return container_of(lane->holds.map.at[index], struct hold, range);
}

static struct hold *hold_for(const struct lane *lane, uint64_t address)
{
    struct address_range *range = range_map_find(&lane->holds.map, address);

    return range ? container_of(range, struct hold, range) : NULL;
}

static struct address_range range_of(const struct origin *origin)
{
    return (struct address_range){origin->base, origin->size};
}

/* ---- Dropping ---- */

static void unpark(struct lane *lane, struct hold *hold)
{
    if (!hold->is_parked)
        return;
    TAILQ_REMOVE(&lane->holds.parked, hold, link);
    lane->holds.parked_count--;
    hold->is_parked = false;
}

static void release_imports(struct lane *lane, struct hold *hold)
{
    unpark(lane, hold);
    while (hold->import_count > 0)
        import_release(hold->imports[--hold->import_count]);
}

static void drop(struct lane *lane, struct indexes some)
{
    for (size_t i = some.first; i < some.end; i++) {
        struct hold *hold = hold_at(lane, i);

        release_imports(lane, hold);
        free(hold->imports);
        free(hold);
    }
    range_map_remove(&lane->holds.map, some);
}

void holds_forget(struct lane *lane, struct address_range range)
{
    failures_on_withdrawn(&lane->failures, range);
    drop(lane, range_map_overlaps(&lane->holds.map, range));
}

/* ---- Time ---- */

/* Many mappings take longer to vouch for, and cost more to lose. */
static shunt_time kept_until(const struct lane *lane, shunt_time now)
{
    return now + lane->holds.idle_timeout +
           lane->idle_timeout / HOLDS_PER_TIMEOUT * (shunt_time)lane->holds.map.count;
}

void holds_renew(struct lane *lane)
{
    shunt_time now = monotonic_time(), until = kept_until(lane, now);

    for (size_t i = 0; i < lane->holds.map.count; i++) {
        struct hold *hold = hold_at(lane, i);

        for (size_t k = 0; k < hold->import_count; k++) {
            import_renew(hold->imports[k], until);
            if (!import_has_expired(hold->imports[k]))
                hold->renewed_at = now;
        }
    }
}

static bool has_expired(const struct hold *hold)
{
    for (size_t i = 0; i < hold->import_count; i++)
        if (!import_has_expired(hold->imports[i]))
            return false;
    return hold->import_count > 0;
}

static struct expired *sample_for(struct lane *lane, uint64_t buffer_id)
{
    return &lane->holds.expired[buffer_id % EXPIRED_SAMPLES];
}

void holds_drop_expired(struct lane *lane)
{
    struct holds *holds = &lane->holds;
    uint64_t expiries = imports_expired();

    if (expiries == holds->expiries_seen)
        return;
    holds->expiries_seen = expiries;
    for (size_t end = holds->map.count, first; end > 0; end = first ? first - 1 : 0) {
        for (first = end; first > 0 && has_expired(hold_at(lane, first - 1)); first--) {
            const struct hold *hold = hold_at(lane, first - 1);
            uint64_t id = hold->origin.buffer_id;

            *sample_for(lane, id) = (struct expired){id, hold->renewed_at};
            if (!holds->are_listed)
                lane_send(lane, note_of(NOTE_UNOPENED, id, hold->range));
        }

        struct indexes run = {first, end};
        if (holds->are_listed && first < end)
            lane_send(lane, note_of(NOTE_UNOPENED, 0, range_map_cover(&holds->map, run)));
        drop(lane, run);
    }
}

/* Memory that comes back after it expired was never freed: this workload just has such pauses. */
static void learn_from_return(struct lane *lane, uint64_t buffer_id, shunt_time now)
{
    struct expired *sample = sample_for(lane, buffer_id);
    shunt_time most = TIMEOUTS_MAX * lane->idle_timeout, pause = now - sample->idle_since;

    if (sample->buffer_id != buffer_id || !sample->idle_since)
        return;
    if (pause < most && 2 * pause > lane->holds.idle_timeout)
        lane->holds.idle_timeout = 2 * pause < most ? 2 * pause : most;
    *sample = (struct expired){0};
}

/* ---- Opening ---- */

static struct import *import_for(const struct hold *hold, const struct gpu *user)
{
    for (size_t i = 0; i < hold->import_count; i++)
        if (import_serves(hold->imports[i], user))
            return hold->imports[i];
    return NULL;
}

/* It takes the import, which may be NULL. */
static bool add_import(struct hold *hold, struct import *import)
{
    struct import **grown =
        import ? reallocarray(hold->imports, hold->import_count + 1, sizeof(struct import *))
               : NULL;

    if (grown) {
        hold->imports = grown;
        hold->imports[hold->import_count++] = import;
    } else if (import) {
        import_release(import);
    }
    return grown != NULL;
}

/* The sender chose the way, but this end opens nothing that its own facts would rule out. */
static shunt_status check_way(struct lane *lane, const struct origin *origin,
                              const struct gpu *user, const struct import *import)
{
    struct ipc_facts facts = lane_facts(lane, &origin->process);
    const char *why = "the peer sent a handle, but claims to be this process";

    facts.sender = (struct end_facts){true, true, true};
    facts.receiver = lane_own_end(lane, user);
    facts.handles = WAY_BIT(origin->way);
    if (failures_rule_out(&lane->failures, origin, user))
        facts.failed = import && import_is_open(import, user) ? 0 : facts.handles;
    if (ipc_access_way(&facts, &why) != origin->way)
        return process_host->error(SHUNT_FAILED_PRECONDITION, "%s", why);
    return SHUNT_OK;
}

static shunt_status lacks_descriptor(void)
{
    return process_host->error(SHUNT_ABORTED, "its descriptor did not arrive; see `ulimit -n`");
}

static shunt_status lacks_room(void)
{
    return process_host->error(SHUNT_RESOURCE_EXHAUSTED, "there is no room for its mapping");
}

static shunt_status make_import(struct hold *hold, struct gpu *user, struct import **import)
{
    if (hold->origin.way == WAY_DESCRIPTOR)
        return lacks_descriptor();
    *import = import_hold(&hold->origin, user);
    return add_import(hold, *import) ? SHUNT_OK : lacks_room();
}

shunt_status holds_use(struct lane *lane, const struct origin *origin, uint64_t address,
                       struct gpu *user, shunt_time now, struct use *use)
{
    struct hold *hold = container_of(origin, struct hold, origin);
    struct import *import = import_for(hold, user);
    CUdeviceptr base = 0;
    shunt_status status = check_way(lane, origin, user, import);

    if (status != SHUNT_OK)
        return status;
    if (!import)
        status = make_import(hold, user, &import);
    if (status == SHUNT_OK)
        status = import_use(import, user, kept_until(lane, now), &base);
    if (status != SHUNT_OK && origin->way == WAY_DESCRIPTOR && has_expired(hold))
        return status; /* the next wish has it sent again */
    if (status != SHUNT_OK)
        return failures_add(lane, origin, user, status);
    failures_on_opened(&lane->failures, origin);
    unpark(lane, hold);
    hold->renewed_at = now;
    *use = (struct use){import, (const void *)(base + (address - origin->base))};
    return SHUNT_OK;
}

shunt_status holds_find(struct lane *lane, struct address_range range, const struct origin **origin)
{
    const struct hold *hold = hold_for(lane, range.base);

    if (!hold) {
        lane_send(lane, note_of(NOTE_UNOPENED, 0, range));
        process_host->error(SHUNT_ABORTED, "the ticket names memory that is not mapped here");
        return SHUNT_ABORTED;
    }
    if (range.size > hold->range.base + hold->range.size - range.base)
        return lane_malformed("ticket");
    *origin = &hold->origin;
    return SHUNT_OK;
}

/* ---- Adding ---- */

/* Whatever was at these addresses has been freed. NULL if there is no room. */
static struct hold *add_hold(struct lane *lane, const struct origin *origin)
{
    struct range_map *map = &lane->holds.map;

    drop(lane, range_map_overlaps(map, range_of(origin)));

    struct hold *hold = map->count < EXPORTS_MAX ? malloc(sizeof *hold) : NULL;
    if (!hold)
        return NULL;
    *hold = (struct hold){range_of(origin), *origin, .renewed_at = monotonic_time()};
    if (!range_map_add(map, &hold->range)) {
        free(hold);
        return NULL;
    }
    learn_from_return(lane, origin->buffer_id, hold->renewed_at);
    return hold;
}

shunt_status holds_admit(struct lane *lane, const struct origin *origin, const struct gpu *user)
{
    struct hold *hold = hold_for(lane, origin->base);

    if (hold && origin_equals(&hold->origin, origin)) {
        hold->origin = *origin; /* a NOTE_DESCRIPTOR names neither the process nor the GPU */
        return SHUNT_OK;
    }

    shunt_status status = check_way(lane, origin, user, NULL);
    if (status != SHUNT_OK)
        return status;
    if (origin->way == WAY_DESCRIPTOR)
        return failures_add(lane, origin, user, lacks_descriptor());
    return add_hold(lane, origin) ? SHUNT_OK : failures_add(lane, origin, user, lacks_room());
}

/*
 * A list may need more descriptors than can be parked, so the oldest is opened ahead of it. A
 * ticket that finds no descriptor has the sender send it again.
 */
static void unpark_oldest(struct lane *lane)
{
    struct hold *hold = TAILQ_FIRST(&lane->holds.parked);
    struct gpu *user = lane->holds.are_listed ? lane->holds.wished_for : NULL;
    struct use use = {0};
    shunt_status status =
        user ? holds_use(lane, &hold->origin, hold->range.base, user, monotonic_time(), &use)
             : SHUNT_ABORTED;

    if (use.import) {
        import_unuse(use.import);
        return;
    }
    if (user && status != SHUNT_FAILED_PRECONDITION)
        lane->link->tell(lane->link, SHUNT_LOG_INFO, "%s", process_host->last_error());
    release_imports(lane, hold);
}

static void park(struct lane *lane, struct hold *hold, int fd)
{
    if (!add_import(hold,
                    import_hold_descriptor(&hold->origin, fd, kept_until(lane, hold->renewed_at))))
        return;
    hold->is_parked = true;
    TAILQ_INSERT_TAIL(&lane->holds.parked, hold, link);
    if (++lane->holds.parked_count > PARKED_MAX)
        unpark_oldest(lane);
}

void holds_on_export(struct lane *lane, const struct export_note *note, int fd)
{
    bool is_listed = note->note.kind == NOTE_EXPORT;
    struct address_range range = note_range(&note->note);
    struct origin origin = {.way = is_listed ? note->way : WAY_DESCRIPTOR,
                            .process = note->process,
                            .gpu = note->gpu,
                            .buffer_id = le64toh(note->note.buffer_id),
                            .base = range.base,
                            .size = range.size};
    bool is_valid = range_is_valid(range) && origin.way >= WAY_LEGACY && origin.way <= WAY_FABRIC;

    memcpy(origin.handle, note->handle, HANDLE_SIZE);
    lane->holds.are_listed |= is_listed;

    struct hold *hold = is_valid && lane->link->may_share ? add_hold(lane, &origin) : NULL;
    if (fd >= 0 && hold && origin.way == WAY_DESCRIPTOR)
        park(lane, hold, fd);
    else if (fd >= 0)
        close_passed(fd);
    if (is_listed && origin.way == WAY_DESCRIPTOR)
        lane_signal(lane, NOTE_TAKEN);
}

/* ---- The lane's life ---- */

void holds_open(struct lane *lane)
{
    lane->holds =
        (struct holds){.idle_timeout = lane->idle_timeout, .expiries_seen = imports_expired()};
    TAILQ_INIT(&lane->holds.parked);
}

void holds_close(struct lane *lane)
{
    drop(lane, (struct indexes){0, lane->holds.map.count});
}
