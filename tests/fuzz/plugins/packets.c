/* One queue for both directions. A packet waits there until the script passes it on. */
#include <fcntl.h>
#include <sys/queue.h>
#include <unistd.h>

#include "fuzz/plugins/plugin_rig.h"

enum {
    PASSED_KEPT = 16
};

struct packet {
    TAILQ_ENTRY(packet) link;
    deliver_fn *deliver;
    uint64_t tag;
    size_t size, size_max;
    uint8_t *bytes; /* apart, so that ASan guards both of its ends */
    int fd;
};

static TAILQ_HEAD(, packet) queue = TAILQ_HEAD_INITIALIZER(queue);
static struct packet *passed[PASSED_KEPT]; /* for replays */
static size_t passed_count;

static int copy_descriptor(int fd)
{
    return fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static struct packet *copy_packet(const struct packet *model)
{
    struct packet *packet = copy_exactly(shunt_bytes_of(model, sizeof *model), 0);

    packet->bytes = copy_exactly((shunt_bytes){model->bytes, model->size}, 0);
    packet->fd = copy_descriptor(model->fd);
    return packet;
}

static void free_packet(struct packet *packet)
{
    if (!packet)
        return;
    if (packet->fd >= 0)
        close(packet->fd);
    free(packet->bytes);
    free(packet);
}

static struct packet *take_next(void)
{
    struct packet *packet = TAILQ_FIRST(&queue);

    if (packet)
        TAILQ_REMOVE(&queue, packet, link);
    return packet;
}

void packet_send(deliver_fn *deliver, uint64_t tag, shunt_bytes bytes, size_t size_max, int fd)
{
    REQUIRE(bytes.size <= size_max);

    struct packet *packet = copy_packet(
        &(struct packet){.deliver = deliver, tag, bytes.size, size_max, (uint8_t *)bytes.data, fd});
    TAILQ_INSERT_TAIL(&queue, packet, link);
}

bool packet_pass(void)
{
    struct packet *packet = take_next();

    if (!packet)
        return false;
    free_packet(passed[passed_count % PASSED_KEPT]);
    passed[passed_count++ % PASSED_KEPT] = packet;
    packet->deliver(packet->tag, (shunt_bytes){packet->bytes, packet->size},
                    copy_descriptor(packet->fd));
    return true;
}

void packets_clear(void)
{
    for (struct packet *packet; (packet = take_next());)
        free_packet(packet);
    for (size_t i = 0; i < PASSED_KEPT; i++) {
        free_packet(passed[i]);
        passed[i] = NULL;
    }
    passed_count = 0;
}

/* ---- The script's side ---- */

static void replay(unsigned age, uint64_t flip)
{
    const struct packet *model = passed[(passed_count - 1 - age) % PASSED_KEPT];

    if (!model)
        return;

    struct packet *packet = copy_packet(model);
    packet->tag ^= flip;
    TAILQ_INSERT_HEAD(&queue, packet, link);
}

static void patch(struct packet *packet, size_t offset, shunt_bytes bytes)
{
    for (size_t i = 0; packet && packet->size && i < bytes.size; i++)
        packet->bytes[(offset + i) % packet->size] = bytes.data[i];
}

/* Addresses and keys differ from what any input could guess, but their neighbours matter most. */
static void add(struct packet *packet, size_t offset, shunt_bytes *script)
{
    uint64_t amount = (uint64_t)(int8_t)take_byte(script);

    amount <<= take_byte(script) % 64;
    if (!packet || !packet->size)
        return;

    shunt_bytes rest = {packet->bytes + offset % packet->size,
                        packet->size - offset % packet->size};
    size_t size = rest.size < sizeof amount ? rest.size : sizeof amount;
    uint64_t sum = take_number(&rest, size) + amount;
    patch(packet, offset, shunt_bytes_of(&sum, size));
}

static void resize(struct packet *packet, size_t wanted)
{
    if (!packet)
        return;

    size_t size = wanted % (packet->size_max + 1);
    shunt_bytes kept = take_bytes(&(shunt_bytes){packet->bytes, packet->size}, size);
    uint8_t *bytes = copy_exactly(kept, size - kept.size);
    free(packet->bytes);
    packet->bytes = bytes;
    packet->size = size;
}

void packets_edit(enum step step, enum side side, shunt_bytes *script)
{
    struct packet *next = TAILQ_FIRST(&queue);
    size_t number = step >= STEP_PATCH ? take_number(script, 2) : 0;

    plugin_rig_is_honest = false;
    if (step == STEP_DROP)
        free_packet(take_next());
    else if (step == STEP_REPLAY)
        replay(take_byte(script), side);
    else if (step == STEP_PATCH)
        patch(next, number, take_bytes(script, take_byte(script) % 16));
    else if (step == STEP_ADD)
        add(next, number, script);
    else if (step == STEP_RESIZE)
        resize(next, number);
    else if (take_next())
        TAILQ_INSERT_TAIL(&queue, next, link);
}
