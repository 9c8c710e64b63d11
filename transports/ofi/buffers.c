#include "ofi/mr_cache.h"

enum {
    ALIGNMENT = 4096
};

static void unregister_idle(struct ofi_port *port)
{
    for (int purpose = OFI_FOR_READS; purpose <= OFI_FOR_GRANTS; purpose++)
        for (struct ofi_buffer *each = TAILQ_FIRST(&port->spare[purpose]); each;
             each = TAILQ_NEXT(each, link))
            ofi_unregister(&each->mr);
    ofi_mr_cache_trim(port);
}

shunt_status ofi_buffer_register(struct ofi_buffer *buffer, uint64_t access)
{
    struct ofi_port *port = buffer->port;

    if (access != FI_REMOTE_READ && !(port->info->domain_attr->mr_mode & FI_MR_LOCAL))
        return SHUNT_OK;
    if (buffer->mr && buffer->registered_size >= buffer->size)
        return SHUNT_OK;
    ofi_unregister(&buffer->mr);
    buffer->registered_size = buffer->size;
    buffer->mr = ofi_register(port, buffer->data, buffer->size, access);
    if (!buffer->mr) { /* what is kept may have used up the memlock limit */
        unregister_idle(port);
        buffer->mr = ofi_register(port, buffer->data, buffer->size, access);
    }
    return buffer->mr ? SHUNT_OK : SHUNT_UNAVAILABLE;
}

static struct ofi_buffer *make_buffer(struct ofi_port *port, enum ofi_purpose purpose)
{
    size_t size = purpose == OFI_FOR_MESSAGES ? OFI_MESSAGE_MAX : OFI_PIECE_MAX;
    struct ofi_buffer *buffer = malloc(sizeof *buffer);
    uint8_t *data = aligned_alloc(ALIGNMENT, size);

    if (buffer && data) {
        *buffer = (struct ofi_buffer){.port = port, .purpose = purpose, .data = data, .size = size};
        if (purpose != OFI_FOR_MESSAGES ||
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

struct ofi_buffer *ofi_buffer_get_for(struct ofi_port *port, struct ofi_lane *lane)
{
    struct ofi_buffer *buffer = TAILQ_FIRST(&port->spare[OFI_FOR_GRANTS]);

    while (buffer && buffer->lane != lane)
        buffer = TAILQ_NEXT(buffer, link);
    if (buffer) {
        TAILQ_REMOVE(&port->spare[OFI_FOR_GRANTS], buffer, link);
    } else if ((buffer = ofi_buffer_get(port, OFI_FOR_GRANTS))) {
        ofi_unregister(&buffer->mr);
        buffer->lane = lane;
    }
    return buffer;
}

void ofi_buffers_end_keys(struct ofi_port *port, const struct ofi_lane *lane)
{
    for (struct ofi_buffer *each = TAILQ_FIRST(&port->spare[OFI_FOR_GRANTS]); each;
         each = TAILQ_NEXT(each, link))
        if (each->lane == lane)
            ofi_unregister(&each->mr);
}

void ofi_buffer_put(struct ofi_buffer *buffer)
{
    TAILQ_INSERT_HEAD(&buffer->port->spare[buffer->purpose], buffer, link);
}

void ofi_buffers_unregister(struct ofi_port *port)
{
    for (struct ofi_buffer *each = SLIST_FIRST(&port->buffers); each;
         each = SLIST_NEXT(each, of_port))
        ofi_unregister(&each->mr);
}

void ofi_buffers_free(struct ofi_port *port)
{
    for (struct ofi_buffer *each = SLIST_FIRST(&port->buffers), *next; each; each = next) {
        next = SLIST_NEXT(each, of_port);
        free(each->data);
        free(each);
    }
}
