#include "rdma/endpoint/direct.h"

#include "rdma/endpoint/gids.h"
#include "rdma/system/neighbours.h"
#include "secrets.h"

enum {
    NUMBER_MASK = 0xffffff /* of a QP or a packet */
};

#define FIRST_PAUSE (100 * SHUNT_US)
#define LONGEST_PAUSE (20 * SHUNT_MS)

static struct rc_endpoint *endpoint_at(shunt_alarm *alarm)
{
    return container_of(alarm, struct rc_endpoint, direct.step);
}

static void step_after(struct rc_endpoint *endpoint, shunt_time delay,
                       void (*step)(shunt_alarm *alarm))
{
    endpoint->direct.step.ring = step;
    endpoint->context->host->alarm_start(endpoint->context->host, &endpoint->direct.step, delay);
}

/* ---- Notes ---- */

static void send_parameters(struct rc_endpoint *endpoint, const struct rc_event *request)
{
    struct rc_parameters own = rc_endpoint_parameters(endpoint, request);
    struct rc_qp_note note = {
        .data = own.data,
        .from = endpoint->own_address,
        .to = endpoint->peer_address,
        .qp_number = endpoint->qp->qp_num,
        .psn = endpoint->direct.psn,
        .ece_vendor = own.ece.vendor_id,
        .ece_options = own.ece.options,
        .lid = endpoint->direct.lid,
        .gid_type = (uint8_t)endpoint->direct.gid.gid_type,
        .needs_grh = endpoint->direct.needs_grh,
        .responder_resources = own.responder_resources,
        .initiator_depth = own.initiator_depth,
    };

    memcpy(note.gid, &endpoint->direct.gid.gid, sizeof note.gid);
    endpoint->ops->send_note(endpoint, &note);
}

void rc_direct_reject(struct rc_endpoint *endpoint)
{
    struct rc_qp_note note = {0};

    memcpy(note.data.token, endpoint->token, RC_TOKEN_SIZE);
    endpoint->ops->send_note(endpoint, &note);
}

static struct rc_event event_of(const struct rc_qp_note *note, enum rdma_cm_event_type type)
{
    struct rc_event event = {
        .type = type,
        .responder_resources = note->initiator_depth,
        .initiator_depth = note->responder_resources,
        .ece = {.vendor_id = note->ece_vendor, .options = note->ece_options},
        .data.bytes = "",
    };

    event.data.shunt = note->data;
    return event;
}

static shunt_status activate(struct rc_endpoint *endpoint, const struct rc_event *event)
{
    const struct rc_qp_note *peer = &endpoint->direct.peer;
    shunt_host *host = endpoint->context->host;

    if (!rc_is_from_shunt(event) || !(peer->data.flags & RC_CONNECTS_DIRECTLY) ||
        peer->data.mtu == 0 || peer->qp_number > NUMBER_MASK || peer->psn > NUMBER_MASK)
        return host->error(SHUNT_UNAVAILABLE, "it broke the protocol: its QP's note is malformed");
    if (peer->gid_type != endpoint->direct.gid.gid_type)
        return host->error(SHUNT_UNAVAILABLE,
                           "its GID's type is %s, but that of %s is %s; see SHUNT_RDMA_GID_INDEX",
                           rc_gid_type_text(peer->gid_type), rc_device_name(endpoint->device),
                           rc_gid_type_text(endpoint->direct.gid.gid_type));
    return rc_endpoint_activate(endpoint, event);
}

/* ---- Both ends ---- */

static shunt_status send_request(struct rc_endpoint *endpoint)
{
    endpoint->state = ENDPOINT_REQUESTED;

    shunt_status status = rc_endpoint_make_qp(endpoint);
    if (status == SHUNT_OK)
        send_parameters(endpoint, NULL);
    return status;
}

static shunt_status send_response(struct rc_endpoint *endpoint)
{
    struct rc_event request = event_of(&endpoint->direct.peer, RDMA_CM_EVENT_CONNECT_REQUEST);
    shunt_status status = rc_endpoint_make_qp(endpoint);

    if (status == SHUNT_OK)
        status = activate(endpoint, &request);
    if (status == SHUNT_OK)
        send_parameters(endpoint, &request);
    return status;
}

/* On RoCE the move to RTR would block for a second over a neighbour that does not answer. */
static void await_neighbour(shunt_alarm *alarm)
{
    struct rc_endpoint *endpoint = endpoint_at(alarm);
    struct rc_direct *direct = &endpoint->direct;
    bool is_server = endpoint->state == ENDPOINT_ACCEPTING;
    int number = direct->neighbour_socket < 0 ? 0 : neighbour_result(direct->neighbour_socket);

    if (number == EINPROGRESS) {
        step_after(endpoint, direct->pause, await_neighbour);
        direct->pause *= direct->pause < LONGEST_PAUSE ? 2 : 1;
        return;
    }
    if (direct->neighbour_socket >= 0)
        close(direct->neighbour_socket);
    direct->neighbour_socket = -1;
    if (number != 0 && !is_server) {
        endpoint->ops->interrupted(
            endpoint, &(struct rc_event){.type = RDMA_CM_EVENT_ADDR_ERROR, .status = -number});
        return;
    }
    if (number != 0)
        endpoint->context->host->system_error(number, "cannot reach %s",
                                              address_text(endpoint->peer_address).text);
    if (number != 0 || (is_server ? send_response : send_request)(endpoint) != SHUNT_OK)
        endpoint->ops->failed(endpoint);
}

static shunt_status begin(struct rc_endpoint *endpoint, const struct local_address *local,
                          struct in6_addr peer)
{
    shunt_host *host = endpoint->context->host;
    struct rc_direct *direct = &endpoint->direct;

    endpoint->is_direct = true;
    endpoint->port = local->port;
    endpoint->own_address = as_ipv6(&local->address);
    endpoint->peer_address = peer;
    direct->neighbour_socket = -1;
    direct->pause = FIRST_PAUSE;
    if (!rc_gid_find(endpoint->context, endpoint->device->verbs, local->port,
                     local->link_layer == IBV_LINK_LAYER_ETHERNET ? &endpoint->own_address : NULL,
                     local->ifindex, &direct->gid))
        return host->error(SHUNT_UNAVAILABLE, "port %u of %s has no GID for %s", local->port,
                           local->device, address_text(endpoint->own_address).text);
    if (!fill_randomly(&direct->psn, sizeof direct->psn))
        return host->system_error(errno, "there are no random numbers");
    direct->psn &= NUMBER_MASK;
    if (direct->gid.gid_type != IBV_GID_TYPE_IB) {
        struct sockaddr_storage to = from_ipv6(&peer, 0);

        keep_off_standard_streams(host);
        direct->neighbour_socket =
            neighbour_resolve(&local->address, (int)direct->gid.ndev_ifindex, &to);
        if (direct->neighbour_socket < 0)
            return host->system_error(errno, "cannot reach %s", address_text(peer).text);
    }
    step_after(endpoint, 0, await_neighbour);
    return SHUNT_OK;
}

/* ---- The server ---- */

bool rc_direct_is_request(const struct rc_endpoint *endpoint, const struct rc_qp_note *note)
{
    return endpoint->state == ENDPOINT_OFFERED &&
           secrets_match(note->data.token, endpoint->peer_token, RC_TOKEN_SIZE);
}

shunt_status rc_direct_accept(struct rc_endpoint *endpoint, const struct local_address *local,
                              const struct rc_qp_note *request)
{
    LIST_REMOVE(endpoint, offered_link);
    endpoint->state = ENDPOINT_ACCEPTING;
    endpoint->direct.peer = *request;
    return begin(endpoint, local, request->from);
}

/* ---- The client ---- */

shunt_status rc_direct_connect(struct rc_endpoint *endpoint, const struct local_address *local,
                               struct in6_addr peer)
{
    endpoint->state = ENDPOINT_RESOLVING_ADDRESS;
    return begin(endpoint, local, peer);
}

static void finish(shunt_alarm *alarm)
{
    struct rc_endpoint *endpoint = endpoint_at(alarm);
    struct rc_event response = event_of(&endpoint->direct.peer, RDMA_CM_EVENT_CONNECT_RESPONSE);

    if (endpoint->direct.peer.qp_number == 0)
        endpoint->ops->interrupted(endpoint, &(struct rc_event){.type = RDMA_CM_EVENT_REJECTED,
                                                                .data.bytes = RC_MAGIC RC_SEE_LOG});
    else if (activate(endpoint, &response) == SHUNT_OK)
        rc_endpoint_establish(endpoint);
    else
        endpoint->ops->failed(endpoint);
}

void rc_direct_take_response(struct rc_endpoint *endpoint, const struct rc_qp_note *response)
{
    if (!endpoint->is_direct || endpoint->state != ENDPOINT_REQUESTED ||
        !secrets_match(response->data.token, endpoint->peer_token, RC_TOKEN_SIZE))
        return;
    endpoint->direct.peer = *response;
    step_after(endpoint, 0, finish);
}
