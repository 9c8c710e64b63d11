/*
 * The rdma transport: reliable connections, set up by rdma_cm or directly.
 *
 * A worker opens each device for itself instead of using librdmacm's handle, which the whole
 * process shares. So its asynchronous events are its own, and it moves its QPs through their states
 * itself.
 */
#ifndef TRANSPORTS_RDMA_CONTEXT_H
#define TRANSPORTS_RDMA_CONTEXT_H

#include <rdma/rdma_cma.h>
#include <sys/queue.h>

#include "rdma/device/lost_paths.h"
#include "support.h"

enum {
    WHY_MAX = 400
};

struct rc_context {
    shunt_host *host;
    struct rdma_event_channel *channel; /* of its endpoints and offers; NULL without rdma_cm */
    char why_no_cm[200];
    shunt_watch cm_watch;
    LIST_HEAD(, rc_device) devices;
    LIST_HEAD(, rc_endpoint) offered;                        /* those that wait for their client */
    struct rdma_cm_id *offer_listener, *ipv4_offer_listener; /* where those clients come */
    struct routes *routes;                                   /* once a route has been checked */
    LIST_HEAD(, rc_probe_page) probe_pages;
    struct rc_lost_paths lost_paths;
    LIST_HEAD(, rc_known_server) known_servers;  /* see aliases.h */
    int traffic_class, service_level, gid_index; /* their settings; -1 for auto */
    char chosen_devices[256];                    /* SHUNT_DEVICES */
    char sysfs[256];                             /* SHUNT_SYSFS */
    LIST_HEAD(, rc_bulk_qp) qps;                 /* of all its bulk lanes, the newest first */
    size_t bulk_lane_count;
    void (*on_device_lost)(struct rc_device *device, const char *why); /* ends its bulk QPs */
};

/* A non-blocking event channel that `watch` is started on, or NULL with the last error. */
struct rdma_event_channel *rc_channel_open(shunt_host *host, shunt_watch *watch);
void rc_channel_close(shunt_host *host, struct rdma_event_channel *channel, shunt_watch *watch);

/* Fails, saying why, if the context has no `channel`. */
shunt_status rc_check_cm(const struct rc_context *context);

shunt_status rc_describe(shunt_host *host, void *context, shunt_report *report);

/* Makes `fd` non-blocking and watches it for reading. */
shunt_status rc_watch(shunt_host *host, shunt_watch *watch, int fd);

/* Sets the last error for a failure to make `what`, and names RLIMIT_MEMLOCK if that may be why. */
shunt_status rc_error_making(shunt_host *host, int number, const char *what);

/* A port's place in SHUNT_DEVICES, or -1 if that leaves it out. Port 0 stands for any. */
int rc_rank(const struct rc_context *context, const char *device, unsigned port);

/* Lists this host's devices; with `only_chosen`, those that SHUNT_DEVICES admits. */
void rc_list_devices(const struct rc_context *context, bool only_chosen, char *names,
                     size_t capacity);

#endif
