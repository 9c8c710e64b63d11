/* Runs the code of the `shunt` tool, which ends the program when it refuses its input. */
#ifndef TESTS_FUZZ_TOOL_H
#define TESTS_FUZZ_TOOL_H

#include "common/messages/schema.h"

/* NULL if `step` returned. Otherwise the words of its refusal, until the next one. */
const char *try_step(void (*step)(void *), void *arg);

/* The JSON of an encoded message, in the arena. NULL if it does not decode. It may refuse. */
const char *print_encoding(const struct schema *schema, const struct type *type,
                           shunt_bytes encoding, bool emits_defaults, shunt_arena *arena);

#endif
