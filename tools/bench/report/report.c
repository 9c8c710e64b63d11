#include "bench/report/report.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/report/record.h"
#include "bench/report/table.h"

void report_progress(const struct arguments *arguments, size_t index)
{
    const struct workload *workload = &arguments->workloads[index];
    size_t count = arguments->workload_count;

    if (arguments->shows_progress && arguments->duration == LONGEST_DURATION)
        fprintf(stderr, "[%zu/%zu] %s, depth %zu\r", index + 1, count, work_name(workload),
                workload->depth);
    else if (arguments->shows_progress)
        fprintf(stderr, "[%zu/%zu] %s, size %s, depth %zu; about %.0f s to go\r", index + 1, count,
                work_name(workload), size_text(payload_size(arguments, workload)).chars,
                workload->depth,
                0.5 + 1.1 * (double)(count - index) * (double)arguments->duration / 1e9);
}

static void explain_endings(const struct arguments *arguments, const struct endings *endings)
{
    for (shunt_status code = SHUNT_OK + 1; code < (shunt_status)STATUS_COUNT; code++)
        if (endings->counts[code] > 0 && !(arguments->is_overload && is_shed(code)))
            warnx("%" PRIu64 " ended with %s, the first: %s", endings->counts[code],
                  shunt_status_name(code), endings->first_errors[code]);
}

void report(const struct arguments *arguments, size_t index, unsigned parties,
            const struct outcome *outcome)
{
    struct row row = {arguments, &arguments->workloads[index], outcome, parties,
                      histogram_summarise(&outcome->times)};

    if (arguments->shows_progress)
        fprintf(stderr, "%72s\r", "");
    if (*outcome->lane) /* else there never was a connection */
        (arguments->format == FORMAT_TABLE ? table_print : record_print)(&row, index == 0);
    if (fflush(stdout) != 0)
        err(EXIT_FAILURE, "cannot write the report");
    explain_endings(arguments, &outcome->endings);
    if (outcome->unfinished > 0)
        warnx("%" PRIu64 " had not ended when the time was up, and were cancelled; allow more "
              "--seconds, or give them a --timeout",
              outcome->unfinished);
    if (outcome->errors > 1)
        warnx("%" PRIu64 " failures, the first: %s", outcome->errors, outcome->first_error);
    else if (outcome->errors == 1)
        warnx("%s", outcome->first_error);
}
