/* Statistics in Prometheus's text format. The `shunt` tool links this too. */
#ifndef PROMETHEUS_PROMETHEUS_H
#define PROMETHEUS_PROMETHEUS_H

#include "admin.shunt.h"

/* The calls of channels. No two have both the same target and the same name. */
struct prometheus_calls {
    const shunt_admin_MethodStats *methods;
    const char *const *targets; /* one for each */
    size_t count;
    const uint64_t *bounds;
    size_t bound_count;
};

/* Text from malloc(), or NULL when out of memory. Either may be NULL, and neither is trusted. */
char *prometheus_text(const shunt_admin_StatsReply *server,
                      const struct prometheus_calls *channels);

#endif
