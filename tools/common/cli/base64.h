/* Base64, for bytes in JSON and in metadata. */
#ifndef SHUNT_TOOL_BASE64_H
#define SHUNT_TOOL_BASE64_H

#include "common/cli/output.h"

/* Reads either alphabet, padded or not, into `out`, which has room for `text.size` bytes. */
bool base64_decode(shunt_str text, uint8_t *out, shunt_bytes *bytes);

/* A JSON string, in the standard alphabet and padded. */
json_object *base64_json(shunt_bytes bytes);

#endif
