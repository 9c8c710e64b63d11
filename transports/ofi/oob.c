/*
 * Notes on the out-of-band socket. To a sender, a fabric that has failed looks the same as a peer
 * that is not progressing, which is allowed. So it asks by the socket: a peer that answers there,
 * time after time, that nothing more has come is being progressed and cannot be reached.
 */
#include "ofi/lane.h"

enum {
    NOTE_ASK = 1,
    NOTE_ANSWER = 2,
    NOTE_FIN = 3,

    STUCK_ANSWERS_MAX = 3,
    CHECKS_PER_KEEPALIVE = STUCK_ANSWERS_MAX + 1,
    READS_PER_EVENT = 64,
};

/* How long the messages of a peer that has left may trail the end of its socket. */
#define LAST_MESSAGES_TIMEOUT (2 * SHUNT_SECOND)

/* The socket never holds more than a few notes, unless the peer is breaking the protocol. */
static void send_note(struct ofi_lane *lane, uint16_t kind)
{
    struct ofi_note note = {lane->token, kind, lane->peer ? lane->peer->reads : 0, lane->sent,
                            lane->taken};

    if (lane->oob.access == OOB_READ_WRITE && !lane->has_peer_left && lane->oob.watch.fd >= 0)
        send(lane->oob.watch.fd, &note, sizeof note, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* ---- Keepalive ---- */

void ofi_oob_expect_progress(struct ofi_lane *lane)
{
    shunt_host *host = lane->port->host;

    if (lane->oob.is_checking || lane->oob.access == OOB_BORROWED)
        return;
    lane->oob.is_checking = true;
    host->alarm_start(host, &lane->oob.keepalive,
                      host->setting_number(host, "SHUNT_KEEPALIVE") / CHECKS_PER_KEEPALIVE);
}

static void check_progress(shunt_alarm *alarm)
{
    struct ofi_lane *lane = container_of(alarm, struct ofi_lane, oob.keepalive);
    struct ofi_oob *oob = &lane->oob;

    if (lane->state == OFI_OPEN && lane->sent == lane->peer_taken && lane->read_count > 0)
        ofi_probe(lane);
    oob->is_checking = false;
    if (lane->state != OFI_OPEN || (lane->sent == lane->peer_taken && lane->read_count == 0))
        return;
    ofi_oob_expect_progress(lane);
    if (oob->is_asking || oob->access != OOB_READ_WRITE)
        return;
    oob->is_asking = true;
    oob->sent_when_asked = lane->sent;
    send_note(lane, NOTE_ASK);
}

/* Messages may wait long behind the data of reads, so those count as progress too. */
static void on_answer(struct ofi_lane *lane, const struct ofi_note *answer)
{
    struct ofi_oob *oob = &lane->oob;
    bool is_stuck = oob->is_asking && answer->taken != oob->sent_when_asked &&
                    answer->taken == oob->taken_before && answer->reads == oob->reads_before;

    oob->is_asking = false;
    oob->taken_before = answer->taken;
    oob->reads_before = answer->reads;
    oob->stuck_answers = is_stuck ? oob->stuck_answers + 1 : 0;
    if (oob->stuck_answers >= STUCK_ANSWERS_MAX)
        ofi_lane_fail(lane, "the fabric no longer reaches it, though TCP does (SHUNT_KEEPALIVE)",
                      true);
    else
        ofi_on_report(lane, answer->taken);
}

/* ---- Reading ---- */

static void on_note(struct ofi_lane *lane, const struct ofi_note *note)
{
    lane->oob.access = OOB_READ_WRITE;
    if (note->kind == NOTE_ASK) {
        ofi_port_catch_up(lane->port);
        send_note(lane, NOTE_ANSWER);
    } else if (note->kind == NOTE_ANSWER) {
        on_answer(lane, note);
    } else if (note->kind == NOTE_FIN) {
        lane->oob.ending = OOB_FIN_RECEIVED;
        lane->oob.last_number = note->sent;
    }
}

/* The first lane may have left bytes behind, so a note is known by its token. */
static void take_bytes(struct ofi_lane *lane, const uint8_t *bytes, size_t size)
{
    struct ofi_oob *oob = &lane->oob;
    struct ofi_note note;

    for (size_t i = 0; i < size && lane->state == OFI_OPEN; i++) {
        oob->partial[oob->partial_size++] = bytes[i];
        if (oob->partial_size < sizeof note)
            continue;
        memcpy(&note, oob->partial, sizeof note);
        if (note.token == lane->token) {
            oob->partial_size = 0;
            on_note(lane, &note);
        } else {
            memmove(oob->partial, oob->partial + 1, --oob->partial_size);
        }
    }
}

/* 0 at the socket's end, EAGAIN before it, or its error. */
static int read_notes(struct ofi_lane *lane)
{
    uint8_t bytes[4 * sizeof(struct ofi_note)];

    for (int i = 0; i < READS_PER_EVENT; i++) {
        ssize_t size = recv(lane->oob.watch.fd, bytes, sizeof bytes, MSG_DONTWAIT);

        if (size <= 0)
            return size == 0 ? 0 : errno;
        take_bytes(lane, bytes, (size_t)size);
    }
    return EAGAIN;
}

/* ---- The end ---- */

void ofi_oob_check_last_messages(struct ofi_lane *lane)
{
    if (lane->oob.ending == OOB_DRAINING && lane->taken == lane->oob.last_number)
        ofi_lane_fail(lane, PEER_LEFT, false);
}

/* Our end stays open, since the peer keeps its granted pieces for our reads until that closes. */
static void on_end(struct ofi_lane *lane, int error)
{
    struct ofi_oob *oob = &lane->oob;
    shunt_host *host = lane->port->host;

    host->unwatch(host, &oob->watch);
    lane->has_peer_left = true;
    if (lane->state == OFI_CLOSED) {
        ofi_lane_wind_down(lane);
        return;
    }
    ofi_port_catch_up(lane->port);
    if (error && error != ECONNRESET && error != EPIPE) {
        ofi_lane_fail(lane, "it stopped answering (SHUNT_KEEPALIVE)", true);
    } else if (lane->state == OFI_OPEN && oob->ending != OOB_NO_FIN &&
               lane->taken != oob->last_number) {
        oob->ending = OOB_DRAINING;
        start_peer_timeout(host, &lane->alarm, LAST_MESSAGES_TIMEOUT);
    } else {
        ofi_lane_fail(lane, PEER_LEFT, false);
    }
}

static void on_ready(shunt_watch *watch, uint32_t events)
{
    struct ofi_lane *lane = container_of(watch, struct ofi_lane, oob.watch);
    int error = lane->oob.access != OOB_BORROWED ? read_notes(lane)
                : events & EPOLLERR              ? socket_error(watch->fd)
                                                 : 0;

    if (error != EAGAIN)
        on_end(lane, error);
}

/* ---- Its life ---- */

shunt_status ofi_oob_open(struct ofi_lane *lane, int socket)
{
    lane->oob = (struct ofi_oob){.watch = {.fd = socket, .ready = on_ready},
                                 .keepalive.ring = check_progress};
    return lane->port->host->watch(lane->port->host, &lane->oob.watch, EPOLLRDHUP);
}

/* The server is the last to let go of the first lane, so its note tells the client that it may. */
void ofi_oob_take_over(shunt_lane *base)
{
    struct ofi_lane *lane = ofi_lane_of(base);
    shunt_host *host = lane->port->host;

    if (lane->has_peer_left)
        return;
    if (host->watch(host, &lane->oob.watch, EPOLLIN | EPOLLRDHUP) != SHUNT_OK) {
        ofi_lane_break(lane);
        return;
    }
    lane->oob.access = lane->is_server ? OOB_READ_WRITE : OOB_READ_ONLY;
    send_note(lane, NOTE_ANSWER);
}

void ofi_oob_send_fin(struct ofi_lane *lane)
{
    send_note(lane, NOTE_FIN);
}

void ofi_oob_close(struct ofi_lane *lane)
{
    lane->port->host->alarm_stop(lane->port->host, &lane->oob.keepalive);
    watch_close(lane->port->host, &lane->oob.watch);
}
