#include <stdatomic.h>

#include "ofi/lane.h"
#include "ofi/mr_cache.h"

enum {
    RECEIVES = 32, /* more messages than this wait in the provider, as far as the windows allow */
    COMPLETIONS_PER_POLL = 16,
    COMPLETIONS_MAX = 8192,
    POLLS_PER_EVENT_CHECK = 256,
    CATCH_UP_POLLS = 256,
    QUIET_POLLS = 4, /* a provider may need several to bring one message to light */
};

#define TICK SHUNT_MS
#define SLOW_TICK (100 * SHUNT_MS)
#define LAST_MOMENT (250 * SHUNT_MS)

/* ---- Progress ---- */

static void post_receives(struct ofi_port *port)
{
    struct ofi_buffer *buffer;

    while ((buffer = TAILQ_FIRST(&port->unposted)) &&
           fi_recv(port->ep, buffer->data, OFI_MESSAGE_MAX, ofi_descriptor(buffer), FI_ADDR_UNSPEC,
                   &buffer->context) == 0)
        TAILQ_REMOVE(&port->unposted, buffer, link);
}

static void on_received(struct ofi_buffer *buffer, size_t size, int error)
{
    if (!error && size <= OFI_MESSAGE_MAX)
        ofi_on_message(buffer->port, buffer->data, size);
    TAILQ_INSERT_TAIL(&buffer->port->unposted, buffer, link);
}

static unsigned complete_with_error(struct ofi_port *port)
{
    struct fi_cq_err_entry entry = {0};

    if (fi_cq_readerr(port->cq, &entry, 0) != 1)
        return 0;

    struct ofi_buffer *buffer = entry.op_context;
    if (buffer)
        buffer->completed(buffer, 0, entry.err ? abs(entry.err) : FI_EOTHER);
    return 1;
}

/* An error here belongs to no operation, so any lane may have lost a message. */
static void check_events(struct ofi_port *port)
{
    struct fi_eq_err_entry entry = {0};
    uint32_t event;

    if (!port->eq || fi_eq_read(port->eq, &event, &entry, sizeof entry, 0) != -FI_EAVAIL ||
        fi_eq_readerr(port->eq, &entry, 0) <= 0)
        return;
    port->host->error(SHUNT_UNAVAILABLE,
                      "libfabric's endpoint on %s failed: %s (provider's error %d); a new "
                      "connection gets a new endpoint",
                      port->info->domain_attr->name, libfabric.strerror(abs(entry.err)),
                      entry.prov_errno);
    for (uint32_t slot = 0; slot < port->slot_count; slot++)
        if (port->lanes[slot])
            ofi_lane_break(port->lanes[slot]);
    ofi_port_retire(port);
}

/* Handles some completions, and says how many. */
static unsigned progress(struct ofi_port *port)
{
    struct fi_cq_msg_entry entries[COMPLETIONS_PER_POLL];
    ssize_t count = fi_cq_read(port->cq, entries, COMPLETIONS_PER_POLL);
    unsigned work = count == -FI_EAVAIL ? complete_with_error(port) : 0;

    for (ssize_t i = 0; i < count; i++, work++) {
        struct ofi_buffer *buffer = entries[i].op_context;

        if (buffer) /* a peer's write with completion data comes without one */
            buffer->completed(buffer, entries[i].len, 0);
    }
    post_receives(port);
    if (++port->polls % POLLS_PER_EVENT_CHECK == 0)
        check_events(port);
    for (struct ofi_lane *lane = LIST_FIRST(&port->waiting), *next; lane; lane = next) {
        next = LIST_NEXT(lane, waiting);
        ofi_lane_retry(lane);
    }
    return work;
}

void ofi_port_catch_up(struct ofi_port *port)
{
    port->host->activate(port->host, &port->poller);
    for (int polls = 0, quiet = 0; polls < CATCH_UP_POLLS && quiet < QUIET_POLLS; polls++)
        quiet = progress(port) ? 0 : quiet + 1;
}

static unsigned poll_port(shunt_poller *poller)
{
    return progress(container_of(poller, struct ofi_port, poller));
}

/* A provider's descriptor may not tell that it will take what it put off, or that a peer dials. */
static bool needs_polling(const struct ofi_port *port)
{
    return port->connecting_count > 0 || !LIST_EMPTY(&port->waiting) ||
           !TAILQ_EMPTY(&port->unposted);
}

static bool arm_port(shunt_poller *poller)
{
    struct ofi_port *port = container_of(poller, struct ofi_port, poller);
    shunt_host *host = port->host;
    int result = port->watch.fd < 0 ? -FI_ENOSYS
                                    : fi_trywait(port->fabric, &(struct fid *){&port->cq->fid}, 1);

    if (result == -FI_EAGAIN)
        return false;

    bool is_watched = result == 0 && host->watch(host, &port->watch, EPOLLIN) == SHUNT_OK;
    if (port->lane_count > 0 && (!is_watched || needs_polling(port)))
        host->alarm_start(host, &port->tick, TICK);
    else if (port->lane_count > 0 && (port->eq || port->traits.waking == OFI_WAKES_MOSTLY))
        host->alarm_start(host, &port->tick, SLOW_TICK);
    return true;
}

/* The descriptor may stay readable until the next fi_trywait(), and would pass for work. */
static void on_ready(shunt_watch *watch, uint32_t events)
{
    struct ofi_port *port = container_of(watch, struct ofi_port, watch);

    (void)events;
    port->host->watch(port->host, watch, 0);
    port->host->activate(port->host, &port->poller);
}

static void on_tick(shunt_alarm *alarm)
{
    struct ofi_port *port = container_of(alarm, struct ofi_port, tick);

    progress(port);
    check_events(port);
    port->host->activate(port->host, &port->poller);
}

/* ---- A port's life ---- */

static int open_queue(struct ofi_port *port)
{
    struct fi_cq_attr attributes = {
        .size = COMPLETIONS_MAX, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    bool can_wait = port->traits.waking != OFI_WAKES_IF_AUTO ||
                    port->info->domain_attr->data_progress == FI_PROGRESS_AUTO;

    if (can_wait && fi_cq_open(port->domain, &attributes, &port->cq, NULL) == 0) {
        if (fi_control(&port->cq->fid, FI_GETWAIT, &port->watch.fd) != 0)
            port->watch.fd = -1;
        return 0;
    }
    attributes.wait_obj = FI_WAIT_NONE;
    return fi_cq_open(port->domain, &attributes, &port->cq, NULL);
}

/* Not for every provider: opx refuses one. */
static int bind_event_queue(struct ofi_port *port)
{
    struct fi_eq_attr attributes = {.wait_obj = FI_WAIT_NONE};

    if (!port->traits.needs_event_queue)
        return 0;

    int result = fi_eq_open(port->fabric, &attributes, &port->eq, NULL);
    return result ? result : fi_ep_bind(port->ep, &port->eq->fid, 0);
}

static shunt_status open_endpoint(struct ofi_port *port)
{
    struct fi_av_attr table = {.type = port->info->domain_attr->av_type};
    int result;

    if ((result = libfabric.fabric(port->info->fabric_attr, &port->fabric, NULL)) != 0 ||
        (result = fi_domain(port->fabric, port->info, &port->domain, NULL)) != 0)
        return ofi_error(port->host, "open the domain", result);
    if ((result = fi_av_open(port->domain, &table, &port->av, NULL)) != 0 ||
        (result = open_queue(port)) != 0 ||
        (result = fi_endpoint(port->domain, port->info, &port->ep, NULL)) != 0 ||
        (result = fi_ep_bind(port->ep, &port->av->fid, 0)) != 0 ||
        (result = fi_ep_bind(port->ep, &port->cq->fid, FI_TRANSMIT | FI_RECV)) != 0 ||
        (result = bind_event_queue(port)) != 0 || (result = fi_enable(port->ep)) != 0 ||
        (result = fi_getname(&port->ep->fid, port->name, &port->name_size)) != 0)
        return ofi_error(port->host,
                         result == -FI_EINVAL
                             ? "open an endpoint (a small device needs a lower FI_UNIVERSE_SIZE)"
                             : "open an endpoint",
                         result);
    return SHUNT_OK;
}

static shunt_status query_endpoint(struct ofi_port *port)
{
    port->has_device_reads = ofi_has_device_reads(&port->traits, port->ep);
    port->max_message = min_size(ofi_max_message(port->info, port->ep), OFI_MESSAGE_MAX);
    if (port->max_message >= SHUNT_LANE_MIN_FRAME + OFI_FRAME_OVERHEAD)
        return SHUNT_OK;
    return port->host->error(SHUNT_UNAVAILABLE,
                             "libfabric's %s provider sends only %zu bytes a message; name another "
                             "in SHUNT_OFI_PROVIDER",
                             port->info->fabric_attr->prov_name, port->max_message);
}

static shunt_status start_receiving(struct ofi_port *port)
{
    for (int i = 0; i < RECEIVES; i++) {
        struct ofi_buffer *buffer = ofi_buffer_get(port, OFI_FOR_MESSAGES);

        if (!buffer)
            return SHUNT_UNAVAILABLE;
        buffer->completed = on_received;
        TAILQ_INSERT_TAIL(&port->unposted, buffer, link);
    }
    post_receives(port);
    return SHUNT_OK;
}

static void log_choice(const struct ofi_port *port)
{
    const char *provider = port->info->fabric_attr->prov_name;

    port->host->log(SHUNT_LOG_INFO, "ofi: using provider %s on domain %s%s", provider,
                    port->info->domain_attr->name,
                    port->watch.fd < 0 ? "; it cannot wake a worker, so it is polled every 1 ms"
                                       : "");
    if (port->traits.may_abort)
        port->host->log(SHUNT_LOG_WARN,
                        "ofi: SHUNT_OFI_PROVIDER names %s, which aborts the process if a peer dies "
                        "as it connects; prefer opx or verbs",
                        provider);
}

struct ofi_port *ofi_port_open(shunt_host *host, struct fi_info *info, shunt_alarm *spent)
{
    struct ofi_port *port = malloc(sizeof *port);
    struct ofi_signals signals;

    if (!port) {
        out_of_memory(host);
        return NULL;
    }
    *port = (struct ofi_port){
        .host = host,
        .info = info,
        .traits = ofi_traits_of(info),
        .spent = spent,
        .name_size = sizeof port->name,
        .poller = {.poll = poll_port, .arm = arm_port},
        .watch = {.fd = -1, .ready = on_ready},
        .tick.ring = on_tick,
    };
    for (int purpose = 0; purpose < OFI_PURPOSES; purpose++)
        TAILQ_INIT(&port->spare[purpose]);
    TAILQ_INIT(&port->chunks);
    TAILQ_INIT(&port->unposted);
    block_forks(host);
    ofi_signals_save(&signals);
    bool is_open = open_endpoint(port) == SHUNT_OK && query_endpoint(port) == SHUNT_OK &&
                   start_receiving(port) == SHUNT_OK;
    ofi_signals_restore(&signals);
    unblock_forks(host);
    if (!is_open) {
        ofi_port_close(port);
        return NULL;
    }
    log_choice(port);
    return port;
}

static void report_if_spent(struct ofi_port *port)
{
    if (ofi_port_is_spent(port))
        port->host->alarm_start(port->host, port->spent, 0);
}

void ofi_port_retire(struct ofi_port *port)
{
    port->is_retired = true;
    report_if_spent(port);
}

void ofi_port_on_lane_closed(struct ofi_port *port)
{
    port->open_count--;
    report_if_spent(port);
}

struct unfinished {
    size_t operations, reads;
};

static struct unfinished count_unfinished(const struct ofi_port *port)
{
    struct unfinished sum = {0};

    for (uint32_t slot = 0; slot < port->slot_count; slot++) {
        if (port->lanes[slot]) {
            sum.operations += port->lanes[slot]->operations;
            sum.reads += port->lanes[slot]->read_count;
        }
    }
    return sum;
}

/* ofi_rxm crashes if it closes amid a read, and on verbs if it finds a message as it closes. */
static bool becomes_safe_to_close(struct ofi_port *port)
{
    shunt_time end = monotonic_time() + LAST_MOMENT;

    while (count_unfinished(port).operations > 0 && monotonic_time() < end)
        if (!progress(port))
            usleep(100);
    ofi_port_catch_up(port);
    return count_unfinished(port).reads == 0;
}

/* A region that is bound to the endpoint must go before it; any other may be in use till then. */
static void close_endpoint(struct ofi_port *port)
{
    if (port->info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
        ofi_buffers_unregister(port);
        ofi_mr_cache_unregister(port);
    }
    if (port->ep)
        fi_close(&port->ep->fid);
    port->ep = NULL;
}

static void free_port(struct ofi_port *port)
{
    ofi_buffers_unregister(port);
    if (port->cq)
        fi_close(&port->cq->fid);
    if (port->eq)
        fi_close(&port->eq->fid);
    if (port->av)
        fi_close(&port->av->fid);
    if (port->domain)
        fi_close(&port->domain->fid);
    if (port->fabric)
        fi_close(&port->fabric->fid);
    ofi_buffers_free(port);
    ofi_peers_free(port);
    free(port->lanes);
    free(port);
}

/* Its buffers stay too, for the provider may yet write to them. */
static void abandon(struct ofi_port *port)
{
    static struct ofi_port *_Atomic abandoned;

    port->host->log(SHUNT_LOG_WARN,
                    "ofi: a peer has left a read unfinished, which libfabric cannot stop, so the "
                    "endpoint on %s stays open until the process ends",
                    port->info->domain_attr->name);
    SLIST_NEXT(port, link) = atomic_exchange(&abandoned, port);
}

void ofi_port_close(struct ofi_port *port)
{
    shunt_host *host = port->host;
    bool is_safe = port->lanes == NULL || becomes_safe_to_close(port);

    host->unwatch(host, &port->watch);
    if (is_safe)
        close_endpoint(port);
    for (uint32_t slot = 0; slot < port->slot_count; slot++)
        if (port->lanes[slot])
            ofi_lane_free(port->lanes[slot]);
    host->deactivate(host, &port->poller);
    host->alarm_stop(host, &port->tick);
    if (is_safe)
        free_port(port);
    else
        abandon(port);
}
