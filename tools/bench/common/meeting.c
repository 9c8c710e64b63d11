#include "bench/common/meeting.h"

#include <stdlib.h>

const shunt_credentials *meeting_credentials(void)
{
    static const shunt_credentials none = {.size = sizeof none, .without_tls = true};

    return getenv("SHUNT_PSK_FILE") ? NULL : &none;
}

shunt_status meeting_connect(const char *address, bool is_apart, shunt_channel **channel)
{
    return shunt_connect(
        address,
        SHUNT_CHANNEL_OPTIONS(.wait = SHUNT_WAIT_SLEEP, .lanes = is_apart ? MEETING_LANES : NULL,
                              .credentials = is_apart ? meeting_credentials() : NULL),
        channel);
}
