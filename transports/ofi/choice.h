/* Which provider and domain a connection gets. */
#ifndef OFI_CHOICE_H
#define OFI_CHOICE_H

#include "ofi/library.h"

enum {
    OFI_TEXT_MAX = 64
};

/* The settings as they were when the worker first needed the plugin, and what libfabric has. */
struct ofi_infos {
    char providers[256], domains[256];
    struct fi_info *entries;
};

/* What the server has chosen, which the client must match. */
struct ofi_choice {
    char provider[OFI_TEXT_MAX], fabric[OFI_TEXT_MAX];
    uint32_t address_format;
};

shunt_status ofi_infos_open(struct ofi_infos *infos, shunt_host *host);
void ofi_infos_close(struct ofi_infos *infos);

/*
 * The best entry for a connection whose first lane has the address `local`, or NULL with the last
 * error. `servers` is NULL at the server.
 */
struct fi_info *ofi_choose(const struct ofi_infos *infos, shunt_host *host,
                           const struct sockaddr_storage *local, const struct ofi_choice *servers);

#endif
