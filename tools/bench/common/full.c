#include "bench/common/full.h"

#include <endian.h>
#include <err.h>
#include <stdlib.h>

/* It guards nothing: it is there to be carried and compared. */
static const char token[] = "Bearer shunt-bench-0123456789abcdefghij";

_Static_assert(sizeof token - 1 == 39, "the manual gives the token's size");

void full_add_token(shunt_call *call)
{
    if (shunt_metadata_set(shunt_call_metadata(call), "authorization", shunt_str_of(token)) !=
        SHUNT_OK)
        errx(EXIT_FAILURE, "%s", shunt_last_error());
}

/* Eight digits at once, since a loop over them would be a twentieth of all that is measured. */
static uint64_t hex_digits(uint32_t number)
{
    const uint64_t ones = 0x0101010101010101;
    uint64_t digits = number;

    digits = (digits | digits << 16) & 0x0000ffff0000ffff;
    digits = (digits | digits << 8) & 0x00ff00ff00ff00ff;
    digits = (digits | digits << 4) & 0x0f * ones;

    uint64_t letters = (digits + 6 * ones) >> 4 & ones;
    return htobe64(digits + '0' * ones + letters * ('a' - '0' - 10));
}

shunt_status full_set_trace_id(shunt_call *call, void **context, void *arg)
{
    static _Thread_local uint64_t count;
    uint64_t number = ++count;
    uint64_t id __attribute__((vector_size(16))) = {hex_digits((uint32_t)(number >> 32)),
                                                    hex_digits((uint32_t)number)};

    (void)context, (void)arg;
    return shunt_metadata_set(shunt_call_metadata(call), "x-trace-id",
                              (shunt_str){.data = (const char *)&id, .size = sizeof id});
}

shunt_status full_check_token(shunt_request *rq, void **context, void *arg)
{
    shunt_str given = shunt_metadata_get(shunt_request_metadata(rq), "authorization");

    (void)context, (void)arg;
    if (given.size != sizeof token - 1 || memcmp(given.data, token, sizeof token - 1) != 0)
        return shunt_error(SHUNT_UNAUTHENTICATED,
                           "the call lacks the token; give --full to both ends or to neither");
    return SHUNT_OK;
}
