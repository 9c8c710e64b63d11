/* Writes a run's files: all of them, or none. */
#ifndef COMPILER_OUTPUT_H
#define COMPILER_OUTPUT_H

#include "util/source.h"

struct output {
    const char *path;
    struct text text;
    bool keep_existing;
    const char *temporary; /* output.c's own */
};

typedef LIST(struct output) output_list;

/* Adds a file to the list, and returns it for its text to be filled. */
struct output *output_add(output_list *outputs, const char *path);

/* Makes the folders that are missing. Returns false after reporting why and undoing its work. */
bool output_write(struct report *report, output_list outputs);

#endif
