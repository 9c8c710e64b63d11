/* With an arena whose first block is large enough for any sample. */
#include "contender.h"
#include "shapes.pb.h"

namespace pb = google::protobuf;

static const pb::Message *held;

static bool hold(enum sample sample, const uint8_t *data, size_t size)
{
    static pb::Arena home;
    const pb::Message *const types[] = {
        &shapes::Tiny::default_instance(), &shapes::Inference::default_instance(),
        &shapes::Maps::default_instance(), &shapes::Span::default_instance()};
    pb::Message *message = types[sample]->New(&home);

    held = message;
    return message->ParseFromArray(data, static_cast<int>(size));
}

static size_t encode(uint8_t *out, size_t capacity, size_t times)
{
    while (times--) {
        if (!held->SerializeToArray(out, static_cast<int>(capacity)))
            return 0;
    }
    return static_cast<size_t>(held->GetCachedSize());
}

static bool decode(const uint8_t *data, size_t size, size_t times)
{
    alignas(16) static char block[8 << 20];
    pb::Arena arena(block, sizeof block);

    for (; times--; arena.Reset()) {
        if (!held->New(&arena)->ParseFromArray(data, static_cast<int>(size)))
            return false;
    }
    return true;
}

const struct contender with_protobuf_cxx = {"C++", hold, encode, decode};
