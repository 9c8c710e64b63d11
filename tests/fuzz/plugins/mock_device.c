/* The mock device itself, and the interfaces and routes of its host. See mock_rdma.h. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "fuzz/plugins/mock_rdma.h"
#include "rdma/system/neighbours.h"
#include "rdma/system/routes.h"

enum {
    PORTS = 2
};

static struct ibv_device device = {.transport_type = IBV_TRANSPORT_IB, .name = "mock0"};
static size_t object_count;
static uint32_t last_number;

void *mock_new(size_t size)
{
    object_count++;
    return copy_exactly((shunt_bytes){0}, size);
}

void mock_free(void *object)
{
    object_count--;
    free(object);
}

uint32_t mock_next_number(void)
{
    return ++last_number;
}

int mock_event_fd(void)
{
    return eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK);
}

void mock_raise(int fd)
{
    REQUIRE(eventfd_write(fd, 1) == 0);
}

void mock_lower(int fd)
{
    REQUIRE(eventfd_read(fd, &(eventfd_t){0}) == 0);
}

void device_open(void)
{
    last_number = 0;
}

void device_close(void)
{
    REQUIRE(object_count == 0);
}

/* ---- The device ---- */

struct ibv_device **ibv_get_device_list(int *count)
{
    static struct ibv_device *list[] = {&device, NULL};

    if (count)
        *count = 1;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    (void)list;
}

struct ibv_context *mock_shared_context(void)
{
    static struct ibv_context context = {.device = &device};

    return &context;
}

struct ibv_context *ibv_open_device(struct ibv_device *which)
{
    struct ibv_context *context = mock_new(sizeof *context);

    context->device = which;
    context->async_fd = mock_event_fd();
    context->ops.alloc_mw = mock_alloc_window;
    context->ops.dealloc_mw = mock_dealloc_window;
    mock_set_queue_ops(&context->ops);
    return context;
}

int ibv_close_device(struct ibv_context *context)
{
    close(context->async_fd);
    mock_free(context);
    return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits)
{
    (void)context;
    *limits = (struct ibv_device_attr){
        .device_cap_flags = plugin_rig_mode & MODE_NO_WINDOWS ? 0 : IBV_DEVICE_MEM_WINDOW_TYPE_2B,
        .max_mr_size = UINT64_MAX,
        .max_qp_wr = 1024,
        .max_sge_rd = 4,
        .max_cqe = 4096,
        .max_qp_rd_atom = 16,
        .max_qp_init_rd_atom = 16,
        .max_srq = !(plugin_rig_mode & MODE_NO_SRQ),
        .max_srq_wr = 1024,
        .phys_port_cnt = PORTS,
    };
    return 0;
}

int(ibv_query_port)(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *facts)
{
    (void)context;
    REQUIRE(port >= 1 && port <= PORTS);
    *(struct ibv_port_attr *)facts =
        (struct ibv_port_attr){IBV_PORT_ACTIVE, IBV_MTU_4096,
                               IBV_MTU_4096,    .max_msg_sz = MOCK_MESSAGE_MAX,
                               .lid = port,     .link_layer = IBV_LINK_LAYER_INFINIBAND};
    return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                             size_t capacity, uint32_t flags, size_t entry_size)
{
    (void)context, (void)capacity, (void)flags, (void)entry_size;
    for (unsigned port = 1; port <= PORTS; port++)
        entries[port - 1] =
            (struct ibv_gid_entry){.gid.raw = {0xfe, 0x80, [15] = (uint8_t)port}, .port_num = port};
    return PORTS;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *pd = mock_new(sizeof *pd);

    pd->context = context;
    return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    mock_free(pd);
    return 0;
}

/* ---- Its host. The plugin's own files for routes and neighbours are not linked ---- */

static struct sockaddr_in address_of_port(unsigned port)
{
    return (struct sockaddr_in){AF_INET, .sin_addr = {htonl(ntohl(inet_addr("192.0.2.0")) + port)}};
}

static unsigned addressed_ports(void)
{
    return plugin_rig_mode & MODE_ONE_ADDRESS ? 1 : PORTS;
}

uint8_t mock_port_at(const struct sockaddr *address)
{
    for (unsigned port = 1; address->sa_family == AF_INET && port <= addressed_ports(); port++)
        if (((const struct sockaddr_in *)address)->sin_addr.s_addr ==
            address_of_port(port).sin_addr.s_addr)
            return (uint8_t)port;
    return 0;
}

int __wrap_getifaddrs(struct ifaddrs **first);
void __wrap_freeifaddrs(struct ifaddrs *first);
unsigned __wrap_if_nametoindex(const char *name);
size_t __wrap_memlock_limit(void);

int __wrap_getifaddrs(struct ifaddrs **first)
{
    static struct sockaddr_in addresses[PORTS], mask = {.sin_family = AF_INET};
    static struct ifaddrs entries[PORTS];

    mask.sin_addr.s_addr = inet_addr("255.255.255.0");
    *first = NULL;
    for (unsigned i = addressed_ports(); i-- > 0; *first = &entries[i]) {
        addresses[i] = address_of_port(i + 1);
        entries[i] =
            (struct ifaddrs){*first, device.name, .ifa_addr = (struct sockaddr *)&addresses[i],
                             .ifa_netmask = (struct sockaddr *)&mask};
    }
    return 0;
}

void __wrap_freeifaddrs(struct ifaddrs *first)
{
    (void)first;
}

unsigned __wrap_if_nametoindex(const char *name)
{
    (void)name;
    return 0;
}

size_t __wrap_memlock_limit(void)
{
    return plugin_rig_mode & MODE_LOW_MEMLOCK ? 4 << 20 : SIZE_MAX;
}

/* Only RoCE has neighbours. */
int neighbour_resolve(const struct sockaddr_storage *from, int ifindex,
                      const struct sockaddr_storage *to)
{
    (void)from, (void)ifindex, (void)to;
    abort();
}

int neighbour_result(int socket)
{
    (void)socket;
    abort();
}

struct routes *routes_open(char *why, size_t capacity)
{
    snprintf(why, capacity, "%s", "");
    return mock_new(1);
}

void routes_close(struct routes *routes)
{
    if (routes)
        mock_free(routes);
}

/* There is a default route for IPv4. */
bool routes_reach(struct routes *routes, enum route_rule rule, const struct sockaddr *destination,
                  int ifindex, char *why, size_t capacity)
{
    (void)routes, (void)rule, (void)ifindex;
    snprintf(why, capacity, "the mock says so");
    return destination->sa_family == AF_INET;
}
