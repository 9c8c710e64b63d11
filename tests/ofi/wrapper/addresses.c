/* A name is the tcp provider's, with the endpoint's random id in its padding. */
#include <netinet/in.h>

#include "hooks.h"

static const struct fi_ops_av *real_ops;

struct peer *peer_with_id(struct domain *domain, uint32_t id)
{
    struct peer *peer = domain->peers;

    while (peer && peer->id != id)
        peer = peer->next;
    if (peer)
        return peer;
    peer = malloc(sizeof *peer);
    *peer = (struct peer){.next = domain->peers, .id = id, .address = FI_ADDR_NOTAVAIL};
    return domain->peers = peer;
}

struct peer *peer_at(struct domain *domain, fi_addr_t address)
{
    for (struct peer *peer = domain->peers; peer; peer = peer->next)
        if (peer->address == address)
            return peer;
    abort();
}

static int insert_address(struct fid_av *av, const void *name, size_t count, fi_addr_t *address,
                          uint64_t flags, void *context)
{
    struct sockaddr_in real;
    uint32_t id;

    memcpy(&real, name, sizeof real);
    memcpy(&id, real.sin_zero, sizeof id);
    memset(real.sin_zero, 0, sizeof real.sin_zero);

    int result = real_ops->insert(av, &real, count, address, flags, context);
    if (result == 1) {
        peer_with_id(av->fid.context, id)->address = *address;
        wrapper_state->insertions++;
    }
    return result;
}

/* These providers have no connection to end, so the tcp provider's stays. */
static int remove_address(struct fid_av *av, fi_addr_t *address, size_t count, uint64_t flags)
{
    struct peer *peer = peer_at(av->fid.context, *address);

    (void)count, (void)flags;
    if (!profile->ignores_removal)
        peer->sent = peer->expected = 0;
    return 0;
}

void hook_addresses(struct fid_av *av)
{
    static struct fi_ops_av ops;

    if (!real_ops) {
        ops = *(real_ops = av->ops);
        ops.insert = insert_address;
        ops.remove = remove_address;
    }
    av->ops = &ops;
}
