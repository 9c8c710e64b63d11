/* Metadata as it is typed and shown. No error repeats a value, since it may be a secret. */
#ifndef SHUNT_TOOL_METADATA_H
#define SHUNT_TOOL_METADATA_H

#include "common/cli/output.h"

struct header {
    char *key; /* in lower case; its block holds the value too */
    shunt_str value;
};

/* Reads `KEY: VALUE` or `KEY=VALUE`, the `number`th such option. A mistake ends the program. */
struct header header_parse(const char *argument, size_t number);

/* Prints them on standard error. `kind` is "header" or "trailer". */
void metadata_show(const shunt_metadata *metadata, const char *kind, bool as_json);

#endif
