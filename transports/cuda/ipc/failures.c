#include "cuda/ipc/failures.h"

/* An open is slow, and one that keeps failing mostly does so for good. */
#define FAILURE_TIME (60 * SHUNT_SECOND)

size_t failures_list(const struct failures *failures, const struct gpu *user,
                     struct refusal refusals[REFUSALS_MAX])
{
    size_t count = 0;

    for (size_t i = 0; i < min_size(failures->way_count, REFUSALS_MAX); i++)
        if (failures->ways[i].user == user && monotonic_time() < failures->ways[i].until)
            refusals[count++] = failures->ways[i].refusal;
    return count;
}

bool failures_rule_out(const struct failures *failures, const struct origin *origin,
                       const struct gpu *user)
{
    struct refusal refusals[REFUSALS_MAX];

    for (size_t i = failures_list(failures, user, refusals); i-- > 0;)
        if (refusals[i].way == origin->way &&
            memcmp(&refusals[i].gpu, &origin->gpu, sizeof origin->gpu) == 0)
            return true;
    return false;
}

static struct miss *find_miss(struct failures *failures, uint64_t buffer_id)
{
    for (size_t i = 0; i < min_size(failures->miss_count, SHUNT_PIECES_MAX); i++)
        if (failures->misses[i].buffer_id == buffer_id)
            return &failures->misses[i];
    return NULL;
}

/* Whether it has failed before by another handle. The tickets under way all have the first. */
static bool count_miss(struct failures *failures, const struct origin *origin)
{
    struct miss *miss = find_miss(failures, origin->buffer_id);

    if (!miss)
        failures->misses[failures->miss_count++ % SHUNT_PIECES_MAX] =
            (struct miss){origin->buffer_id, origin->base, false};
    return miss && miss->is_withdrawn;
}

shunt_status failures_add(struct lane *lane, const struct origin *origin, const struct gpu *user,
                          shunt_status status)
{
    struct failures *failures = &lane->failures;
    bool may_pass = status == SHUNT_ABORTED || status == SHUNT_RESOURCE_EXHAUSTED;
    char uuid[UUID_TEXT_SIZE], why[200];

    snprintf(why, sizeof why, "%s", process_host->last_error());
    if (!may_pass || count_miss(failures, origin)) {
        failures->ways[failures->way_count++ % REFUSALS_MAX] = (struct failure){
            {(uint8_t)origin->way, origin->gpu}, user, monotonic_time() + FAILURE_TIME};
        status = status == SHUNT_ABORTED ? SHUNT_UNAVAILABLE : status;
    }
    lane_send(lane, note_of(NOTE_UNOPENED, origin->buffer_id,
                            (struct address_range){origin->base, origin->size}));
    return process_host->error(status, "GPU %d cannot open memory of %s by %s: %s", user->ordinal,
                               uuid_text(&origin->gpu, uuid), way_name(origin->way), why);
}

void failures_on_withdrawn(struct failures *failures, struct address_range range)
{
    for (size_t i = 0; i < min_size(failures->miss_count, SHUNT_PIECES_MAX); i++)
        failures->misses[i].is_withdrawn |= range_holds(range, failures->misses[i].base);
}

void failures_on_opened(struct failures *failures, const struct origin *origin)
{
    struct miss *miss = find_miss(failures, origin->buffer_id);

    if (miss)
        *miss = (struct miss){0};
}
