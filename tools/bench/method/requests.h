/* From JSON and files to requests that a call only has to copy. */
#ifndef BENCH_REQUESTS_H
#define BENCH_REQUESTS_H

#include "bench/method/method.h"
#include "common/messages/schema.h"

/* Sets the requests, their size and the type that sends them. A mistake ends the program. */
void requests_load(struct loaded_method *loaded, const struct schema *schema,
                   const struct method_options *options);

#endif
