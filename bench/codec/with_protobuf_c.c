/*
 * With a bump allocator in place of malloc(), and without the measuring that packing should follow.
 * It neither checks UTF-8 nor keeps a map's keys distinct.
 */
#include "contender.h"
#include "shapes.pb-c.h"

static const ProtobufCMessageDescriptor *type;
static ProtobufCMessage *held[BATCH_MAX];
static _Alignas(16) uint8_t block[8 << 20];
static size_t used;

static void *take(void *unused, size_t size)
{
    size_t at = used;

    (void)unused;
    used += (size + 15) & ~(size_t)15;
    return used <= sizeof block ? block + at : NULL;
}

static void give_back(void *unused, void *memory)
{
    (void)unused;
    (void)memory;
}

static bool hold(const struct batch *batch)
{
    static const ProtobufCMessageDescriptor *const types[] = {
        &shapes__tiny__descriptor, &shapes__inference__descriptor, &shapes__maps__descriptor,
        &shapes__span__descriptor};

    type = types[batch->sample];
    for (size_t i = 0; i < batch->count; i++) {
        protobuf_c_message_free_unpacked(held[i], NULL);
        if (!(held[i] = protobuf_c_message_unpack(type, NULL, batch->sizes[i], batch->data[i])))
            return false;
    }
    return true;
}

static bool encode(const struct batch *batch, size_t times, uint8_t *out, size_t capacity)
{
    (void)capacity;
    while (times--) {
        for (size_t i = 0; i < batch->count; i++) {
            if (protobuf_c_message_pack(held[i], out) != batch->sizes[i])
                return false;
        }
    }
    return true;
}

static bool decode(const struct batch *batch, size_t times)
{
    ProtobufCAllocator bump = {take, give_back, NULL};

    while (times--) {
        for (size_t i = 0; i < batch->count; i++) {
            if (!protobuf_c_message_unpack(type, &bump, batch->sizes[i], batch->data[i]))
                return false;
            used = 0;
        }
    }
    return true;
}

const struct contender with_protobuf_c = {"protobuf-c", hold, encode, decode};
