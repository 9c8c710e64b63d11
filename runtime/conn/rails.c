#include "conn/rails.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "conn/connection.h"
#include "conn/stats.h"

enum {
    RAIL_PEER_MAX = 64,
    LAST_LINE_MAX = 40,
};

struct rail {
    struct rail *next; /* of its connection */
    struct list link;  /* in a channel's list */
    const char *connection_peer;
    struct port_counter *port_counter; /* a server's */
    char port[PORT_NAME_MAX], peer[RAIL_PEER_MAX];
    _Atomic shunt_rail_state state;
    counter sent, received;
};

/* ---- Counting ---- */

static struct rail *add_rail(struct connection *connection, const char *port, const char *peer)
{
    struct rail *rail = calloc(1, sizeof *rail);

    if (!rail)
        return NULL;
    rail->connection_peer = connection->params.peer;
    rail->port_counter = connection->stats ? stats_port_counter(connection->stats, port) : NULL;
    snprintf(rail->port, sizeof rail->port, "%s", port);
    snprintf(rail->peer, sizeof rail->peer, "%s", peer);
    if (connection->rail_list) {
        pthread_mutex_lock(&connection->rail_list->lock);
        list_append(&connection->rail_list->rails, &rail->link);
        pthread_mutex_unlock(&connection->rail_list->lock);
    }
    rail->next = connection->rails;
    return connection->rails = rail;
}

static struct rail *find_rail(struct connection *connection, const char *port, const char *peer)
{
    size_t count = 0;

    for (struct rail *rail = connection->rails; rail; rail = rail->next, count++)
        if (strncmp(rail->port, port, sizeof rail->port - 1) == 0 &&
            strncmp(rail->peer, peer, sizeof rail->peer - 1) == 0)
            return rail;
    return count < RAILS_MAX ? add_rail(connection, port, peer) : NULL;
}

static void set_state(struct rail *rail, shunt_rail_state state)
{
    shunt_rail_state old = rail->state;

    if (state == old)
        return;
    rail->state = state;
    if (!rail->port_counter)
        return;
    counter_add(&rail->port_counter->up,
                (uint64_t)((state == SHUNT_RAIL_UP) - (old == SHUNT_RAIL_UP)));
    counter_add(&rail->port_counter->down,
                (uint64_t)((state == SHUNT_RAIL_DOWN) - (old == SHUNT_RAIL_DOWN)));
}

void connection_count_rail(struct connection *connection, const char *port, const char *peer,
                           shunt_rail_state state, uint64_t sent, uint64_t received)
{
    struct rail *rail = find_rail(connection, port, peer);

    if (rail) {
        set_state(rail, state);
        counter_add(&rail->sent, sent);
        counter_add(&rail->received, received);
    }
    if (connection->stats) {
        struct port_counter *total =
            rail ? rail->port_counter : stats_port_counter(connection->stats, port);

        counter_add(&total->sent, sent);
        counter_add(&total->received, received);
    }
}

void connection_forget_rails(struct connection *connection)
{
    while (connection->rails) {
        struct rail *rail = connection->rails;

        connection->rails = rail->next;
        set_state(rail, SHUNT_RAIL_CONNECTING); /* which is neither up nor down */
        if (connection->rail_list) {
            pthread_mutex_lock(&connection->rail_list->lock);
            list_remove(&rail->link);
            pthread_mutex_unlock(&connection->rail_list->lock);
        }
        free(rail);
    }
}

/* ---- A channel's list ---- */

void rail_list_init(struct rail_list *list)
{
    pthread_mutex_init(&list->lock, NULL);
    list_init(&list->rails);
}

void rail_list_destroy(struct rail_list *list)
{
    pthread_mutex_destroy(&list->lock);
}

static const char *state_name(shunt_rail_state state)
{
    return state == SHUNT_RAIL_UP ? "up" : state == SHUNT_RAIL_DOWN ? "down" : "connecting";
}

static bool explain_rail(const struct rail *rail, char *text, size_t capacity)
{
    char line[512], peer[2 * RAIL_PEER_MAX];

    text_escape(peer, sizeof peer, rail->peer, strlen(rail->peer));
    snprintf(line, sizeof line,
             "bulk with %s: rail %s to %s: %s, %" PRIu64 " bytes sent, %" PRIu64 " received\n",
             rail->connection_peer, rail->port, peer, state_name(rail->state), (uint64_t)rail->sent,
             (uint64_t)rail->received);
    if (strlen(text) + strlen(line) + LAST_LINE_MAX >= capacity)
        return false;
    text_append(text, capacity, "%s", line);
    return true;
}

void rail_list_explain(struct rail_list *list, char *text, size_t capacity)
{
    size_t left_out = 0;

    pthread_mutex_lock(&list->lock);
    list_for_each (link, &list->rails)
        left_out +=
            left_out || !explain_rail(container_of(link, struct rail, link), text, capacity);
    pthread_mutex_unlock(&list->lock);
    if (left_out)
        text_append(text, capacity, "rails not shown: %zu\n", left_out);
}
