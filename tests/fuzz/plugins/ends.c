/*
 * The handshake is cut down to what a plugin sees of it. The client speaks first and the server
 * answers. The client then chooses the lane, and tells the server to.
 */
#include <arpa/inet.h>
#include <stdarg.h>
#include <unistd.h>

#include <shunt/shunt.h>

#include "fuzz/plugins/plugin_rig.h"

static struct end {
    void *context;
    shunt_peer peer;
    shunt_lane *lane; /* NULL unless the plugin has made one */
    shunt_lane_events events;
    bool has_failed, is_chosen;
    unsigned unsent; /* frames */
    size_t frame_size;
    uint8_t sent, received; /* every byte of a frame is its number */
    shunt_bulk_link link;
    void *bulk;
} ends[2];

static shunt_listener *listener;

enum side ends_acting;

static enum side side_of(const struct end *end)
{
    return (enum side)(end - ends);
}

/* ---- The bulk lane ---- */

void *end_bulk_lane(enum side side)
{
    ends_acting = side;
    return ends[side].bulk;
}

static void take_bulk_note(uint64_t side, shunt_bytes note, int fd)
{
    if (end_bulk_lane((enum side)side))
        shunt_plugin.bulk->note(ends[side].bulk, note.data, note.size, fd);
    else if (fd >= 0)
        close(fd);
}

static bool send_bulk_note(shunt_bulk_link *link, const void *data, size_t size, int fd)
{
    packet_send(take_bulk_note, !link->is_client, shunt_bytes_of(data, size), SHUNT_TICKET_MAX, fd);
    return true;
}

SHUNT_PRINTF(3, 4)
static void tell(shunt_bulk_link *link, shunt_log_level level, const char *format, ...)
{
    char text[1000];
    va_list args;

    (void)level;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    require_harmless(text);
    if (getenv("FUZZ_VERBOSE"))
        fprintf(stderr, "%s: %s\n", link->is_client ? "client" : "server", text);
}

static void count_rail(shunt_bulk_link *link, const char *port, const char *peer,
                       shunt_rail_state state, uint64_t sent, uint64_t received)
{
    (void)link, (void)state, (void)sent, (void)received;
    require_harmless(port);
    require_harmless(peer);
}

static void choose(struct end *end)
{
    static const shunt_lane_ops no_ops;
    static shunt_lane no_lane = {.ops = &no_ops};

    end->is_chosen = true;
    end->events.note = NULL;
    if (end->lane)
        end->lane->ops->chosen(end->lane);
    end->link = (shunt_bulk_link){sizeof end->link,
                                  .is_client = side_of(end) == CLIENT,
                                  .may_share = side_shares(side_of(end)),
                                  .passes_descriptors = true,
                                  .peer = &end->peer,
                                  .lane = end->lane ? end->lane : &no_lane,
                                  .send_note = send_bulk_note,
                                  .tell = tell,
                                  .why_not_shared = "the input says so",
                                  .count_rail = count_rail};
    REQUIRE(shunt_plugin.bulk->open(end->context, &end->link, &end->bulk) == SHUNT_OK);
}

/* ---- The message lane ---- */

static void send_unsent(shunt_lane *lane)
{
    struct end *end = lane->owner;
    size_t size = end->frame_size < lane->max_frame ? end->frame_size : lane->max_frame, room;

    for (void *out; end->unsent > 0 && (out = lane->ops->reserve(lane, size, &room));
         end->unsent--) {
        REQUIRE(size > 0 && room >= size && room <= lane->max_frame);
        REQUIRE(lane->max_frame >= SHUNT_LANE_MIN_FRAME);
        memset(out, end->sent++, size);
        lane->ops->commit(lane, size);
    }
    lane->ops->flush(lane);
}

void end_send_frames(enum side side, unsigned count, size_t size)
{
    struct end *end = &ends[side];

    if (!end->lane || end->has_failed)
        return;
    end->unsent = count;
    end->frame_size = size;
    send_unsent(end->lane);
}

bool ends_are_in_step(void)
{
    for (enum side side = SERVER; side <= CLIENT; side++)
        if (!ends[side].bulk || ends[side].unsent || ends[side].sent != ends[!side].received)
            return false;
    return true;
}

static void take_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct end *end = lane->owner;
    uint8_t *copy = copy_exactly(shunt_bytes_of(data, size), 0);

    REQUIRE(!end->has_failed);
    REQUIRE(!plugin_rig_is_honest ||
            (size > 0 && copy[0] == end->received && copy[size - 1] == end->received));
    free(copy);
    if (end->received++ == 0 && side_of(end) == SERVER && !end->is_chosen)
        end_send_frames(SERVER, 1, 1);
}

static void on_failed(shunt_lane *lane, const char *why, bool fault)
{
    struct end *end = lane->owner;

    REQUIRE(!end->has_failed);
    require_harmless(why);
    if (getenv("FUZZ_VERBOSE"))
        fprintf(stderr, "lane %d failed (fault %d): %s\n", side_of(end), fault, why);
    end->has_failed = true;
}

static void take_lane_note(uint64_t side, shunt_bytes note, int fd)
{
    struct end *end = &ends[side];

    (void)fd;
    if (end->lane && end->events.note && !end->has_failed)
        shunt_plugin.upgrade->note(end->lane, &end->peer, note.data, note.size);
}

static void send_lane_note(shunt_lane *lane, const void *data, size_t size)
{
    packet_send(take_lane_note, !side_of(lane->owner), shunt_bytes_of(data, size), SHUNT_OFFER_MAX,
                -1);
}

static void own_lane(struct end *end, shunt_status status, shunt_lane *const *lane)
{
    if (status != SHUNT_OK) {
        require_harmless(shunt_last_error());
        return;
    }
    end->lane = *lane;
    end->events = (shunt_lane_events){sizeof end->events, take_frame, send_unsent, on_failed,
                                      .note = end->peer.takes_notes ? send_lane_note : NULL};
    end->lane->events = &end->events;
    end->lane->owner = end;
    if (side_of(end) == CLIENT)
        end_send_frames(CLIENT, 1, 1);
}

/* ---- Connecting ---- */

static bool connects_by_cm(void)
{
    return listener && plugin_rig_mode & MODE_BY_CM;
}

static void on_arrived(shunt_listener *at, void *incoming)
{
    struct end *server = &ends[SERVER];
    shunt_lane *lane = NULL;

    (void)at;
    if (server->lane)
        shunt_plugin.cm->reject(incoming);
    else
        own_lane(server, shunt_plugin.cm->adopt(server->context, incoming, &lane), &lane);
}

static void take_offer(uint64_t tag, shunt_bytes offer, int fd)
{
    struct end *client = &ends[CLIENT];
    shunt_lane *lane = NULL;

    (void)tag, (void)fd;
    if (!client->lane && client->peer.first_lane)
        own_lane(client,
                 shunt_plugin.upgrade->join(client->context, &client->peer, offer.data, offer.size,
                                            &lane),
                 &lane);
}

static void make_offer(void)
{
    struct end *server = &ends[SERVER];
    uint8_t offer[SHUNT_OFFER_MAX];
    shunt_lane *lane = NULL;
    size_t size = 0;

    for (enum side side = SERVER; side <= CLIENT; side++) {
        ends[side].peer.first_lane = first_lane_open(side);
        ends[side].peer.takes_notes = shunt_plugin.upgrade->note != NULL;
    }
    own_lane(server,
             shunt_plugin.upgrade->offer(server->context, &server->peer, offer, &size, &lane),
             &lane);
    REQUIRE(server->lane);
    packet_send(take_offer, 0, (shunt_bytes){offer, size}, sizeof offer, -1);
}

static struct sockaddr_in address_of(const char *host)
{
    return (struct sockaddr_in){AF_INET, htons(7100), {inet_addr(host)}, {0}};
}

void ends_connect(void)
{
    struct sockaddr_in server = address_of("192.0.2.1"); /* only a mock device has it */
    shunt_lane *lane = NULL;

    for (struct end *end = ends; end < ends + 2; end++) {
        shunt_match match =
            plugin_rig_mode & MODE_OTHER_HOST ? SHUNT_MATCH_DIFFERENT : SHUNT_MATCH_SAME;

        end->peer = (shunt_peer){sizeof end->peer, match, match, match, .pid = 1};
    }
    if (connects_by_cm()) {
        own_lane(&ends[CLIENT],
                 shunt_plugin.cm->connect(ends[CLIENT].context, (struct sockaddr *)&server,
                                          sizeof server, &lane),
                 &lane);
    } else if (shunt_plugin.upgrade) {
        make_offer();
    } else {
        choose(&ends[SERVER]);
        choose(&ends[CLIENT]);
    }
}

static void take_choice(uint64_t tag, shunt_bytes bytes, int fd)
{
    struct end *server = &ends[SERVER];

    (void)tag, (void)bytes, (void)fd;
    if (server->received > 0 && !server->is_chosen && !server->has_failed)
        choose(server);
}

void end_disconnect(enum side side)
{
    struct end *end = &ends[side];

    pieces_abandon(side);
    if (end_bulk_lane(side))
        shunt_plugin.bulk->close(end->bulk);
    if (end->lane)
        end->lane->ops->close(end->lane);
    *end = (struct end){.context = end->context, .peer = end->peer};
    end->peer.first_lane = NULL;
}

bool ends_progress(void)
{
    struct end *client = &ends[CLIENT];

    for (enum side side = SERVER; side <= CLIENT; side++) {
        if (ends[side].has_failed) {
            end_disconnect(side);
            return true;
        }
    }
    if (client->received == 0 || client->is_chosen)
        return false;
    packet_send(take_choice, 0, (shunt_bytes){0}, 0, -1);
    choose(client);
    return true;
}

/* ---- The contexts ---- */

void ends_open(shunt_host *host)
{
    struct sockaddr_in any = address_of("0.0.0.0");

    for (struct end *end = ends; end < ends + 2; end++)
        REQUIRE(shunt_plugin.open(host, &end->context) == SHUNT_OK);
    if (shunt_plugin.cm && shunt_plugin.cm->listen(ends[SERVER].context, (struct sockaddr *)&any,
                                                   sizeof any, &listener) == SHUNT_OK)
        listener->arrived = on_arrived;
}

void ends_close(void)
{
    if (listener)
        shunt_plugin.cm->unlisten(listener);
    listener = NULL;
    for (enum side side = SERVER; side <= CLIENT; side++) {
        shunt_plugin.close(ends[side].context);
        first_lane_close(side);
    }
}
