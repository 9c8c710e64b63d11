/* Sends, reads and their completions. A message's completion data is its sender's id and number. */
#include <netinet/in.h>
#include <stdio.h>

#include "hooks.h"

enum {
    OPT_MAX_MSG_SIZE = 12,
    OPT_EFA_EMULATED_READ = 1 - (0xefa << 16),
    ENTRIES_MAX = 16,
};

static struct {
    const struct fi_ops *fid;
    const struct fi_ops_cm *cm;
    const struct fi_ops_msg *msg;
    const struct fi_ops_rma *rma;
    const struct fi_ops_cq *cq;
} real;

static bool lacks_descriptor(const void *descriptor)
{
    return (profile->mr_mode & FI_MR_LOCAL) && !descriptor;
}

static ssize_t send_message(struct fid_ep *ep, const void *data, size_t size, void *descriptor,
                            fi_addr_t to, void *context)
{
    struct domain *domain = ep->fid.context;
    struct peer *peer = peer_at(domain, to);

    if (wrapper_state->cannot_connect && profile->aborts_on_connect) {
        fprintf(stderr, "wrapper: %s cannot connect\n", profile->provider);
        abort();
    }
    if (wrapper_state->cannot_connect)
        return -FI_EHOSTUNREACH;
    if (lacks_descriptor(descriptor) || (profile->max_send && size > profile->max_send))
        return -FI_EINVAL;

    ssize_t result = real.msg->senddata(ep, data, size, descriptor,
                                        (uint64_t)domain->id << 32 | peer->sent, to, context);
    peer->sent += result == 0;
    return result;
}

static bool is_watched(uint64_t key)
{
    for (int i = 0; wrapper_state->peer && i < WRAPPER_WATCHED_KEYS; i++)
        if (wrapper_state->peer->watched_keys[i] == key + 1)
            return true;
    return false;
}

struct read {
    struct fid_ep *ep;
    void *into, *descriptor, *context;
    size_t size;
    fi_addr_t from;
    uint64_t address, key;
};

static struct read held;

static ssize_t start_read(const struct read *read)
{
    bool is_in_place = is_watched(read->key);
    ssize_t result = real.rma->read(read->ep, read->into, read->size, read->descriptor, read->from,
                                    read->address, read->key, read->context);

    if (result == 0) {
        wrapper_state->bytes_read += read->size;
        wrapper_state->bytes_read_in_place += is_in_place ? read->size : 0;
    }
    return result;
}

static ssize_t read_memory(struct fid_ep *ep, void *into, size_t size, void *descriptor,
                           fi_addr_t from, uint64_t address, uint64_t key, void *context)
{
    struct read read = {ep, into, descriptor, context, size, from, address, key};

    if (lacks_descriptor(descriptor))
        return -FI_EINVAL;
    if (!wrapper_state->holds_reads)
        return start_read(&read);
    if (held.ep)
        return -FI_EAGAIN;
    held = read;
    wrapper_state->held_reads++;
    return 0;
}

/* efa holds a message back until those before it have come, and takes a repeat for an error. */
static bool is_delivered(struct domain *domain, const struct fi_cq_data_entry *entry)
{
    if (!profile->numbers_messages || !(entry->flags & FI_RECV))
        return true;

    struct peer *peer = peer_with_id(domain, (uint32_t)(entry->data >> 32));
    if ((uint32_t)entry->data < peer->expected)
        raise_internal_error(domain, FI_EALREADY);
    if ((uint32_t)entry->data != peer->expected)
        return false;
    peer->expected++;
    return true;
}

static ssize_t read_completions(struct fid_cq *cq, void *buffer, size_t most)
{
    struct fi_cq_data_entry entries[ENTRIES_MAX];
    struct fi_cq_msg_entry *out = buffer;
    ssize_t count = real.cq->read(cq, entries, most < ENTRIES_MAX ? most : ENTRIES_MAX), kept = 0;
    int error = atomic_exchange(&wrapper_state->internal_error, 0);

    wrapper_state->polls++;
    if (held.ep && !wrapper_state->holds_reads && start_read(&held) == 0)
        held.ep = NULL;
    if (error)
        raise_internal_error(cq->fid.context, error);
    for (ssize_t i = 0; i < count; i++)
        if (is_delivered(cq->fid.context, &entries[i]))
            out[kept++] =
                (struct fi_cq_msg_entry){entries[i].op_context, entries[i].flags, entries[i].len};
    return count < 0 ? count : kept ? kept : -FI_EAGAIN;
}

void hook_completions(struct fid_cq *cq)
{
    static struct fi_ops_cq ops;

    if (!real.cq) {
        ops = *(real.cq = cq->ops);
        ops.read = read_completions;
    }
    cq->ops = &ops;
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *size)
{
    (void)fid, (void)level;
    if (name == OPT_MAX_MSG_SIZE && profile->max_send) {
        *size = sizeof(size_t);
        *(size_t *)value = profile->max_send;
    } else if (name == OPT_EFA_EMULATED_READ && profile->is_efa) {
        *size = sizeof(bool);
        *(bool *)value = wrapper_state->emulates_reads;
    } else {
        return -FI_ENOPROTOOPT;
    }
    return 0;
}

static int get_name(fid_t fid, void *name, size_t *size)
{
    const struct domain *domain = fid->context;
    int result = real.cm->getname(fid, name, size);

    if (result == 0)
        memcpy((uint8_t *)name + offsetof(struct sockaddr_in, sin_zero), &domain->id,
               sizeof domain->id);
    return result;
}

static int bind_endpoint(struct fid *fid, struct fid *other, uint64_t flags)
{
    if (other->fclass != FI_CLASS_EQ)
        return real.fid->bind(fid, other, flags);
    if (profile->refuses_event_queue)
        return -FI_ENOSYS;
    ((struct domain *)fid->context)->eq = (struct fid_eq *)other;
    return 0;
}

static int close_endpoint(struct fid *fid)
{
    if ((profile->mr_mode & FI_MR_ENDPOINT) && wrapper_state->open_endpoints == 1 &&
        wrapper_state->remote_keys > 0) {
        fprintf(stderr, "wrapper: an endpoint closes with regions bound to it\n");
        abort();
    }
    wrapper_state->open_endpoints--;
    return real.fid->close(fid);
}

void hook_endpoint(struct fid_ep *ep)
{
    static struct fi_ops fid;
    static struct fi_ops_ep options;
    static struct fi_ops_cm cm;
    static struct fi_ops_msg msg;
    static struct fi_ops_rma rma;

    if (!real.fid) {
        fid = *(real.fid = ep->fid.ops);
        fid.bind = bind_endpoint;
        fid.close = close_endpoint;
        options = *ep->ops;
        options.getopt = get_option;
        cm = *(real.cm = ep->cm);
        cm.getname = get_name;
        msg = *(real.msg = ep->msg);
        msg.send = send_message;
        rma = *(real.rma = ep->rma);
        rma.read = read_memory;
    }
    ep->fid.ops = &fid;
    ep->ops = &options;
    ep->cm = &cm;
    ep->msg = &msg;
    ep->rma = &rma;
    wrapper_state->endpoints++;
    wrapper_state->open_endpoints++;
}
