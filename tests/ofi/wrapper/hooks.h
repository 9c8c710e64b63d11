/* Between the wrapper's parts. Each replaces tables of the real objects with altered copies. */
#ifndef TESTS_OFI_HOOKS_H
#define TESTS_OFI_HOOKS_H

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#include "wrapper.h"

struct profile {
    const char *fabric, *provider;
    int mr_mode;
    size_t max_send; /* 0 for no limit of its own */
    bool is_efa, numbers_messages, refuses_event_queue, ignores_removal, aborts_on_connect;
    bool has_wait_fd;
};

extern const struct profile *profile;
extern uint32_t api_version;
extern struct fi_info *real_info;

/* What efa's protocol knows of another endpoint. */
struct peer {
    struct peer *next;
    uint32_t id, sent, expected;
    fi_addr_t address;
};

/* The context of a domain and of all that is opened on it. The plugin has one endpoint on each. */
struct domain {
    uint32_t id;
    struct peer *peers;
    struct fid_eq *eq;
};

void hook_fabric(struct fid_fabric *fabric);
void hook_registration(struct fid_domain *domain);
void hook_endpoint(struct fid_ep *ep);
void hook_addresses(struct fid_av *av);
void hook_completions(struct fid_cq *cq);

/* As efa does: to the event queue, or else it aborts. */
void raise_internal_error(struct domain *domain, int error);

struct peer *peer_with_id(struct domain *domain, uint32_t id);
struct peer *peer_at(struct domain *domain, fi_addr_t address);

#endif
