/* The text of input files, and messages that point into it. */
#ifndef COMPILER_SOURCE_H
#define COMPILER_SOURCE_H

#include "util/util.h"

/* With these, time and memory are linear in the input. docs/idl.md states them. */
enum {
    LIMIT_FILE_SIZE = 16 << 20,
    LIMIT_DECLARATIONS = 50000,
    LIMIT_NESTING = 64,
    LIMIT_NAME_LENGTH = 1024,
    LIMIT_IMPORT_DEPTH = 200,
    LIMIT_ERRORS = 50,
};

struct source {
    const char *path; /* as messages show it */
    const char *text; /* without a byte order mark, and followed by a NUL */
    size_t size;
};

/* Bytes `begin` to `end` of a source. Without a source, it stands for the command line. */
struct span {
    const struct source *source;
    uint32_t begin;
    uint32_t end;
};

#define NOWHERE ((struct span){0})

struct report {
    unsigned errors;
    unsigned warnings;
    bool muted; /* the last message was dropped, so its notes are too */
};

/* Returns NULL after reporting why, at `wanted_at`. */
struct source *source_read(struct report *report, const char *path, struct span wanted_at);

/* Each prints `file:line:col: error: ...`, the line and a caret. */
void report_error(struct report *report, struct span at, const char *pattern, ...) PRINTF(3, 4);
void report_warning(struct report *report, struct span at, const char *pattern, ...) PRINTF(3, 4);
void report_note(struct report *report, struct span at, const char *pattern, ...) PRINTF(3, 4);

/* Whether further errors would be dropped, so that working out a hint would be wasted. */
static inline bool report_is_full(const struct report *report)
{
    return report->errors >= LIMIT_ERRORS;
}

#endif
