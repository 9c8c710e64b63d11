/*
 * The functions of rdma-core that take its process-wide locks. A fork waits for these forms, so
 * that no child inherits such a lock held.
 */
#ifndef RDMA_LOCKING_H
#define RDMA_LOCKING_H

#include <rdma/rdma_cma.h>

#include <shunt/transport.h>

/* Comes before the others. Any thread. */
void rc_locking_init(const shunt_host *host);

struct ibv_device **rc_get_device_list(void);
struct ibv_context **rc_get_open_devices(int *count);
int rc_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *owner);
int rc_bind_addr(struct rdma_cm_id *id, struct sockaddr *address);
int rc_listen_on(struct rdma_cm_id *id, int backlog);
int rc_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event);
void rc_destroy_id(struct rdma_cm_id *id);

#endif
