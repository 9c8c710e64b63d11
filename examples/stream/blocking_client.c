/* Streams as plain loops, which wait when they must: blocking_client [ADDRESS [COUNT]] */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/common.h"
#include "stream.shunt.h"

enum {
    BATCH = 64
};

static shunt_status count(shunt_call *call, uint64_t last)
{
    shunt_status status = demo_Numbers_Count_open(call, &(demo_Number){.value = last});
    const demo_Number *number;
    uint64_t total = 0;

    if (status != SHUNT_OK)
        return status;
    while ((status = demo_Numbers_Count_recv(call, &number)) == SHUNT_OK)
        total += number->value;
    if (status != SHUNT_END_OF_STREAM)
        return status;
    printf("count: total %" PRIu64 "\n", total);
    return SHUNT_OK;
}

static shunt_status sum(shunt_call *call, uint64_t last)
{
    shunt_status status = demo_Numbers_Sum_open(call);
    const demo_Number *total;

    for (uint64_t i = 1; status == SHUNT_OK && i <= last; i++)
        status = demo_Numbers_Sum_send_wait(call, &(demo_Number){.value = i});
    /* END_OF_STREAM says that the server replied early. */
    if (status == SHUNT_OK || status == SHUNT_END_OF_STREAM)
        status = demo_Numbers_Sum_finish(call, &total);
    if (status == SHUNT_OK)
        printf("sum: total %" PRIu64 "\n", total->value);
    return status;
}

static shunt_status double_batch(shunt_call *call, uint64_t first, uint64_t last, uint64_t *total)
{
    shunt_status status = SHUNT_OK;
    const demo_Number *number;

    for (uint64_t i = first; status == SHUNT_OK && i <= last; i++)
        status = demo_Numbers_Double_send_wait(call, &(demo_Number){.value = i});
    for (uint64_t i = first; status == SHUNT_OK && i <= last; i++) {
        status = demo_Numbers_Double_recv(call, &number);
        if (status == SHUNT_OK)
            *total += number->value;
    }
    return status;
}

/*
 * Sending everything before reading anything would fill both windows, and each end would wait for
 * the other. Batches that fit in a window cannot.
 */
static shunt_status double_all(shunt_call *call, uint64_t last)
{
    shunt_status status = demo_Numbers_Double_open(call);
    uint64_t total = 0;

    for (uint64_t done = 0; status == SHUNT_OK && done < last; done += BATCH)
        status = double_batch(call, done + 1, last - done < BATCH ? last : done + BATCH, &total);
    if (status != SHUNT_OK)
        return status;
    shunt_call_close_send(call);
    status = shunt_call_wait(call);
    if (status == SHUNT_OK)
        printf("double: total %" PRIu64 "\n", total);
    return status;
}

int main(int argc, char **argv)
{
    uint64_t last = argc > 2 ? parse_number(argv[2], 0, UINT32_MAX) : 1000;
    shunt_channel *channel;

    check(shunt_connect(argc > 1 ? argv[1] : DEFAULT_ADDRESS, NULL, &channel));

    shunt_call *call = shunt_call_new(channel);
    if (!call)
        errx(1, "out of memory");
    shunt_call_set_timeout(call, 60 * SHUNT_SECOND); /* for a whole stream, not for a message */

    shunt_status status = count(call, last);
    if (status == SHUNT_OK)
        status = sum(call, last);
    if (status == SHUNT_OK)
        status = double_all(call, last);
    if (status != SHUNT_OK)
        warnx("%s: %s", shunt_status_name(status), shunt_call_error(call));

    shunt_call_free(call);
    shunt_channel_close(channel);
    return status != SHUNT_OK;
}
