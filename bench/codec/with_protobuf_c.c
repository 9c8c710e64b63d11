/*
 * With a bump allocator in place of malloc(), and without the measuring that packing should follow.
 * It neither checks UTF-8 nor keeps a map's keys distinct.
 */
#include "contender.h"
#include "shapes.pb-c.h"

static const ProtobufCMessageDescriptor *type;
static ProtobufCMessage *held;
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

static bool hold(enum sample sample, const uint8_t *data, size_t size)
{
    static const ProtobufCMessageDescriptor *const types[] = {
        &shapes__tiny__descriptor, &shapes__inference__descriptor, &shapes__maps__descriptor,
        &shapes__span__descriptor};

    type = types[sample];
    protobuf_c_message_free_unpacked(held, NULL);
    held = protobuf_c_message_unpack(type, NULL, size, data);
    return held;
}

static size_t encode(uint8_t *out, size_t capacity, size_t times)
{
    size_t size = 0;

    (void)capacity;
    while (times--)
        size = protobuf_c_message_pack(held, out);
    return size;
}

static bool decode(const uint8_t *data, size_t size, size_t times)
{
    ProtobufCAllocator bump = {take, give_back, NULL};

    for (; times--; used = 0) {
        if (!protobuf_c_message_unpack(type, &bump, size, data))
            return false;
    }
    return true;
}

const struct contender with_protobuf_c = {"protobuf-c", hold, encode, decode};
