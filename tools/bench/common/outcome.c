#include "bench/common/outcome.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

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

void endings_explain(struct endings *endings, shunt_status status, const char *why)
{
    if (!*endings->first_errors[status])
        snprintf(endings->first_errors[status], ERROR_SIZE, "%s", why);
}

uint64_t outcome_failures(const struct outcome *outcome)
{
    uint64_t failed = 0;

    for (size_t code = SHUNT_OK + 1; code < STATUS_COUNT; code++)
        failed += outcome->endings.counts[code];
    return outcome->errors + (failed > outcome->shed ? failed - outcome->shed : 0);
}

void outcome_set_calls(struct outcome *outcome, const struct tally *tally)
{
    outcome->calls = tally->calls;
    outcome->shed = tally->shed;
    outcome->calls_per_s = tally_rate(tally);
    outcome->times = tally->times;
    outcome_add_errors(outcome, tally->errors, tally->first_error);
}

static size_t list_endings(const struct endings *endings, shunt_bench_Ending *list)
{
    size_t count = 0;

    for (uint32_t code = 0; code < STATUS_COUNT; code++) {
        const char *why = endings->first_errors[code];

        if (endings->counts[code] > 0)
            list[count++] = (shunt_bench_Ending){.code = code,
                                                 .calls = endings->counts[code],
                                                 .first_error = shunt_bytes_of(why, strlen(why))};
    }
    return count;
}

shunt_bench_Outcome outcome_message(const struct outcome *outcome, struct outcome_parts *parts)
{
    shunt_bench_Receipt *path = &parts->path;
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
        .endings = {parts->endings, list_endings(&outcome->endings, parts->endings)},
        .unfinished = outcome->unfinished,
        .requests = outcome->requests,
        .replies = outcome->replies,
        .replies_per_s = outcome->replies_per_s,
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

/* The text is another process's, so it loses the control characters of ASCII and of Latin-1. */
static void add_ending(struct endings *endings, const shunt_bench_Ending *ending)
{
    const uint8_t *text = ending->first_error.data;
    char why[ERROR_SIZE] = "";

    if (ending->code >= STATUS_COUNT)
        return;
    for (size_t i = 0; i < ending->first_error.size && i < ERROR_SIZE - 1; i++) {
        bool is_control = iscntrl(text[i]) || (i > 0 && text[i - 1] == 0xc2 && text[i] < 0xa0);

        why[i] = (char)(is_control ? '?' : text[i]);
    }
    endings_explain(endings, (shunt_status)ending->code, why);
    endings->counts[ending->code] += ending->calls;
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
    for (size_t i = 0; i < more->endings.count; i++)
        add_ending(&outcome->endings, &more->endings.items[i]);
    outcome->unfinished += more->unfinished;
    outcome->requests += more->requests;
    outcome->replies += more->replies;
    outcome->replies_per_s += finite_or_zero(more->replies_per_s);
    if (more->path)
        path_set(&outcome->path, more->path->way.data, more->path->staged_by_sender,
                 more->path->staged_by_receiver);
}
