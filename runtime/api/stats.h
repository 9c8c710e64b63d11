/* Snapshots, for what knows a channel's inside. */
#ifndef API_STATS_H
#define API_STATS_H

#include <shunt/stats.h>

#include "client/channel_stats.h"

/* shunt_stats_add_channel() */
shunt_status stats_add_calls(shunt_stats *stats, const char *target,
                             const struct channel_stats *counted);

#endif
