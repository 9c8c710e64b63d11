/* What the mock peers leave to nghttp2 and zlib. */
#include <stdio.h>

#include "support/harness.h"
#include "transports/grpc/http2_peer.h"

#ifdef WITHOUT_GRPC

void require_grpc(void)
{
    test_skip("the grpc plugin was not built");
}

shunt_bytes compressed(const char *encoding, shunt_bytes message)
{
    (void)encoding;
    return message;
}

void *hpack_new(void)
{
    return NULL;
}

void hpack_free(void *hpack)
{
    (void)hpack;
}

void hpack_decode(void *hpack, shunt_bytes part, bool is_last, char *lines, size_t capacity)
{
    (void)hpack, (void)part, (void)is_last, (void)lines, (void)capacity;
}

#else

#include <nghttp2/nghttp2.h>
#include <zlib.h>

void require_grpc(void)
{
}

shunt_bytes compressed(const char *encoding, shunt_bytes message)
{
    static uint8_t bytes[1 << 20];
    int window_bits = MAX_WBITS + (strcmp(encoding, "gzip") == 0 ? 16 : 0);
    z_stream zlib = {.next_in = (Bytef *)message.data,
                     .avail_in = (uInt)message.size,
                     .next_out = bytes,
                     .avail_out = sizeof bytes};

    CHECK_EQUAL(deflateInit2(&zlib, 1, Z_DEFLATED, window_bits, 8, Z_DEFAULT_STRATEGY), Z_OK);
    CHECK_EQUAL(deflate(&zlib, Z_FINISH), Z_STREAM_END);
    deflateEnd(&zlib);
    return (shunt_bytes){bytes, zlib.total_out};
}

void *hpack_new(void)
{
    nghttp2_hd_inflater *hpack;

    CHECK_EQUAL(nghttp2_hd_inflate_new(&hpack), 0);
    return hpack;
}

void hpack_free(void *hpack)
{
    nghttp2_hd_inflate_del(hpack);
}

void hpack_decode(void *hpack, shunt_bytes part, bool is_last, char *lines, size_t capacity)
{
    for (int flags = NGHTTP2_HD_INFLATE_EMIT; flags & NGHTTP2_HD_INFLATE_EMIT;) {
        nghttp2_nv field;
        size_t size = strlen(lines);
        ssize_t used = nghttp2_hd_inflate_hd2(hpack, &field, &flags, part.data, part.size, is_last);

        CHECK(used >= 0);
        part = (shunt_bytes){part.data + used, part.size - (size_t)used};
        if (flags & NGHTTP2_HD_INFLATE_EMIT)
            snprintf(lines + size, capacity - size, "%s: %s\n", field.name, field.value);
    }
    if (is_last)
        nghttp2_hd_inflate_end_headers(hpack);
}

#endif
