#include "wireup/connect/targets.h"

#include <stdio.h>

#include "process/log.h"

struct target *targets_find(const struct connector *connector, const char *peer)
{
    list_for_each (link, &connector->targets)
        if (strcmp(target_at(link)->endpoint.text, peer) == 0)
            return target_at(link);
    return NULL;
}

void target_free(struct target *target)
{
    if (target->handshake)
        client_handshake_cancel(target->handshake);
    list_remove(&target->link);
    target->source->connector->target_count--;
    free(target->trace);
    free(target->why);
    free(target);
}

/* Behind the targets of this source and of earlier ones. */
static void put_in_order(struct target *target)
{
    struct list *targets = &target->source->connector->targets;

    list_remove(&target->link);

    struct list *before = targets->prev;
    while (before != targets && target_at(before)->source > target->source)
        before = before->prev;
    list_prepend(before, &target->link);
}

/* An endpoint that two sources have belongs to the one that had it first. */
static void list_endpoint(struct source *source, const struct endpoint *endpoint)
{
    struct target *target = targets_find(source->connector, endpoint->text);

    if (target ? target->is_listed : source->connector->target_count >= 2 * (size_t)ADDRESSES_MAX)
        return;
    if (!target) {
        if (!(target = calloc(1, sizeof *target))) {
            snprintf(source->problem, sizeof source->problem, "out of memory");
            return;
        }
        target->is_due = true;
        source->connector->target_count++;
        if (source->has_answer)
            log_line(SHUNT_LOG_INFO, "%s has a new address, %s", source->address.host,
                     endpoint->text);
    }
    target->source = source;
    target->endpoint = *endpoint;
    target->is_listed = true;
    put_in_order(target);
}

void targets_update(struct source *source, struct resolution *resolution)
{
    snprintf(source->problem, sizeof source->problem, "%s", resolution->problems);
    list_for_each (link, &source->connector->targets)
        if (target_at(link)->source == source && resolution->count > 0 && !source->problem[0])
            target_at(link)->is_listed = false;
    for (size_t i = 0; i < resolution->count; i++)
        list_endpoint(source, &resolution->endpoints[i]);
    source->has_answer = true;
    free(resolution->endpoints);
}
