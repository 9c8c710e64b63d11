#include "server/timing/call_timing.h"

enum {
    GAP_MAX = 512,
    QUICK_LAGS = 32, /* of the scheduler's clock: some 0.5 ms, and never more than 1 ms */
};

/* What takes longer stands for no other call. */
#define QUICK (QUICK_LAGS * SCHEDULER_LAG / CPU_TICK_ERROR)

static struct method_stats *stats_of(const shunt_request *rq)
{
    return server_conn_set_stats_of(rq->conn->conns, rq->entry);
}

/* Notes what the untimed calls that arrive at this time of the scheduler's are measured from. */
static void begin_run(struct method_stats *stats, const struct scheduler *scheduler)
{
    uint64_t ticks;

    stats->timed_at = stats->run_began_at = scheduler->now;
    if (__builtin_mul_overflow(scheduler->now_lasts, QUICK_LAGS, &ticks) ||
        __builtin_add_overflow(scheduler->now_read_at, ticks, &stats->slow_tick))
        stats->slow_tick = UINT64_MAX;
}

/* The gap is drawn ahead, so a sample's weight does not depend on what came before it. */
void call_timing_start(shunt_request *rq, struct method_stats *stats)
{
    shunt_time waiting_since = rq->conn->base.backlog.arrived_at;

    rq->arrived_at = waiting_since ? waiting_since : shunt_now();
    rq->stands_for = 1;
    if (rq->entry->pooled)
        return;
    if (stats->timed_at != rq->scheduler->now) {
        begin_run(stats, rq->scheduler);
    } else if (!waiting_since && stats->skips == 0) {
        uint64_t chance = (uint64_t)rq->arrived_at * 0x9e3779b97f4a7c15 >> 32;

        stats->skips = (uint32_t)(chance % min_size(stats->served.begun / 32 + 1, GAP_MAX));
        rq->stands_for += stats->skips;
    }
}

void call_timing_start_waiting(shunt_request *rq)
{
    rq->arrived_at = shunt_now();
    rq->stands_for = 1;
}

void call_timing_start_late(shunt_request *rq)
{
    struct method_stats *stats = stats_of(rq);

    rq->arrived_at = stats->run_began_at;
    rq->stands_for = 1;
    histogram_add(&stats->queue_time, 0);
}

void call_timing_note_handler(const shunt_request *rq, shunt_time now)
{
    if (!rq->entry->pooled)
        histogram_add(&stats_of(rq)->queue_time, now - rq->arrived_at);
}

/* Untimed calls add only to a bucket. Their part of the sum follows here. */
static void add_latency(struct method_stats *stats, shunt_time latency, bool is_sample)
{
    struct histogram *histogram = &stats->served.latency;
    uint64_t untimed = histogram->counts[stats->sample_bucket] - stats->summed_count;

    counter_add(&histogram->sum, untimed * (uint64_t)stats->sample);
    histogram_add(histogram, latency);
    if (latency < QUICK && (is_sample || !stats->sample)) {
        stats->sample = latency;
        stats->sample_bucket = histogram_bucket(latency);
    }
    stats->summed_count = histogram->counts[stats->sample_bucket];
}

void call_timing_stop(shunt_request *rq, size_t reply_size)
{
    if (!rq->stands_for) {
        call_timing_start_late(rq);
        scheduler_now(rq->scheduler); /* or the next calls would be measured from the same time */
    }
    if (rq->entry) {
        counter_add(&request_stats(rq)->sent, reply_size);
        add_latency(stats_of(rq), shunt_now() - rq->arrived_at, rq->stands_for > 1);
    }
    rq->stands_for = 0;
}
