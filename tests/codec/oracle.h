/* Google's C++ protobuf, as the judge of what an encoding means. Results live in `arena`. */
#ifndef TESTS_CODEC_ORACLE_H
#define TESTS_CODEC_ORACLE_H

#include <shunt/arena.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each parses a message of the type called `name`, and gives NULL `data` if it cannot. */

/* The message encoded again, with its maps sorted. Equal messages give equal bytes. */
shunt_bytes oracle_normalize(const char *name, shunt_bytes encoding, shunt_arena *arena);

/* The same from the text format. */
shunt_bytes oracle_from_text(const char *name, const char *text, shunt_arena *arena);

/* The message in the text format. */
shunt_str oracle_to_text(const char *name, shunt_bytes encoding, shunt_arena *arena);

#ifdef __cplusplus
}
#endif
#endif
