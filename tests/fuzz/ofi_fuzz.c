/*
 * What the ofi plugin takes from a peer: offers, messages, the notes on its socket, wishes and
 * tickets. See plugins/plugin_rig.h and plugins/mock_fabric.c.
 */
#include "fuzz/plugins/plugin_rig.h"

const char fuzzer_name[] = "ofi";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    plugin_rig_play((shunt_bytes){data, size});
    return 0;
}
