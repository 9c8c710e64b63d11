/* Lets generated services link where only the codec is at hand. Nothing calls it. */
#include <shunt/stub.h>

shunt_status shunt_stub_register(shunt_server *server, const shunt_method *const *methods,
                                 const shunt_fn *handlers, size_t count, void *state)
{
    (void)server;
    (void)methods;
    (void)handlers;
    (void)count;
    (void)state;
    return SHUNT_UNIMPLEMENTED;
}
