/* With an arena whose first block is large enough for any sample. */
#include "contender.h"
#include "shapes.pb.h"

namespace pb = google::protobuf;

static pb::Message *held[BATCH_MAX];

static bool parse(pb::Message *message, const struct batch *batch, size_t i)
{
    return message->ParseFromArray(batch->data[i], static_cast<int>(batch->sizes[i]));
}

static bool hold(const struct batch *batch)
{
    static pb::Arena home;
    const pb::Message *const types[] = {
        &shapes::Tiny::default_instance(), &shapes::Inference::default_instance(),
        &shapes::Maps::default_instance(), &shapes::Span::default_instance()};

    for (size_t i = 0; i < batch->count; i++) {
        held[i] = types[batch->sample]->New(&home);
        if (!parse(held[i], batch, i) || held[i]->ByteSizeLong() != batch->sizes[i])
            return false;
    }
    return true;
}

static bool encode(const struct batch *batch, size_t times, uint8_t *out, size_t capacity)
{
    while (times--) {
        for (size_t i = 0; i < batch->count; i++) {
            if (!held[i]->SerializeToArray(out, static_cast<int>(capacity)))
                return false;
        }
    }
    return true;
}

static bool decode(const struct batch *batch, size_t times)
{
    alignas(16) static char block[8 << 20];
    pb::Arena arena(block, sizeof block);

    while (times--) {
        for (size_t i = 0; i < batch->count; i++) {
            if (!parse(held[0]->New(&arena), batch, i))
                return false;
            arena.Reset();
        }
    }
    return true;
}

const struct contender with_protobuf_cxx = {"C++", hold, encode, decode};
