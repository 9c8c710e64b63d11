/* The head of an HTTP/1 request, which must mean the same in whatever pieces it arrives. */
#include <shunt/transport.h>

#include "fuzz/fuzz.h"

const char fuzzer_name[] = "http";

enum {
    FILLER = 0xff, /* stands for a thousand letters, so that a short input reaches the limits */
    FILLER_SIZE = 1000,
    EXPANDED_MAX = 20000,
};

static shunt_bytes expand(shunt_bytes input)
{
    static uint8_t expanded[EXPANDED_MAX + FILLER_SIZE];
    size_t size = 0;

    while (input.size > 0 && size < EXPANDED_MAX) {
        unsigned byte = take_byte(&input);
        size_t count = byte == FILLER ? FILLER_SIZE : 1;

        memset(expanded + size, byte == FILLER ? 'a' : (int)byte, count);
        size += count;
    }
    return (shunt_bytes){expanded, size};
}

static const shunt_http_request *feed(void *parser, shunt_bytes head, size_t piece_size)
{
    const shunt_http_request *request = NULL;

    while (!request && head.size > 0) {
        shunt_bytes piece = take_bytes(&head, piece_size);
        void *copy = copy_exactly(piece, 0);

        request = shunt_plugin.http->parse(parser, copy, piece.size);
        free(copy);
    }
    return request;
}

static void check_alike(const shunt_http_request *whole, const shunt_http_request *pieced)
{
    REQUIRE(!whole == !pieced);
    if (!whole)
        return;
    REQUIRE(!whole->refusal == !pieced->refusal);
    if (whole->refusal) {
        REQUIRE(whole->refusal >= 400 && whole->refusal <= 505 && *whole->why);
        require_harmless(whole->why);
        return;
    }
    REQUIRE(strcmp(whole->method, pieced->method) == 0 && strcmp(whole->path, pieced->path) == 0);
    REQUIRE(!strpbrk(whole->path, "?#"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    shunt_bytes input = {data, size};
    size_t piece_size = 1 + take_byte(&input);
    shunt_bytes head = expand(input);
    void *first = shunt_plugin.http->open(), *second = shunt_plugin.http->open();

    check_alike(feed(first, head, SIZE_MAX), feed(second, head, piece_size));
    shunt_plugin.http->close(first);
    shunt_plugin.http->close(second);
    return 0;
}
