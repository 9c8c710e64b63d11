/*
 * What the rdma plugin takes from a peer: offers, rdma_cm's private data, notes of QPs, credits and
 * frames, wishes and tickets. See plugins/plugin_rig.h and plugins/mock_rdma.h.
 */
#include "fuzz/plugins/plugin_rig.h"

const char fuzzer_name[] = "rdma";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    plugin_rig_play((shunt_bytes){data, size});
    return 0;
}
