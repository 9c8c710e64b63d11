/*
 * Notes on the tether. To a sender, a fabric that has failed looks the same as a peer that is not
 * progressing, which is allowed. So it asks by the socket: a peer that answers there, time after
 * time, that nothing more has come is being progressed and cannot be reached.
 */
#include "ofi/lane.h"

enum {
    NOTE_ASK = 1,
    NOTE_ANSWER = 2,
    NOTE_GOODBYE = 3,

    STRIKES_MAX = 3,
    CHECKUPS_PER_KEEPALIVE = STRIKES_MAX + 1,
    READS_PER_EVENT = 64,
};

/* How long the messages of a peer that has left may trail the end of its socket. */
#define STRAGGLERS_TIME (2 * SHUNT_SECOND)

/* The socket never holds more than a few notes, unless the peer is breaking the protocol. */
static void send_note(struct ofi_lane *lane, uint16_t kind)
{
    struct ofi_note note = {lane->token, kind, lane->peer ? lane->peer->reads : 0, lane->sent,
                            lane->taken};

    if (lane->tether.may_write && !lane->has_peer_left && lane->tether.watch.fd >= 0)
        send(lane->tether.watch.fd, &note, sizeof note, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* ---- Checkups ---- */

void ofi_tether_expect_progress(struct ofi_lane *lane)
{
    shunt_host *host = lane->port->host;

    if (lane->tether.is_checking || !lane->tether.is_ours)
        return;
    lane->tether.is_checking = true;
    host->alarm_start(host, &lane->tether.checkup,
                      host->setting_number(host, "SHUNT_KEEPALIVE") / CHECKUPS_PER_KEEPALIVE);
}

static void check_up(shunt_alarm *alarm)
{
    struct ofi_lane *lane = container_of(alarm, struct ofi_lane, tether.checkup);
    struct ofi_tether *tether = &lane->tether;

    if (lane->state == OFI_OPEN && lane->sent == lane->peer_taken && lane->read_count > 0)
        ofi_probe(lane);
    tether->is_checking = false;
    if (lane->state != OFI_OPEN || (lane->sent == lane->peer_taken && lane->read_count == 0))
        return;
    ofi_tether_expect_progress(lane);
    if (tether->is_asking || !tether->may_write)
        return;
    tether->is_asking = true;
    tether->sent_when_asked = lane->sent;
    send_note(lane, NOTE_ASK);
}

/* Messages may wait long behind the data of reads, so those count as progress too. */
static void on_answer(struct ofi_lane *lane, const struct ofi_note *answer)
{
    struct ofi_tether *tether = &lane->tether;
    bool is_stuck = tether->is_asking && answer->taken != tether->sent_when_asked &&
                    answer->taken == tether->taken_before && answer->reads == tether->reads_before;

    tether->is_asking = false;
    tether->taken_before = answer->taken;
    tether->reads_before = answer->reads;
    tether->strikes = is_stuck ? tether->strikes + 1 : 0;
    if (tether->strikes >= STRIKES_MAX)
        ofi_lane_fail(lane, "the fabric no longer reaches it, though TCP does (SHUNT_KEEPALIVE)",
                      true);
    else
        ofi_on_report(lane, answer->taken);
}

/* ---- Reading ---- */

static void on_note(struct ofi_lane *lane, const struct ofi_note *note)
{
    lane->tether.may_write = true;
    if (note->kind == NOTE_ASK) {
        ofi_port_catch_up(lane->port);
        send_note(lane, NOTE_ANSWER);
    } else if (note->kind == NOTE_ANSWER) {
        on_answer(lane, note);
    } else if (note->kind == NOTE_GOODBYE) {
        lane->tether.has_goodbye = true;
        lane->tether.last_number = note->sent;
    }
}

/* The first lane may have left bytes behind, so a note is known by its token. */
static void take_bytes(struct ofi_lane *lane, const uint8_t *bytes, size_t size)
{
    struct ofi_tether *tether = &lane->tether;
    struct ofi_note note;

    for (size_t i = 0; i < size && lane->state == OFI_OPEN; i++) {
        tether->partial[tether->partial_size++] = bytes[i];
        if (tether->partial_size < sizeof note)
            continue;
        memcpy(&note, tether->partial, sizeof note);
        if (note.token == lane->token) {
            tether->partial_size = 0;
            on_note(lane, &note);
        } else {
            memmove(tether->partial, tether->partial + 1, --tether->partial_size);
        }
    }
}

/* 0 at the socket's end, EAGAIN before it, or its error. */
static int read_notes(struct ofi_lane *lane)
{
    uint8_t bytes[4 * sizeof(struct ofi_note)];

    for (int i = 0; i < READS_PER_EVENT; i++) {
        ssize_t size = recv(lane->tether.watch.fd, bytes, sizeof bytes, MSG_DONTWAIT);

        if (size <= 0)
            return size == 0 ? 0 : errno;
        take_bytes(lane, bytes, (size_t)size);
    }
    return EAGAIN;
}

/* ---- The end ---- */

void ofi_tether_check_stragglers(struct ofi_lane *lane)
{
    if (lane->tether.is_awaiting && lane->taken == lane->tether.last_number)
        ofi_lane_fail(lane, PEER_LEFT, false);
}

/* Our end stays open, since the peer keeps its loans for our reads until that closes. */
static void on_end(struct ofi_lane *lane, int error)
{
    struct ofi_tether *tether = &lane->tether;
    shunt_host *host = lane->port->host;

    host->unwatch(host, &tether->watch);
    lane->has_peer_left = true;
    if (lane->state == OFI_CLOSED) {
        ofi_lane_wind_down(lane);
        return;
    }
    ofi_port_catch_up(lane->port);
    if (error && error != ECONNRESET && error != EPIPE) {
        ofi_lane_fail(lane, "it stopped answering (SHUNT_KEEPALIVE)", true);
    } else if (lane->state == OFI_OPEN && tether->has_goodbye &&
               lane->taken != tether->last_number) {
        tether->is_awaiting = true;
        host->alarm_start(host, &lane->alarm, STRAGGLERS_TIME);
    } else {
        ofi_lane_fail(lane, PEER_LEFT, false);
    }
}

static void on_ready(shunt_watch *watch, uint32_t events)
{
    struct ofi_lane *lane = container_of(watch, struct ofi_lane, tether.watch);
    int error = lane->tether.is_ours ? read_notes(lane)
                : events & EPOLLERR  ? socket_error(watch->fd)
                                     : 0;

    if (error != EAGAIN)
        on_end(lane, error);
}

/* ---- Its life ---- */

shunt_status ofi_tether_open(struct ofi_lane *lane, int socket)
{
    lane->tether =
        (struct ofi_tether){.watch = {.fd = socket, .ready = on_ready}, .checkup.ring = check_up};
    return lane->port->host->watch(lane->port->host, &lane->tether.watch, EPOLLRDHUP);
}

/* The server is the last to let go of the first lane, so its note tells the client that it may. */
void ofi_tether_take_over(shunt_lane *base)
{
    struct ofi_lane *lane = ofi_lane_of(base);
    shunt_host *host = lane->port->host;

    if (lane->has_peer_left)
        return;
    if (host->watch(host, &lane->tether.watch, EPOLLIN | EPOLLRDHUP) != SHUNT_OK) {
        ofi_lane_break(lane);
        return;
    }
    lane->tether.is_ours = true;
    lane->tether.may_write = lane->is_server;
    send_note(lane, NOTE_ANSWER);
}

void ofi_tether_say_goodbye(struct ofi_lane *lane)
{
    send_note(lane, NOTE_GOODBYE);
}

void ofi_tether_close(struct ofi_lane *lane)
{
    lane->port->host->alarm_stop(lane->port->host, &lane->tether.checkup);
    watch_close(lane->port->host, &lane->tether.watch);
}
