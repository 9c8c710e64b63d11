/* Grants that were made ahead of any pull. Each goes when it is used, or with its VERDICT. */
#include "bulk/pulls/pull.h"

static struct early_grant *early_grant_at(struct list *link)
{
    return container_of(link, struct early_grant, link);
}

bool early_grant_keep(struct bulk_conn *bulk_conn, const struct inbound *grant)
{
    if (!bulk_conn->has_standing_wish || bulk_conn->early_count == AHEAD_MAX)
        return false;

    struct early_grant *early = malloc(sizeof *early + grant->size);
    if (!early) {
        connection_fail_no_memory(bulk_conn->connection);
        return true;
    }
    *early =
        (struct early_grant){.frame = {grant->header, .body = early->body, .size = grant->size}};
    memcpy(early->body, grant->body, grant->size);
    list_append(&bulk_conn->early_grants, &early->link);
    bulk_conn->early_count++;
    return true;
}

struct early_grant *early_grant_take(struct bulk_conn *bulk_conn, uint32_t id)
{
    list_for_each (link, &bulk_conn->early_grants) {
        if (early_grant_at(link)->frame.header.slot == id) {
            list_remove(link);
            bulk_conn->early_count--;
            return early_grant_at(link);
        }
    }
    return NULL;
}

void rx_proto_stop(struct bulk_conn *bulk_conn)
{
    for (struct list *link; (link = list_pop(&bulk_conn->early_grants));)
        free(early_grant_at(link));
}
