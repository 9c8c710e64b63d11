/* Three streams at once, on one thread and one connection: callback_client [ADDRESS [COUNT]] */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/common.h"
#include "stream.shunt.h"

struct job {
    const char *name;
    shunt_status (*send)(shunt_call *call, const demo_Number *number);
    shunt_call *call;
    uint64_t sent, last, total;
};

/* Sends until the server is behind. Shunt runs it again when there is room. */
static void send_more(shunt_call *call, void *arg)
{
    struct job *job = arg;

    for (; job->sent < job->last; job->sent++) {
        shunt_status status = job->send(call, &(demo_Number){.value = job->sent + 1});

        if (status == SHUNT_WOULD_BLOCK)
            return;
        if (status != SHUNT_OK) {
            shunt_call_cancel(call); /* harmless if it has ended; on_done reports either way */
            return;
        }
    }
    shunt_call_close_send(call);
}

static void on_number(shunt_call *call, const demo_Number *number, void *arg)
{
    struct job *job = arg;

    (void)call;
    job->total += number->value;
}

static void on_done(shunt_call *call, shunt_status status, void *arg)
{
    const struct job *job = arg;

    if (status == SHUNT_OK)
        printf("%s: total %" PRIu64 "\n", job->name, job->total);
    else
        warnx("%s: %s: %s", job->name, shunt_status_name(status), shunt_call_error(call));
}

static void on_sum(shunt_call *call, shunt_status status, const demo_Number *total, void *job)
{
    if (status == SHUNT_OK)
        on_number(call, total, job);
    on_done(call, status, job);
}

static void prepare(struct job *job, shunt_channel *channel)
{
    job->call = shunt_call_new(channel);
    if (!job->call)
        errx(1, "out of memory");
    shunt_call_set_timeout(job->call, 60 * SHUNT_SECOND);
    if (job->send)
        shunt_call_on_writable(job->call, send_more, job);
}

/* Waiting for one call progresses the others too, since they share the channel's worker. */
static int finish(struct job *job)
{
    shunt_status status = shunt_call_wait(job->call);

    shunt_call_free(job->call);
    return status != SHUNT_OK;
}

int main(int argc, char **argv)
{
    uint64_t last = argc > 2 ? parse_number(argv[2], 0, UINT32_MAX) : 1000;
    struct job count = {.name = "count"};
    struct job sum = {.name = "sum", .send = demo_Numbers_Sum_send, .last = last};
    struct job twice = {.name = "double", .send = demo_Numbers_Double_send, .last = last};
    demo_Number limit = {.value = last};
    shunt_channel *channel;

    check(shunt_connect(argc > 1 ? argv[1] : DEFAULT_ADDRESS, NULL, &channel));
    prepare(&count, channel);
    prepare(&sum, channel);
    prepare(&twice, channel);

    check(demo_Numbers_Count_start(count.call, &limit, on_number, on_done, &count));
    check(demo_Numbers_Sum_start(sum.call, on_sum, &sum));
    check(demo_Numbers_Double_start(twice.call, on_number, on_done, &twice));
    send_more(sum.call, &sum);
    send_more(twice.call, &twice);

    int failures = finish(&count) + finish(&sum) + finish(&twice);
    shunt_channel_close(channel);
    return failures > 0;
}
