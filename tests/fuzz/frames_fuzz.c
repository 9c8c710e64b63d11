/* Calls, streams and bulk at both ends, as frames or as tcp's bytes. See calls/call_rig.h. */
#include "fuzz/calls/call_rig.h"

const char fuzzer_name[] = "frames";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    shunt_bytes script = {data, size};
    enum lane_kind lane_kind = take_byte(&script) % 2 ? LANE_KIND_TCP : LANE_KIND_MEMORY;

    call_rig_play(lane_kind, true, script);
    return 0;
}
