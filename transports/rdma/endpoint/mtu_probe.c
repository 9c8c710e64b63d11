#include "rdma/endpoint/mtu_probe.h"

#include <sys/mman.h>

#include "rdma/endpoint/qp_states.h"
#include "secrets.h"

enum {
    LARGEST_MTU = 4096,
    PAGE_SHIFT = 16 /* of a page's number: no host has larger pages */
};

struct rc_probe_page {
    LIST_ENTRY(rc_probe_page) link;
    struct rc_device *device;
    struct ibv_mr *mr;
    void *bytes;
    uint32_t number; /* random; it gives the iova, so that peers learn no address */
    size_t holders;
};

static uint64_t iova_of(uint32_t page_number)
{
    return (uint64_t)page_number << PAGE_SHIFT;
}

/* False with errno. */
static bool register_page(struct rc_probe_page *page)
{
    if (!fill_randomly(&page->number, sizeof page->number))
        return false;
    page->bytes =
        mmap(NULL, LARGEST_MTU, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page->bytes == MAP_FAILED)
        return false;
    page->mr =
        ibv_reg_mr_iova(page->device->pd, page->bytes, LARGEST_MTU, iova_of(page->number),
                        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
    if (!page->mr)
        munmap(page->bytes, LARGEST_MTU);
    return page->mr != NULL;
}

static shunt_status add_page(struct rc_device *device, struct rc_probe_page **made)
{
    struct rc_context *context = device->context;
    struct rc_probe_page *page = calloc(1, sizeof *page);

    if (!page)
        return out_of_memory(context->host);
    page->device = device;
    if (!register_page(page)) {
        shunt_status status = rc_error_making(context->host, errno, "RDMA buffers");

        free(page);
        return status;
    }
    LIST_INSERT_HEAD(&context->probe_pages, page, link);
    *made = page;
    return SHUNT_OK;
}

shunt_status rc_probe_page_hold(struct rc_endpoint *endpoint)
{
    struct rc_probe_page *page;

    if (rc_device_is_iwarp(endpoint->device))
        return SHUNT_OK;
    LIST_FOREACH (page, &endpoint->context->probe_pages, link)
        if (page->device == endpoint->device)
            break;

    shunt_status status = page ? SHUNT_OK : add_page(endpoint->device, &page);
    if (page)
        page->holders++;
    endpoint->probe_page = page;
    return status;
}

void rc_probe_page_release(struct rc_endpoint *endpoint)
{
    struct rc_probe_page *page = endpoint->probe_page;

    endpoint->probe_page = NULL;
    if (!page || --page->holders > 0)
        return;
    LIST_REMOVE(page, link);
    ibv_dereg_mr(page->mr);
    munmap(page->bytes, LARGEST_MTU);
    free(page);
}

void rc_probe_page_name(const struct rc_endpoint *endpoint, struct rc_private_data *data)
{
    if (!endpoint->probe_page)
        return;
    data->flags |= RC_HAS_PROBE_PAGE;
    data->probe_key = endpoint->probe_page->mr->rkey;
    data->probe_page = endpoint->probe_page->number;
}

bool rc_mtu_probe_make(const struct rc_endpoint *endpoint, struct ibv_send_wr *request,
                       struct ibv_sge *piece)
{
    const struct rc_probe_page *page = endpoint->probe_page;

    if (!page || !(endpoint->peer.flags & RC_HAS_PROBE_PAGE))
        return false;
    *piece = (struct ibv_sge){iova_of(page->number), rc_mtu_bytes(endpoint->mtu), page->mr->lkey};
    *request = (struct ibv_send_wr){
        .sg_list = piece,
        .num_sge = 1,
        .opcode = endpoint->ops->serves_reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
        .wr.rdma = {iova_of(endpoint->peer.probe_page), endpoint->peer.probe_key},
    };
    return true;
}

shunt_status rc_mtu_probe_failed(const struct rc_endpoint *endpoint)
{
    return endpoint->context->host->error(
        SHUNT_UNAVAILABLE,
        "a packet of %u bytes did not get through from %s within %lld ms; a switch on the way may "
        "have a smaller MTU than the interfaces, or may drop RDMA",
        rc_mtu_bytes(endpoint->mtu), rc_device_name(endpoint->device),
        (long long)(endpoint->timeout / SHUNT_MS));
}
