/*
 * Loaded credentials, shared by the channels and servers that were given the same ones. One thread
 * loads them again when their files change, so that no worker waits for a disk or a parser.
 */
#ifndef KEYRING_KEYRING_H
#define KEYRING_KEYRING_H

#include <shunt/transport.h>

/*
 * Gives a table and keys for secure_lane_wrap(), whose sessions start from the newest credentials.
 * The table's `unload` releases the keys, and its `load`s are NULL. `host` must last for ever, and
 * suit any thread. Any thread.
 */
shunt_status keyring_get(const shunt_tls_ops *plugin, shunt_host *host,
                         const shunt_credentials *given, bool is_server, const shunt_tls_ops **ops,
                         void **keys);

#endif
