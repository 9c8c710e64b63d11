/*
 * A port's address vector. Providers differ on whether an address that was inserted twice must be
 * removed twice, so each is inserted once.
 */
#include "ofi/port.h"

static struct ofi_peer *find_peer(const struct ofi_port *port, const uint8_t *name, size_t size)
{
    bool is_text = port->info->addr_format == FI_ADDR_STR;
    struct ofi_peer *peer = LIST_FIRST(&port->peers);

    while (peer && (memcmp(peer->name, name, size) != 0 || (is_text && peer->name[size])))
        peer = LIST_NEXT(peer, link);
    return peer;
}

static struct ofi_peer *insert_peer(struct ofi_port *port, const uint8_t *name, size_t size)
{
    struct ofi_peer *peer = calloc(1, sizeof *peer);

    if (!peer) {
        out_of_memory(port->host);
        return NULL;
    }
    memcpy(peer->name, name, size);

    int result = fi_av_insert(port->av, peer->name, 1, &peer->address, 0, NULL);
    if (result != 1) {
        ofi_error(port->host, "use its address", result < 0 ? result : -FI_EINVAL);
        free(peer);
        return NULL;
    }
    LIST_INSERT_HEAD(&port->peers, peer, link);
    return peer;
}

struct ofi_peer *ofi_peer_get(struct ofi_port *port, const uint8_t *name, size_t size,
                              bool keeps_ours)
{
    bool is_text = port->info->addr_format == FI_ADDR_STR;

    if (is_text ? size == 0 || size >= OFI_NAME_MAX : size != port->name_size) {
        port->host->error(SHUNT_UNAVAILABLE, "its fabric address is malformed");
        return NULL;
    }

    struct ofi_peer *peer = find_peer(port, name, size);
    if (peer)
        port->idle_peer_count -= peer->users == 0;
    else if (!(peer = insert_peer(port, name, size)))
        return NULL;
    peer->is_kept |= port->traits.never_removes || (port->traits.numbers_messages && keeps_ours);
    peer->users++;
    return peer;
}

/* Only a new endpoint, with a new address, makes both ends start afresh. */
static void keep_idle(struct ofi_port *port)
{
    if (++port->idle_peer_count < ofi_universe_size() || port->is_retired || !port->ep)
        return;
    port->host->log(SHUNT_LOG_INFO,
                    "ofi: the endpoint on %s holds the addresses of %zu former peers "
                    "(FI_UNIVERSE_SIZE), so further connections get a new one",
                    port->info->domain_attr->name, port->idle_peer_count);
    ofi_port_retire(port);
}

void ofi_peer_put(struct ofi_port *port, struct ofi_peer *peer)
{
    if (!peer || --peer->users > 0)
        return;
    if (peer->is_kept) {
        keep_idle(port);
        return;
    }
    if (port->ep)
        fi_av_remove(port->av, &peer->address, 1, 0);
    LIST_REMOVE(peer, link);
    free(peer);
}

void ofi_peers_free(struct ofi_port *port)
{
    for (struct ofi_peer *peer = LIST_FIRST(&port->peers), *next; peer; peer = next) {
        next = LIST_NEXT(peer, link);
        free(peer);
    }
}
