/* Calls, streams and bulk at both ends, as frames or as tcp's bytes. See scene.h. */
#include "fuzz/scene.h"

const char fuzzer_name[] = "frames";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    shunt_bytes script = {data, size};
    enum medium medium = take_byte(&script) % 2 ? MEDIUM_TCP : MEDIUM_MEMORY;

    scene_play(medium, true, script);
    return 0;
}
