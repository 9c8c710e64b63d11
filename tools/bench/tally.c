#include "tally.h"

#include <inttypes.h>
#include <stdio.h>

void tally_restart(struct tally *tally)
{
    samples_release(&tally->samples);
    samples_init(&tally->samples,
                 tally->calls ? tally->elapsed / (shunt_time)tally->calls : SHUNT_SECOND);
    tally->calls = 0;
}

void tally_add_error(struct tally *tally, shunt_status status, const char *why)
{
    if (tally->errors++ == 0)
        snprintf(tally->first_error, sizeof tally->first_error, "%s: %s", shunt_status_name(status),
                 why);
}

double tally_rate(const struct tally *tally)
{
    return (double)(tally->calls - tally->errors) * (double)SHUNT_SECOND /
           (double)(tally->elapsed + 1);
}

shunt_status tally_check(const struct tally *tally)
{
    if (tally->errors == 0)
        return SHUNT_OK;
    return shunt_error(SHUNT_UNKNOWN, "%" PRIu64 " of the calls failed, the first with %s",
                       tally->errors, tally->first_error);
}
