/* The handshake at both ends, from its first byte, and calls on the parameters that it left. */
#include "fuzz/scene.h"

const char fuzzer_name[] = "hello";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    shunt_bytes script = {data, size};
    enum medium medium = take_byte(&script) % MEDIUM_COUNT;

    scene_play(medium, false, script);
    return 0;
}
