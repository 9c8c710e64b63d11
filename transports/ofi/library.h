/* libfabric itself, loaded so that it leaves the program's signals alone. */
#ifndef OFI_LIBRARY_H
#define OFI_LIBRARY_H

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <signal.h>

#undef container_of /* libfabric has one too */
#include "support.h"

struct fi_provider;

/* The rest of its interface is inline, and goes through the objects that these make. */
struct ofi_library {
    __typeof__(fi_getinfo) *getinfo;
    __typeof__(fi_freeinfo) *freeinfo;
    __typeof__(fi_fabric) *fabric;
    __typeof__(fi_strerror) *strerror;
    __typeof__(fi_version) *version;
    int (*param_get)(struct fi_provider *provider, const char *name, void *value);
    pid_t loader; /* the process that loaded it */
};

extern struct ofi_library libfabric;

/* Any thread. */
shunt_status ofi_library_load(shunt_host *host);

/* The version of the interface to ask the loaded library for. */
uint32_t ofi_api_version(void);

/* FI_UNIVERSE_SIZE: how many peers an endpoint should expect. */
size_t ofi_universe_size(void);

/* `result` is a negative FI_E* number. */
shunt_status ofi_error(shunt_host *host, const char *what, ssize_t result);

struct ofi_signals {
    sigset_t mask;
    struct sigaction actions[NSIG];
};

/* A provider's handlers from between these two are removed, and its threads take no signals. */
void ofi_signals_save(struct ofi_signals *saved);
void ofi_signals_restore(const struct ofi_signals *saved);

#endif
