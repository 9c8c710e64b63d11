/*
 * A mock of libfabric with one provider, whose messages become packets of the rig. It checks the
 * remote key and the bounds of a read. One object stands for a port's fabric, domain, queue and
 * endpoint.
 */
#include <sys/eventfd.h>

#include "fuzz/plugins/plugin_rig.h"
#include "ofi/port.h"

enum {
    MODE_AS_VERBS = MODE_FOR_DEVICE, /* the device reads, by virtual addresses */
    MODE_TEXT_ADDRESSES = 2 * MODE_FOR_DEVICE,
    OPERATIONS_MAX = 8, /* more are put off */
};

struct operation {
    STAILQ_ENTRY(operation) link;
    void *context;
    uint8_t *bytes;
    size_t size;
    fi_addr_t peer;
    uint64_t address, key;
    bool is_read;
    int error;
};

STAILQ_HEAD(operations, operation);

struct port {
    LIST_ENTRY(port) link;
    struct fid_fabric fabric;
    struct fid_domain domain;
    struct fid_av av;
    struct fid_cq cq;
    struct fid_ep ep;
    char name[4]; /* a letter; each is its own fi_addr_t */
    int wait_fd;
    bool is_armed;
    struct operations posted, receives, completed;
    size_t posted_count;
};

struct region {
    struct fid_mr mr;
    LIST_ENTRY(region) link;
    const struct port *port;
    const uint8_t *bytes;
    size_t size;
    uint64_t access;
};

static LIST_HEAD(, port) ports;
static LIST_HEAD(, region) regions;
static unsigned port_count, region_count; /* of this run */

static struct operation *take_first(struct operations *operations)
{
    struct operation *first = STAILQ_FIRST(operations);

    if (first)
        STAILQ_REMOVE_HEAD(operations, link);
    return first;
}

static ssize_t append(struct operations *operations, struct operation model)
{
    struct operation *operation = copy_exactly(shunt_bytes_of(&model, sizeof model), 0);

    STAILQ_INSERT_TAIL(operations, operation, link);
    return 0;
}

/* ---- Doing the work ---- */

static struct port *find_port(fi_addr_t address)
{
    struct port *port = LIST_FIRST(&ports);

    while (port && (fi_addr_t)port->name[0] != address)
        port = LIST_NEXT(port, link);
    return port;
}

static void complete(struct port *port, struct operation *operation)
{
    STAILQ_INSERT_TAIL(&port->completed, operation, link);
    if (port->is_armed)
        eventfd_write(port->wait_fd, 1);
    port->is_armed = false;
}

static void receive(uint64_t address, shunt_bytes message, int fd)
{
    struct port *port = find_port(address);
    struct operation *operation = port ? take_first(&port->receives) : NULL;

    (void)fd;
    if (!operation)
        return;
    operation->error = message.size > operation->size ? FI_ETRUNC : 0;
    operation->size = min_size(message.size, operation->size);
    memcpy(operation->bytes, message.data, operation->size);
    complete(port, operation);
}

static int read_from(const struct port *peer, const struct operation *read)
{
    const struct region *region = LIST_FIRST(&regions);

    while (region && region->mr.key != read->key)
        region = LIST_NEXT(region, link);
    if (!region || region->port != peer || region->access != FI_REMOTE_READ)
        return FI_EACCES;

    uint64_t offset =
        read->address - (plugin_rig_mode & MODE_AS_VERBS ? (uintptr_t)region->bytes : 0);
    if (offset > region->size || read->size > region->size - offset)
        return FI_EACCES;
    memcpy(read->bytes, region->bytes + offset, read->size);
    return 0;
}

static void execute(struct port *port, struct operation *operation)
{
    const struct port *peer = find_port(operation->peer);

    if (!peer)
        operation->error = FI_EHOSTUNREACH;
    else if (operation->is_read)
        operation->error = read_from(peer, operation);
    else
        packet_send(receive, operation->peer, (shunt_bytes){operation->bytes, operation->size},
                    OFI_MESSAGE_MAX + 1, -1);
    port->posted_count--;
    complete(port, operation);
}

bool device_progress(void)
{
    bool has_worked = false;

    for (struct port *port = LIST_FIRST(&ports); port; port = LIST_NEXT(port, link))
        for (; !device_is_stalled && port->posted_count > 0; has_worked = true)
            execute(port, take_first(&port->posted));
    return has_worked;
}

/* ---- The endpoint and its queue ---- */

static ssize_t post(struct fid_ep *ep, struct operation operation)
{
    struct port *port = container_of(ep, struct port, ep);

    if (port->posted_count == OPERATIONS_MAX)
        return -FI_EAGAIN;
    port->posted_count++;
    return append(&port->posted, operation);
}

static ssize_t post_send(struct fid_ep *ep, const void *bytes, size_t size, void *descriptor,
                         fi_addr_t peer, void *context)
{
    (void)descriptor;
    return post(ep, (struct operation){.context = context, (uint8_t *)bytes, size, peer});
}

static ssize_t post_read(struct fid_ep *ep, void *bytes, size_t size, void *descriptor,
                         fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
    (void)descriptor;
    return post(ep, (struct operation){.context = context, bytes, size, peer, address, key, true});
}

static ssize_t post_receive(struct fid_ep *ep, void *bytes, size_t size, void *descriptor,
                            fi_addr_t peer, void *context)
{
    (void)descriptor;
    return append(&container_of(ep, struct port, ep)->receives,
                  (struct operation){.context = context, bytes, size, peer});
}

static ssize_t read_queue(struct fid_cq *cq, void *entry, size_t most)
{
    struct operations *completed = &container_of(cq, struct port, cq)->completed;

    (void)most;
    device_progress();
    if (STAILQ_EMPTY(completed) || STAILQ_FIRST(completed)->error)
        return STAILQ_EMPTY(completed) ? -FI_EAGAIN : -FI_EAVAIL;

    struct operation *operation = take_first(completed);
    *(struct fi_cq_msg_entry *)entry =
        (struct fi_cq_msg_entry){operation->context, .len = operation->size};
    free(operation);
    return 1;
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags)
{
    struct operation *operation = take_first(&container_of(cq, struct port, cq)->completed);

    (void)flags;
    entry->op_context = operation->context;
    entry->err = operation->error;
    free(operation);
    return 1;
}

static int try_wait(struct fid_fabric *fabric, struct fid **queues, int count)
{
    struct port *port = container_of(fabric, struct port, fabric);

    (void)queues, (void)count;
    if (!STAILQ_EMPTY(&port->completed))
        return -FI_EAGAIN;
    eventfd_read(port->wait_fd, &(eventfd_t){0});
    port->is_armed = true;
    return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
    if (command == FI_GETWAIT)
        *(int *)argument = container_of(fid, struct port, cq.fid)->wait_fd;
    return 0;
}

static int get_name(fid_t fid, void *name, size_t *size)
{
    const struct port *port = container_of(fid, struct port, ep.fid);

    memcpy(name, port->name, *size = sizeof port->name);
    return 0;
}

static int lack_option(fid_t fid, int level, int name, void *value, size_t *size)
{
    (void)fid, (void)level, (void)name, (void)value, (void)size;
    return -FI_ENOPROTOOPT;
}

/* ---- Addresses and keys ---- */

static int insert_address(struct fid_av *av, const void *name, size_t count, fi_addr_t *address,
                          uint64_t flags, void *context)
{
    (void)av, (void)count, (void)flags, (void)context;
    REQUIRE(!(plugin_rig_mode & MODE_TEXT_ADDRESSES) || strlen(name) < OFI_NAME_MAX);
    *address = *(const uint8_t *)name;
    return *address > 0;
}

static int remove_address(struct fid_av *av, fi_addr_t *address, size_t count, uint64_t flags)
{
    (void)av, (void)address, (void)count, (void)flags;
    return 0;
}

static int close_region(struct fid *fid)
{
    LIST_REMOVE((struct region *)fid, link);
    free(fid);
    return 0;
}

/* Its keys are easy to guess, as a provider's own are. */
static int register_region(struct fid *domain, const void *bytes, size_t size, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **made,
                           void *context)
{
    static struct fi_ops ops = {.close = close_region};
    struct region *region = malloc(sizeof *region);

    (void)offset, (void)key, (void)flags, (void)context;
    REQUIRE(region);
    *region = (struct region){{.fid.ops = &ops, .key = ++region_count},
                              .port = container_of(domain, struct port, domain.fid),
                              bytes,
                              size,
                              access};
    LIST_INSERT_HEAD(&regions, region, link);
    *made = &region->mr;
    return 0;
}

/* ---- A port's life ---- */

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **made,
                       void *context)
{
    (void)info, (void)context;
    *made = &container_of(fabric, struct port, fabric)->domain;
    return 0;
}

static int open_av(struct fid_domain *domain, struct fi_av_attr *wanted, struct fid_av **made,
                   void *context)
{
    (void)wanted, (void)context;
    *made = &container_of(domain, struct port, domain)->av;
    return 0;
}

static int open_cq(struct fid_domain *domain, struct fi_cq_attr *wanted, struct fid_cq **made,
                   void *context)
{
    (void)wanted, (void)context;
    *made = &container_of(domain, struct port, domain)->cq;
    return 0;
}

static int open_ep(struct fid_domain *domain, struct fi_info *info, struct fid_ep **made,
                   void *context)
{
    (void)info, (void)context;
    *made = &container_of(domain, struct port, domain)->ep;
    return 0;
}

static int bind_part(struct fid *fid, struct fid *other, uint64_t flags)
{
    (void)fid, (void)other, (void)flags;
    return 0;
}

static int close_part(struct fid *fid)
{
    (void)fid;
    return 0;
}

static int close_fabric(struct fid *fid)
{
    struct port *port = container_of(fid, struct port, fabric.fid);

    STAILQ_CONCAT(&port->posted, &port->receives);
    STAILQ_CONCAT(&port->posted, &port->completed);
    while (!STAILQ_EMPTY(&port->posted))
        free(take_first(&port->posted));
    close(port->wait_fd);
    LIST_REMOVE(port, link);
    free(port);
    return 0;
}

static void set_ops(struct port *port)
{
    static struct fi_ops whole = {.close = close_fabric};
    static struct fi_ops part = {.close = close_part, .bind = bind_part, .control = control};
    static struct fi_ops_fabric fabric = {.domain = open_domain, .trywait = try_wait};
    static struct fi_ops_domain domain = {.av_open = open_av, open_cq, open_ep};
    static struct fi_ops_mr keys = {.reg = register_region};
    static struct fi_ops_av av = {.insert = insert_address, .remove = remove_address};
    static struct fi_ops_cq cq = {.read = read_queue, .readerr = read_error};
    static struct fi_ops_ep ep = {.getopt = lack_option};
    static struct fi_ops_cm cm = {.getname = get_name};
    static struct fi_ops_msg messages = {.recv = post_receive, .send = post_send};
    static struct fi_ops_rma reads = {.read = post_read};

    port->fabric = (struct fid_fabric){.fid.ops = &whole, .ops = &fabric};
    port->domain = (struct fid_domain){.fid.ops = &part, .ops = &domain, .mr = &keys};
    port->av = (struct fid_av){.fid.ops = &part, .ops = &av};
    port->cq = (struct fid_cq){.fid.ops = &part, .ops = &cq};
    port->ep = (struct fid_ep){.fid.ops = &part, .ops = &ep, .cm = &cm, .msg = &messages, &reads};
}

static int open_fabric(struct fi_fabric_attr *wanted, struct fid_fabric **made, void *context)
{
    struct port *port = malloc(sizeof *port);

    (void)wanted, (void)context;
    REQUIRE(port);
    *port =
        (struct port){.name = {(char)('b' + port_count++)}, .wait_fd = eventfd(0, EFD_NONBLOCK)};
    set_ops(port);
    STAILQ_INIT(&port->posted);
    STAILQ_INIT(&port->receives);
    STAILQ_INIT(&port->completed);
    LIST_INSERT_HEAD(&ports, port, link);
    *made = &port->fabric;
    return 0;
}

/* ---- The library ---- */

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **found)
{
    static char with_device_reads[] = "verbs", without[] = "mock";
    static struct fi_ep_attr ep = {.max_msg_size = 1 << 17};
    static struct fi_domain_attr domain = {.name = without, .data_progress = FI_PROGRESS_AUTO};
    static struct fi_fabric_attr fabric = {.name = without};
    static struct fi_info info = {.ep_attr = &ep, .domain_attr = &domain, .fabric_attr = &fabric};

    (void)version, (void)node, (void)service, (void)flags, (void)hints;
    domain.mr_mode = plugin_rig_mode & MODE_AS_VERBS ? FI_MR_VIRT_ADDR | FI_MR_LOCAL : 0;
    fabric.prov_name = plugin_rig_mode & MODE_AS_VERBS ? with_device_reads : without;
    info.addr_format = plugin_rig_mode & MODE_TEXT_ADDRESSES ? FI_ADDR_STR : FI_FORMAT_UNSPEC;
    *found = &info;
    return 0;
}

static void free_info(struct fi_info *info)
{
    (void)info;
}

static const char *explain(int error)
{
    return strerror(error);
}

static uint32_t version(void)
{
    return FI_VERSION(1, 18);
}

static int lack_parameter(struct fi_provider *provider, const char *name, void *value)
{
    (void)provider, (void)name, (void)value;
    return -FI_ENODATA;
}

shunt_status __wrap_ofi_library_load(shunt_host *host);
void __wrap_ofi_signals_save(struct ofi_signals *saved);
void __wrap_ofi_signals_restore(const struct ofi_signals *saved);

shunt_status __wrap_ofi_library_load(shunt_host *host)
{
    (void)host;
    libfabric = (struct ofi_library){get_info, free_info,      open_fabric, explain,
                                     version,  lack_parameter, getpid()};
    return SHUNT_OK;
}

/* These two would take most of a run's time, and the mock installs no handler. */
void __wrap_ofi_signals_save(struct ofi_signals *saved)
{
    (void)saved;
}

void __wrap_ofi_signals_restore(const struct ofi_signals *saved)
{
    (void)saved;
}

void device_open(void)
{
    port_count = region_count = 0;
}

void device_check_idle(void)
{
    for (const struct region *region = LIST_FIRST(&regions); region;
         region = LIST_NEXT(region, link))
        REQUIRE(region->access != FI_REMOTE_READ);
}

void device_close(void)
{
    REQUIRE(LIST_EMPTY(&ports) && LIST_EMPTY(&regions));
}
