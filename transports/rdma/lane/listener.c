/* An rdma_cm listener. It has its own event channel, so that it can be paused. */
#include "rdma/endpoint/listen_ids.h"
#include "rdma/lane/lane.h"
#include "secrets.h"

enum {
    ARRIVALS_PER_ROUND = 32
};

struct rc_listener {
    shunt_listener listener;
    struct rc_context *context;
    struct rdma_event_channel *channel;
    struct rdma_cm_id *id, *ipv4_id;
    shunt_watch watch;
    bool is_paused;
    struct local_addresses locals; /* of a wildcard, when it began to listen */
    struct rc_aliases no_aliases;  /* only its id */
};

struct arrival {
    struct rc_event request;
    struct rc_aliases aliases;
};

/* On its way to a worker, the id has a channel of its own, which keeps its events for that one. */
static void pass_on(struct rc_listener *listener, const struct rc_event *request)
{
    shunt_host *host = listener->context->host;
    struct arrival *incoming = malloc(sizeof *incoming);

    keep_off_standard_streams(host);
    if (!incoming || rdma_migrate_id(request->id, NULL) != 0) {
        host->system_error(errno, "it cannot take the connection in");
        host->log(SHUNT_LOG_WARN, "rdma: turned a client down: %s", host->last_error());
        rc_turn_down(request->id, RC_SEE_LOG);
        free(incoming);
        return;
    }
    *incoming = (struct arrival){*request, listener->no_aliases};
    rc_aliases_list(&incoming->aliases, &listener->locals,
                    as_ipv6(&request->id->route.addr.src_storage));
    listener->listener.arrived(&listener->listener, incoming);
}

static void on_events(shunt_watch *watch, uint32_t events)
{
    struct rc_listener *listener = container_of(watch, struct rc_listener, watch);
    struct rc_event event;

    (void)events;
    for (int i = 0;
         i < ARRIVALS_PER_ROUND && !listener->is_paused && rc_next_event(listener->channel, &event);
         i++) {
        if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST && rc_screen(listener->context, &event)) {
            pass_on(listener, &event);
        } else if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
            listener->context->host->log(
                SHUNT_LOG_WARN, "rdma: no longer listening on %s: its device, %s, was removed",
                address_text(as_ipv6(&listener->listener.address)).text, listener->listener.detail);
            rc_listen_ids_close(&listener->id, &listener->ipv4_id);
        }
    }
}

static shunt_status describe(struct rc_listener *listener)
{
    const struct rdma_cm_id *id = listener->id;
    char *detail = listener->listener.detail;

    listener->listener.address = id->route.addr.src_storage;
    if (!id->verbs) {
        if (fill_randomly(listener->no_aliases.listener, RC_LISTENER_ID_SIZE))
            find_addresses_for(listener->context, false, &listener->locals);
        rc_list_devices(listener->context, true, detail, sizeof listener->listener.detail);
        return SHUNT_OK;
    }

    const char *name = ibv_get_device_name(id->verbs->device);
    snprintf(detail, sizeof listener->listener.detail, "%.40s port %u", name, id->port_num);
    if (rc_rank(listener->context, name, id->port_num) < 0)
        return listener->context->host->error(SHUNT_UNAVAILABLE, "SHUNT_DEVICES leaves out %s",
                                              detail);
    return SHUNT_OK;
}

shunt_status rc_listen(void *opaque, const struct sockaddr *address, socklen_t length,
                       shunt_listener **made)
{
    struct rc_context *context = opaque;
    struct in6_addr ip = as_ipv6(address);
    struct rc_listener *listener;

    (void)length;
    if (rc_check_cm(context) != SHUNT_OK)
        return SHUNT_UNAVAILABLE;
    if (ip_is_loopback(&ip))
        return context->host->error(SHUNT_UNAVAILABLE, "no RDMA device has a loopback address");
    listener = calloc(1, sizeof *listener);
    if (!listener)
        return out_of_memory(context->host);
    listener->context = context;
    listener->watch.ready = on_events;
    listener->channel = rc_channel_open(context->host, &listener->watch);

    shunt_status status = listener->channel
                              ? rc_listen_ids_open(context->host, listener->channel, address,
                                                   &listener->id, &listener->ipv4_id)
                              : SHUNT_UNAVAILABLE;
    if (status == SHUNT_OK)
        status = describe(listener);
    if (status == SHUNT_OK)
        *made = &listener->listener;
    else
        rc_unlisten(&listener->listener);
    return status;
}

/* With no port at all that could connect directly, listening says what is wrong. */
bool rc_needs_upgrade(void *opaque, const struct sockaddr *address)
{
    struct rc_context *context = opaque;
    struct in6_addr ip = as_ipv6(address);
    struct local_address local = {.address = from_ipv6(&ip, 0)};
    struct local_addresses locals;
    size_t gids = 0;

    if (find_local_addresses(context, &locals) != SHUNT_OK)
        return false;
    for (size_t i = 0; i < locals.count; i++)
        gids += address_is_gid(as_ipv6(&locals.of[i].address));
    if (!context->channel || gids == locals.count)
        return true;
    return gids > 0 && !ip_is_wildcard(&ip) &&
           (ip_is_loopback(&ip) || !identify_by_cm(context, &local));
}

void rc_pause(shunt_listener *base, bool paused)
{
    struct rc_listener *listener = container_of(base, struct rc_listener, listener);
    shunt_host *host = listener->context->host;

    listener->is_paused = paused;
    host->watch(host, &listener->watch, paused ? 0 : EPOLLIN);
}

void rc_unlisten(shunt_listener *base)
{
    struct rc_listener *listener = container_of(base, struct rc_listener, listener);

    rc_listen_ids_close(&listener->id, &listener->ipv4_id);
    rc_channel_close(listener->context->host, listener->channel, &listener->watch);
    free(listener);
}

void rc_reject(void *incoming)
{
    rc_turn_down(((struct arrival *)incoming)->request.id, "it cannot take a connection now");
    free(incoming);
}

shunt_status rc_adopt(void *opaque, void *incoming, shunt_lane **made)
{
    struct rc_context *context = opaque;
    struct arrival *arrival = incoming;
    const struct rc_event *request = &arrival->request;
    struct rc_lane *lane = rc_lane_new(context);

    if (!lane || rdma_migrate_id(request->id, context->channel) != 0) {
        shunt_status status = context->host->system_error(errno, "cannot move it to its worker");

        free(lane);
        rc_reject(arrival);
        return status;
    }

    lane->aliases = arrival->aliases;
    lane->endpoint.aliases = &lane->aliases;

    shunt_status status = rc_endpoint_accept(&lane->endpoint, request);
    free(arrival);
    return return_or_close(&lane->lane, status, made);
}
