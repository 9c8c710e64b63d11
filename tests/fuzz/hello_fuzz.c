/* The handshake at both ends, from its first byte, and calls on the parameters that it left. */
#include "fuzz/calls/call_rig.h"

const char fuzzer_name[] = "hello";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    shunt_bytes script = {data, size};
    enum lane_kind lane_kind = take_byte(&script) % LANE_KIND_COUNT;

    call_rig_play(lane_kind, false, script);
    return 0;
}
