/* The fixture of tests that run on the wrapper. */
#ifndef TESTS_OFI_WRAPPED_H
#define TESTS_OFI_WRAPPED_H

#include <dlfcn.h>
#include <sys/mman.h>

#include "ofi/wrapper/wrapper.h"
#include "support/services/bulk_service.h"

static struct wrapper_state *at_client, *at_server, **in_force;

/*
 * Both ends' libfabric has these providers, and Shunt is told of none. The plugin finds the wrapper
 * by its soname. Linked to the program, it would get the real library's calls to itself too.
 */
static inline void wrap(const char *providers)
{
    void *wrapper = dlopen(WRAPPED_LIBFABRIC, RTLD_NOW | RTLD_LOCAL);

    CHECK(wrapper && (in_force = dlsym(wrapper, "wrapper_state")));
    at_client = mmap(NULL, 2 * sizeof *at_client, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(at_client != MAP_FAILED);
    at_server = at_client + 1;
    at_client->peer = at_server;
    at_server->peer = at_client;
    *in_force = at_client;
    setenv("OFI_WRAPPER_PROVIDERS", providers, 1);
    unsetenv("SHUNT_OFI_PROVIDER");
}

static inline void start_wrapped_server(void)
{
    *in_force = at_server;
    server = bulk_service_start(SHUNT_DELIVER_BYTES, NULL);
    *in_force = at_client;
}

static inline void begin_wrapped(void)
{
    start_wrapped_server();
    client = client_open(server.address, NULL);
}

#endif
