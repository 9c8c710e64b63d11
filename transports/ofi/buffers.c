#include "ofi/port.h"
#include "secrets.h"

enum {
    ALIGNMENT = 4096,
    KEY_ATTEMPTS = 8,
};

static void unregister(struct ofi_buffer *buffer)
{
    if (buffer->mr)
        fi_close(&buffer->mr->fid);
    buffer->mr = NULL;
}

/* Where the keys are ours to choose, they are hard to guess. */
static int register_with_new_key(struct ofi_buffer *buffer, uint64_t access)
{
    size_t key_size = buffer->port->info->domain_attr->mr_key_size;
    uint64_t key = 0;

    if (!fill_randomly(&key, sizeof key))
        return -errno;
    if (key_size > 0 && key_size < sizeof key)
        key >>= 8 * (sizeof key - key_size);
    return fi_mr_reg(buffer->port->domain, buffer->data, buffer->size, access, 0, key, 0,
                     &buffer->mr, NULL);
}

shunt_status ofi_buffer_register(struct ofi_buffer *buffer, uint64_t access)
{
    struct ofi_port *port = buffer->port;
    int mode = port->info->domain_attr->mr_mode, result = -FI_ENOKEY;

    if (access != FI_REMOTE_READ && !(mode & FI_MR_LOCAL))
        return SHUNT_OK;
    for (int i = 0; i < KEY_ATTEMPTS && result == -FI_ENOKEY; i++)
        result = register_with_new_key(buffer, access);
    if (result != 0)
        buffer->mr = NULL;
    if (buffer->mr && (mode & FI_MR_ENDPOINT)) {
        result = fi_mr_bind(buffer->mr, &port->ep->fid, 0);
        result = result ? result : fi_mr_enable(buffer->mr);
    }
    if (result == 0)
        return SHUNT_OK;
    unregister(buffer);
    return ofi_error(port->host, "register memory", result);
}

static struct ofi_buffer *make_buffer(struct ofi_port *port, enum ofi_purpose purpose)
{
    size_t size = purpose == OFI_FOR_MESSAGES ? OFI_MESSAGE_MAX : OFI_PIECE_MAX;
    struct ofi_buffer *buffer = malloc(sizeof *buffer);
    uint8_t *data = aligned_alloc(ALIGNMENT, size);

    if (buffer && data) {
        *buffer = (struct ofi_buffer){.port = port, .purpose = purpose, .data = data, .size = size};
        if (purpose == OFI_FOR_PIECES ||
            ofi_buffer_register(buffer, FI_SEND | FI_RECV) == SHUNT_OK) {
            SLIST_INSERT_HEAD(&port->buffers, buffer, of_port);
            return buffer;
        }
    } else {
        out_of_memory(port->host);
    }
    free(buffer);
    free(data);
    return NULL;
}

struct ofi_buffer *ofi_buffer_get(struct ofi_port *port, enum ofi_purpose purpose)
{
    struct ofi_buffer *buffer = TAILQ_FIRST(&port->spare[purpose]);

    if (!buffer)
        return make_buffer(port, purpose);
    TAILQ_REMOVE(&port->spare[purpose], buffer, link);
    return buffer;
}

void ofi_buffer_put(struct ofi_buffer *buffer)
{
    if (buffer->purpose == OFI_FOR_PIECES)
        unregister(buffer);
    TAILQ_INSERT_HEAD(&buffer->port->spare[buffer->purpose], buffer, link);
}

void ofi_buffers_unregister(struct ofi_port *port)
{
    for (struct ofi_buffer *each = SLIST_FIRST(&port->buffers); each;
         each = SLIST_NEXT(each, of_port))
        unregister(each);
}

void ofi_buffers_free(struct ofi_port *port)
{
    for (struct ofi_buffer *each = SLIST_FIRST(&port->buffers), *next; each; each = next) {
        next = SLIST_NEXT(each, of_port);
        free(each->data);
        free(each);
    }
}
