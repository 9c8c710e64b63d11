#include "wire/frame.h"

#include "base/compiler.h"

const char *refusal_text(uint32_t refusal)
{
    static const char *const texts[] = {
        [REFUSAL_NO_METHOD] = "it has no handler for this method",
        [REFUSAL_WRONG_SHAPE] = "its method of this name streams differently",
        [REFUSAL_DRAINING] = "it is shutting down; send the call elsewhere",
        [REFUSAL_EXPIRED] = "the deadline passed before a handler was free",
        [REFUSAL_TOO_MANY_CALLS] = "it has as many calls in flight as SHUNT_MAX_CALLS allows",
        [REFUSAL_TOO_MANY_BYTES] = "it holds all the bytes that SHUNT_MAX_BUFFERED allows",
        [REFUSAL_TOO_LARGE] = "the request is larger than SHUNT_MAX_MESSAGE allows",
        [REFUSAL_NO_MEMORY] = "it is out of memory",
        [REFUSAL_TOO_LATE] = "it is too loaded to answer in time; send less, or allow more time",
        [REFUSAL_TOO_MANY_NAMES] =
            "its fallback has had 1024 names from this connection; open another",
    };
    return refusal < COUNT_OF(texts) ? texts[refusal] : "it gave a reason from a newer version";
}
