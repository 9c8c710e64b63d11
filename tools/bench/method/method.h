/* The method that --method names, with its requests encoded ahead. Nothing here is ever freed. */
#ifndef BENCH_METHOD_H
#define BENCH_METHOD_H

#include <shunt/shunt.h>
#include <shunt/stub.h>

struct texts {
    const char **items;
    size_t count;
};

struct method_options {
    const char *name; /* NULL without --method */
    const char *data, *data_file;
    struct texts headers, files, protos, folders;
    bool ignores_unknown;
};

struct pair {
    const char *key;
    shunt_str value;
};

struct loaded_method {
    shunt_method method; /* without its run_ functions */
    const void **requests;
    size_t request_count; /* at least one */
    uint64_t mean_size;   /* of a request, encoded and with its files */
    struct pair *metadata;
    size_t metadata_count;
};

/* Why this build cannot load a method, or NULL if it can. */
extern const char *const method_left_out;

/*
 * Asks the server for the schema, unless the options name .proto files, and reads the requests.
 * `lanes` may be NULL. A failure ends the program.
 */
const struct loaded_method *method_load(const struct method_options *options, const char *address,
                                        const char *lanes);

/* Has the call send the metadata from now on. A failure ends the program. */
void method_add_metadata(const struct loaded_method *loaded, shunt_call *call);

#endif
