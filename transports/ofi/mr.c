/* Registering memory with a port's domain. */
#include "ofi/port.h"
#include "secrets.h"

enum {
    KEY_ATTEMPTS = 8
};

/* Where the keys are ours to choose, they are hard to guess. */
static int register_with_new_key(struct ofi_port *port, const void *data, size_t size,
                                 uint64_t access, struct fid_mr **mr)
{
    size_t key_size = port->info->domain_attr->mr_key_size;
    uint64_t key = 0;

    if (!fill_randomly(&key, sizeof key))
        return -errno;
    if (key_size > 0 && key_size < sizeof key)
        key >>= 8 * (sizeof key - key_size);
    return fi_mr_reg(port->domain, data, size, access, 0, key, 0, mr, NULL);
}

struct fid_mr *ofi_register(struct ofi_port *port, const void *data, size_t size, uint64_t access)
{
    struct fid_mr *mr = NULL;
    int result = -FI_ENOKEY;

    for (int i = 0; i < KEY_ATTEMPTS && result == -FI_ENOKEY; i++)
        result = register_with_new_key(port, data, size, access, &mr);
    if (result != 0)
        mr = NULL;
    if (mr && (port->info->domain_attr->mr_mode & FI_MR_ENDPOINT)) {
        result = fi_mr_bind(mr, &port->ep->fid, 0);
        result = result ? result : fi_mr_enable(mr);
    }
    if (result == 0)
        return mr;
    ofi_unregister(&mr);
    ofi_error(port->host, "register memory", result);
    return NULL;
}

void ofi_unregister(struct fid_mr **mr)
{
    if (*mr)
        fi_close(&(*mr)->fid);
    *mr = NULL;
}
