/* Fabrics, domains and event queues. */
#include <stdio.h>
#include <sys/random.h>

#include "hooks.h"

static const struct fi_ops_fabric *real_fabric;
static const struct fi_ops_domain *real_domain;
static const struct fi_ops *real_domain_fid;

/* ---- Event queues ---- */

struct event_queue {
    struct fid_eq eq;
    int error;
};

static ssize_t read_event(struct fid_eq *eq, uint32_t *event, void *entry, size_t size,
                          uint64_t flags)
{
    (void)entry, (void)size, (void)flags;
    *event = 0;
    return ((struct event_queue *)eq)->error ? -FI_EAVAIL : -FI_EAGAIN;
}

static ssize_t read_error(struct fid_eq *eq, struct fi_eq_err_entry *entry, uint64_t flags)
{
    struct event_queue *queue = (struct event_queue *)eq;

    (void)flags;
    *entry = (struct fi_eq_err_entry){.err = queue->error};
    queue->error = 0;
    return sizeof *entry;
}

static int close_event_queue(struct fid *fid)
{
    free(fid);
    return 0;
}

static int open_event_queue(struct fid_fabric *fabric, struct fi_eq_attr *attributes,
                            struct fid_eq **eq, void *context)
{
    static struct fi_ops fid_ops = {sizeof fid_ops, .close = close_event_queue};
    static struct fi_ops_eq ops = {sizeof ops, .read = read_event, .readerr = read_error};
    struct event_queue *queue = malloc(sizeof *queue);

    (void)fabric, (void)attributes;
    *queue = (struct event_queue){.eq = {{FI_CLASS_EQ, context, &fid_ops}, &ops}};
    *eq = &queue->eq;
    return 0;
}

void raise_internal_error(struct domain *domain, int error)
{
    if (!domain->eq) {
        fprintf(stderr, "wrapper: efa has an internal error, %d, and no event queue\n", error);
        abort();
    }
    ((struct event_queue *)domain->eq)->error = error;
}

/* ---- Domains ---- */

static int open_addresses(struct fid_domain *domain, struct fi_av_attr *attributes,
                          struct fid_av **av, void *context)
{
    int result = real_domain->av_open(domain, attributes, av, context);

    if (result != 0)
        return result;
    (*av)->fid.context = domain->fid.context;
    hook_addresses(*av);
    return 0;
}

static int open_completions(struct fid_domain *domain, struct fi_cq_attr *attributes,
                            struct fid_cq **cq, void *context)
{
    struct fi_cq_attr own = *attributes;

    (void)context;
    if (own.format != FI_CQ_FORMAT_MSG || (own.wait_obj != FI_WAIT_NONE && !profile->has_wait_fd))
        return -FI_ENOSYS;
    own.format = FI_CQ_FORMAT_DATA;

    int result = real_domain->cq_open(domain, &own, cq, domain->fid.context);
    if (result == 0)
        hook_completions(*cq);
    return result;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context)
{
    bool is_old_api = api_version < FI_VERSION(1, 18);

    (void)info, (void)context;
    if (profile->numbers_messages && is_old_api && wrapper_state->lacks_device_reads) {
        fprintf(stderr, "wrapper: efa expects this device to have reads\n");
        abort();
    }
    wrapper_state->emulates_reads =
        profile->numbers_messages && (is_old_api || wrapper_state->lacks_device_reads);

    int result = real_domain->endpoint(domain, real_info, ep, domain->fid.context);
    if (result == 0)
        hook_endpoint(*ep);
    return result;
}

static int close_domain(struct fid *fid)
{
    struct domain *domain = fid->context;
    int result = real_domain_fid->close(fid);

    for (struct peer *peer = domain->peers, *next; peer; peer = next) {
        next = peer->next;
        free(peer);
    }
    free(domain);
    return result;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **made,
                       void *context)
{
    static struct fi_ops_domain ops;
    static struct fi_ops fid_ops;
    int result = real_fabric->domain(fabric, real_info, made, context);

    (void)info;
    if (result != 0)
        return result;
    if (!real_domain) {
        ops = *(real_domain = (*made)->ops);
        ops.av_open = open_addresses;
        ops.cq_open = open_completions;
        ops.endpoint = open_endpoint;
        fid_ops = *(real_domain_fid = (*made)->fid.ops);
        fid_ops.close = close_domain;
    }

    struct domain *domain = calloc(1, sizeof *domain);
    if (getrandom(&domain->id, sizeof domain->id, 0) < 0)
        abort();
    (*made)->ops = &ops;
    (*made)->fid.ops = &fid_ops;
    (*made)->fid.context = domain;
    hook_registration(*made);
    return 0;
}

void hook_fabric(struct fid_fabric *fabric)
{
    static struct fi_ops_fabric ops;

    if (!real_fabric) {
        ops = *(real_fabric = fabric->ops);
        ops.domain = open_domain;
        ops.eq_open = open_event_queue;
    }
    fabric->ops = &ops;
}
