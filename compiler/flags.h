/* The command line. */
#ifndef COMPILER_FLAGS_H
#define COMPILER_FLAGS_H

#include "util/util.h"

struct flags {
    string_list inputs;
    string_list include_path;
    string_list bulk_fields;
    const char *out;
    const char *depfile;
    const char *descriptor_set;
    bool skeleton;
    bool with_imports;
};

/* Exits after --help or --version, and with status 2 after a mistake. */
struct flags flags_parse(int argc, char **argv);

#endif
