/* Takes the place of the rest of this folder where there is no json-c. */
#include <stdlib.h>

#include "bench/method/method.h"

const char *const method_left_out =
    "this shunt-bench was built without json-c, which --method needs; install json-c 0.15 or "
    "later (package libjson-c-dev), and run make again";

const struct loaded_method *method_load(const struct method_options *options, const char *address,
                                        const char *lanes)
{
    (void)options, (void)address, (void)lanes;
    abort();
}

void method_add_metadata(const struct loaded_method *loaded, shunt_call *call)
{
    (void)loaded, (void)call;
    abort();
}
