/* Printing needs to know the kinds of memory, which lie above the codec. */
#include "codec/codec.h"
#include "memory/kinds.h"

size_t shunt_message_print(const shunt_message_type *type, const void *message, char *out,
                           size_t capacity)
{
    static const struct print_limits limits = {.whole_value = 1024,
                                               .start_of_value = 64,
                                               .list_items = 100,
                                               .lists_stop_at = 64 << 10,
                                               .is_at_hand = memory_is_at_hand};

    return codec_print(type, message, &limits, out, capacity);
}
