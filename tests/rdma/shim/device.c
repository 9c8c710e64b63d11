/* What a device and its ports say of themselves. */
#include <sys/param.h>

#include "internal.h"

EXPORTED struct ibv_device **(ibv_get_device_list)(int *count)
{
    struct ibv_device **list = REAL(ibv_get_device_list)(count);

    for (size_t i = 0; list && list[i] && self->settings.is_iwarp; i++) {
        list[i]->transport_type = IBV_TRANSPORT_IWARP;
        list[i]->node_type = IBV_NODE_RNIC;
    }
    return list;
}

static void report_speed(struct ibv_port_attr *port, unsigned gbps)
{
    static const struct {
        unsigned gbps;
        uint8_t width, speed;
    } codes[] = {{10, 1, 4},   {25, 1, 32},  {40, 2, 4},   {50, 1, 64},
                 {100, 2, 32}, {200, 2, 64}, {400, 2, 128}};

    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++)
        if (codes[i].gbps == gbps) {
            port->active_width = codes[i].width;
            port->active_speed = codes[i].speed;
            return;
        }
    breach("no port runs at %u Gb/s", gbps);
}

static int query_port(struct ibv_context *verbs, uint8_t number, struct ibv_port_attr *port,
                      size_t size)
{
    const struct context *context = record_find(verbs);
    int error = context->query_port(verbs, number, port, size);

    if (error)
        return error;
    if (profile)
        port->max_msg_sz = MIN(port->max_msg_sz, profile->max_message);
    if (self->settings.is_infiniband)
        port->link_layer = IBV_LINK_LAYER_INFINIBAND;
    if (self->settings.gbps[context->number])
        report_speed(port, self->settings.gbps[context->number]);
    return 0;
}

/* Posting, polling and some more are inline functions, which call through the context. */
EXPORTED struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *verbs = REAL(ibv_open_device)(device);

    if (!verbs)
        return NULL;

    struct context *context = record_new(verbs, sizeof *context);
    struct verbs_context *extended = verbs_get_ctx(verbs);
    const char *digits = device->name + strcspn(device->name, "0123456789");

    context->number = (unsigned)strtoul(digits, NULL, 10) % SHIM_DEVICES;
    context->ops = verbs->ops;
    context->query_port = extended->query_port;
    extended->query_port = query_port;
    verbs->ops.post_send = post_send;
    verbs->ops.post_recv = post_receive;
    verbs->ops.poll_cq = poll_cq;
    verbs->ops.alloc_mw = alloc_window;
    verbs->ops.dealloc_mw = free_window;
    return verbs;
}

EXPORTED int ibv_close_device(struct ibv_context *verbs)
{
    struct context *context = record_find(verbs);

    if (context) {
        if (context->pd)
            ibv_dealloc_pd(context->pd);
        record_unlist(&context->record);
        free(context);
    }
    return REAL(ibv_close_device)(verbs);
}

EXPORTED int ibv_query_device(struct ibv_context *verbs, struct ibv_device_attr *limits)
{
    int error = REAL(ibv_query_device)(verbs, limits);

    if (error || !profile)
        return error;
    limits->vendor_id = profile->vendor_id;
    limits->vendor_part_id = profile->part_id;
    limits->max_sge = MIN(limits->max_sge, (int)profile->max_sge);
    limits->max_sge_rd = MIN(limits->max_sge_rd, (int)profile->max_sge_rd);
    limits->max_qp_wr = MIN(limits->max_qp_wr, (int)profile->max_qp_wr);
    limits->max_qp_rd_atom = MIN(limits->max_qp_rd_atom, profile->reads_served);
    limits->max_qp_init_rd_atom = MIN(limits->max_qp_init_rd_atom, profile->reads_issued);
    if (!profile->has_srq)
        limits->max_srq = limits->max_srq_wr = limits->max_srq_sge = 0;
    if (!profile->reports_type_2b)
        limits->device_cap_flags &= ~(unsigned)IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    return 0;
}
