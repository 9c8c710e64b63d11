#include "grpc/refusal.h"

#include <string.h>

#include "base/text.h"

enum {
    HTTP2_HEADER = 9,
    HTTP2_GOAWAY = 7,
    HTTP2_REFUSED_STREAM = 7,
    TEXT_START = HTTP2_HEADER + 8, /* after the last stream and the error */
};

void grpc_refusal_send(shunt_lane *tcp_lane, const char *why)
{
    size_t size = strnlen(why, GRPC_REFUSAL_TEXT_MAX), room;
    uint8_t start[TEXT_START] = {
        [2] = (uint8_t)(TEXT_START - HTTP2_HEADER + size),
        [3] = HTTP2_GOAWAY,
        [TEXT_START - 1] = HTTP2_REFUSED_STREAM,
    };

    tcp_lane->ops->carry_bytes(tcp_lane);

    uint8_t *out = tcp_lane->ops->reserve(tcp_lane, sizeof start + size, &room);
    if (!out)
        return;
    memcpy(mempcpy(out, start, sizeof start), why, size);
    tcp_lane->ops->commit(tcp_lane, sizeof start + size);
    tcp_lane->ops->flush(tcp_lane);
}

bool grpc_refusal_read(const void *data, size_t size, char why[GRPC_REFUSAL_TEXT_MAX + 1])
{
    const uint8_t *bytes = data;

    if (size <= TEXT_START || bytes[0] != 0 || bytes[3] != HTTP2_GOAWAY)
        return false;
    text_escape(why, GRPC_REFUSAL_TEXT_MAX + 1, bytes + TEXT_START, size - TEXT_START);
    return true;
}
