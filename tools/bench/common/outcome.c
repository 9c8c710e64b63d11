#include "bench/common/outcome.h"

#include <ctype.h>
#include <math.h>

static void copy_name(char name[NAME_SIZE], const char *text)
{
    size_t length = 0;

    for (; length < NAME_SIZE - 1 && (isalnum((unsigned char)text[length]) || text[length] == '_');
         length++)
        name[length] = text[length];
    name[length] = '\0';
}

void path_set(struct path *path, const char *way, bool by_sender, bool by_receiver)
{
    copy_name(path->way, way);
    path->staged_by_sender = by_sender;
    path->staged_by_receiver = by_receiver;
}

void outcome_add_errors(struct outcome *outcome, uint64_t count, const char *first)
{
    size_t length = 0;

    if (count > 0 && outcome->errors == 0) {
        for (; length < ERROR_SIZE - 1 && first[length]; length++)
            outcome->first_error[length] =
                isprint((unsigned char)first[length]) ? first[length] : '?';
        outcome->first_error[length] = '\0';
    }
    outcome->errors += count;
}

void outcome_set_calls(struct outcome *outcome, const struct tally *tally)
{
    outcome->calls = tally->calls;
    outcome->shed = tally->shed;
    outcome->calls_per_s = tally_rate(tally);
    outcome->times = tally->times;
    outcome_add_errors(outcome, tally->errors, tally->first_error);
}

shunt_bench_Outcome outcome_message(const struct outcome *outcome, shunt_bench_Receipt *path)
{
    size_t used = HISTOGRAM_BUCKETS;

    while (used > 0 && outcome->times.buckets[used - 1] == 0)
        used--;
    *path = (shunt_bench_Receipt){.way = shunt_str_of(outcome->path.way),
                                  .staged_by_sender = outcome->path.staged_by_sender,
                                  .staged_by_receiver = outcome->path.staged_by_receiver};
    return (shunt_bench_Outcome){
        .lane = shunt_str_of(outcome->lane),
        .calls = outcome->calls,
        .errors = outcome->errors,
        .first_error = shunt_str_of(outcome->first_error),
        .unsent = outcome->unsent,
        .shed = outcome->shed,
        .cpu_ns = outcome->cpu_ns,
        .calls_per_s = outcome->calls_per_s,
        .total_ns = outcome->times.total,
        .histogram = {outcome->times.buckets, used},
        .transfers = outcome->transfers,
        .transfers_per_s = outcome->transfers_per_s,
        .working_set = outcome->working_set,
        .path = outcome->path.way[0] ? path : NULL,
    };
}

static void add_lane(struct outcome *outcome, const char *lane)
{
    if (*lane)
        copy_name(outcome->lane,
                  !*outcome->lane || strcmp(outcome->lane, lane) == 0 ? lane : "mixed");
}

static double finite_or_zero(double value)
{
    return isfinite(value) ? value : 0;
}

void outcome_add(struct outcome *outcome, const shunt_bench_Outcome *more)
{
    add_lane(outcome, more->lane.data);
    outcome_add_errors(outcome, more->errors, more->first_error.data);
    outcome->calls += more->calls;
    outcome->unsent += more->unsent;
    outcome->shed += more->shed;
    outcome->cpu_ns += more->cpu_ns;
    outcome->calls_per_s += finite_or_zero(more->calls_per_s);
    outcome->times.total += finite_or_zero(more->total_ns);
    for (size_t i = 0; i < more->histogram.count && i < HISTOGRAM_BUCKETS; i++)
        outcome->times.buckets[i] += more->histogram.items[i];
    outcome->transfers += more->transfers;
    outcome->transfers_per_s += finite_or_zero(more->transfers_per_s);
    outcome->working_set += more->working_set;
    if (more->path)
        path_set(&outcome->path, more->path->way.data, more->path->staged_by_sender,
                 more->path->staged_by_receiver);
}
