/* A connection on shm whose memory is rewritten between and during reads. See ring.c. */
#include "fuzz/calls/call_rig.h"

const char fuzzer_name[] = "shm";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    shunt_bytes script = {data, size};

    call_rig_play(LANE_KIND_SHM, true, script);
    return 0;
}
