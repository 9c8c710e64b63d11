/*
 * Compressed messages. Each is measured first, so that it can wait for room of the right size, and
 * one past the limit takes no memory. The work is cut into turns, since a few bytes can ask for
 * much.
 */
#define ZLIB_CONST
#include <zlib.h>

#include "grpc/grpc.h"

enum {
    GZIP_WRAPPER = 16, /* added to zlib's window bits */
    DISCARD_SIZE = 16 * 1024,
};

struct inflater {
    z_stream zlib;
    bool is_gzip, is_running;
    size_t size;
    uint8_t bytes[];
};

struct inflater *inflater_new(enum encoding encoding, size_t size, uint8_t **bytes)
{
    struct inflater *inflater = malloc(sizeof *inflater + size);

    if (!inflater)
        return NULL;
    *inflater = (struct inflater){.is_gzip = encoding == ENCODING_GZIP, .size = size};
    *bytes = inflater->bytes;
    return inflater;
}

static void stop(struct inflater *inflater)
{
    if (inflater->is_running)
        inflateEnd(&inflater->zlib);
    inflater->is_running = false;
}

void inflater_free(struct inflater *inflater)
{
    if (inflater)
        stop(inflater);
    free(inflater);
}

static bool start(struct inflater *inflater)
{
    inflater->zlib = (z_stream){.next_in = inflater->bytes};
    inflater->is_running =
        inflateInit2(&inflater->zlib, MAX_WBITS + (inflater->is_gzip ? GZIP_WRAPPER : 0)) == Z_OK;
    return inflater->is_running;
}

/* OK at the end of the message, and WOULD_BLOCK if it has moved on. */
static shunt_status step(struct inflater *inflater, uint8_t *out, size_t room, size_t *allowance)
{
    z_stream *zlib = &inflater->zlib;

    if (!inflater->is_running && !start(inflater))
        return SHUNT_RESOURCE_EXHAUSTED;

    size_t before = zlib->total_in + zlib->total_out;
    zlib->avail_in = (uInt)min_size(inflater->size - zlib->total_in, *allowance);
    zlib->avail_out = (uInt)min_size(room, *allowance);
    zlib->next_out = out;

    int result = inflate(zlib, Z_NO_FLUSH);
    *allowance -= min_size(*allowance, zlib->total_in + zlib->total_out - before);
    if (result == Z_OK)
        return SHUNT_WOULD_BLOCK;
    stop(inflater);
    if (result == Z_MEM_ERROR)
        return SHUNT_RESOURCE_EXHAUSTED;
    return result == Z_STREAM_END && zlib->total_in == inflater->size ? SHUNT_OK : SHUNT_INTERNAL;
}

/* gzip ends with the size. If that is false, filling fails. */
static bool read_size(const struct inflater *inflater, size_t *size)
{
    uint32_t stated;

    if (!inflater->is_gzip || inflater->size < sizeof stated)
        return false;
    memcpy(&stated, inflater->bytes + inflater->size - sizeof stated, sizeof stated);
    *size = le32toh(stated);
    return true;
}

/* A stated size past the limit may be only the end of a corrupt message. */
shunt_status inflater_measure(struct inflater *inflater, size_t limit, size_t *allowance,
                              size_t *size)
{
    shunt_status status = SHUNT_WOULD_BLOCK;
    uint8_t discarded[DISCARD_SIZE];

    if (read_size(inflater, size) && *size <= limit)
        return SHUNT_OK;
    while (status == SHUNT_WOULD_BLOCK && *allowance > 0) {
        status = step(inflater, discarded, sizeof discarded, allowance);
        *size = inflater->zlib.total_out;
        if (*size > limit)
            return SHUNT_OK;
    }
    return status;
}

shunt_status inflater_fill(struct inflater *inflater, uint8_t *room, size_t size, size_t *allowance)
{
    shunt_status status = SHUNT_WOULD_BLOCK;

    while (status == SHUNT_WOULD_BLOCK && *allowance > 0) {
        size_t filled = inflater->is_running ? inflater->zlib.total_out : 0;

        status = step(inflater, room + filled, size - filled, allowance);
    }
    return status == SHUNT_OK && inflater->zlib.total_out != size ? SHUNT_INTERNAL : status;
}
