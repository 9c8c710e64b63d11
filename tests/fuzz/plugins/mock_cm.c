/*
 * The mock rdma_cm. Like the kernel's, it gives an id only the events that its state allows, so the
 * script decides when they come and what they say. See mock_rdma.h.
 */
#include <errno.h>
#include <sys/queue.h>
#include <unistd.h>

#include "fuzz/plugins/mock_rdma.h"

enum {
    REQUEST_DATA = 56, /* InfiniBand pads private data to these sizes */
    RESPONSE_DATA = 196,
    REJECT_DATA = 148,
    REJECT_NO_LISTENER = 8,
    REJECT_BY_PEER = 28,
};

enum id_state {
    ID_IDLE,
    ID_LISTENING,
    ID_REQUESTED,
    ID_ARRIVED,
    ID_ACCEPTED,
    ID_CONNECTED,
    ID_OVER,
};

struct message {
    uint32_t qp_number;
    uint8_t responder_resources, initiator_depth;
    uint8_t data[RESPONSE_DATA];
};

struct id {
    struct rdma_cm_id cm;
    LIST_ENTRY(id) link;
    enum id_state state;
    uint32_t number, peer_number;
    struct message heard;
    bool is_reported; /* until then the plugin may not know of it, and it goes with its channel */
};

struct event {
    struct rdma_cm_event cm;
    TAILQ_ENTRY(event) link;
    struct message message;
};

static LIST_HEAD(, id) ids;
static TAILQ_HEAD(, event) events = TAILQ_HEAD_INITIALIZER(events);

static int fail_with(int number)
{
    errno = number;
    return -1;
}

/* ---- Events ---- */

static void add_event(struct id *id, enum rdma_cm_event_type type, int status, shunt_bytes said)
{
    struct event *event = mock_new(sizeof *event);
    shunt_bytes head =
        take_bytes(&(shunt_bytes){said.data, said.size}, offsetof(struct message, data));

    if (said.size > 0)
        id->heard = *(struct message *)memcpy(&event->message, said.data, said.size);
    event->cm = (struct rdma_cm_event){
        &id->cm, .event = type, .status = status,
        .param.conn = {event->message.data, (uint8_t)(said.size - head.size),
                       .responder_resources = event->message.initiator_depth,
                       .initiator_depth = event->message.responder_resources}};
    TAILQ_INSERT_TAIL(&events, event, link);
    if (id->cm.channel)
        mock_raise(id->cm.channel->fd);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **found)
{
    struct event *event = TAILQ_FIRST(&events);

    while (event && event->cm.id->channel != channel)
        event = TAILQ_NEXT(event, link);
    if (!event)
        return fail_with(EAGAIN);
    TAILQ_REMOVE(&events, event, link);
    mock_lower(channel->fd);
    ((struct id *)event->cm.id)->is_reported = true;
    *found = &event->cm;
    return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
    mock_free(event);
    return 0;
}

int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
    for (struct event *event = TAILQ_FIRST(&events); event; event = TAILQ_NEXT(event, link)) {
        if (event->cm.id == id && id->channel)
            mock_lower(id->channel->fd);
        if (event->cm.id == id && channel)
            mock_raise(channel->fd);
    }
    id->channel = channel;
    return 0;
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
    errno = ENODEV;
    if (plugin_rig_mode & MODE_NO_CM)
        return NULL;

    struct rdma_event_channel *channel = mock_new(sizeof *channel);
    channel->fd = mock_event_fd();
    return channel;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
    for (struct id *id = LIST_FIRST(&ids), *next; id; id = next) {
        next = LIST_NEXT(id, link);
        if (id->cm.channel == channel && id->state != ID_IDLE && !id->is_reported)
            rdma_destroy_id(&id->cm);
    }
    close(channel->fd);
    mock_free(channel);
}

/* ---- Between two ids. A packet's tag is its receiver's number, and above that its sender's ----
 */

static struct id *find_id(uint64_t number)
{
    struct id *id = LIST_FIRST(&ids);

    while (id && id->number != (uint32_t)number)
        id = LIST_NEXT(id, link);
    return id;
}

static void send_to_peer(struct id *id, deliver_fn *deliver, const struct rdma_conn_param *param,
                         size_t data_size)
{
    struct message message = {
        param->qp_num, param->responder_resources, param->initiator_depth, {0}};
    size_t size = data_size ? offsetof(struct message, data) + data_size : 0;

    REQUIRE(param->private_data_len <= data_size);
    if (param->private_data)
        memcpy(message.data, param->private_data, param->private_data_len);
    packet_send(deliver, (uint64_t)id->number << 32 | id->peer_number,
                shunt_bytes_of(&message, size), size, -1);
}

static struct id *move(uint64_t tag, enum id_state from, enum id_state to)
{
    struct id *id = find_id(tag);

    if (!id || id->state != from)
        return NULL;
    id->state = to;
    id->peer_number = (uint32_t)(tag >> 32);
    return id;
}

static void take_response(uint64_t tag, shunt_bytes message, int fd)
{
    struct id *id = move(tag, ID_REQUESTED, ID_CONNECTED);

    (void)fd;
    if (id)
        add_event(id, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, message);
}

static void take_readiness(uint64_t tag, shunt_bytes message, int fd)
{
    struct id *id = move(tag, ID_ACCEPTED, ID_CONNECTED);

    (void)fd;
    if (id)
        add_event(id, RDMA_CM_EVENT_ESTABLISHED, 0, message);
}

static void take_end(uint64_t tag, shunt_bytes message, int fd)
{
    struct id *id = find_id(tag);

    (void)fd;
    if (!id || id->state < ID_REQUESTED || id->state == ID_OVER)
        return;
    if (id->state == ID_CONNECTED)
        add_event(id, RDMA_CM_EVENT_DISCONNECTED, 0, (shunt_bytes){0});
    else
        add_event(id, RDMA_CM_EVENT_REJECTED, REJECT_BY_PEER, message);
    id->state = ID_OVER;
}

static struct id *find_listener(const struct rdma_addr *path)
{
    struct id *id = LIST_FIRST(&ids);

    while (id &&
           (id->state != ID_LISTENING || rdma_get_src_port(&id->cm) != path->dst_sin.sin_port))
        id = LIST_NEXT(id, link);
    return id;
}

static void take_request(uint64_t tag, shunt_bytes message, int fd)
{
    struct id *client = find_id(tag >> 32);
    struct id *listener = client ? find_listener(&client->cm.route.addr) : NULL;
    struct rdma_cm_id *made;

    (void)fd;
    if (!listener) {
        if (client && move(tag >> 32, ID_REQUESTED, ID_OVER))
            add_event(client, RDMA_CM_EVENT_REJECTED, REJECT_NO_LISTENER, (shunt_bytes){0});
        return;
    }
    rdma_create_id(listener->cm.channel, &made, NULL, RDMA_PS_TCP);
    REQUIRE(rdma_bind_addr(made, &client->cm.route.addr.dst_addr) == 0);
    made->route.addr.dst_storage = client->cm.route.addr.src_storage;

    struct id *server = (struct id *)made;
    server->state = ID_ARRIVED;
    server->peer_number = client->number;
    add_event(server, RDMA_CM_EVENT_CONNECT_REQUEST, 0, message);
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
    ((struct id *)id)->state = ID_REQUESTED;
    send_to_peer((struct id *)id, take_request, param, REQUEST_DATA);
    return 0;
}

int rdma_accept(struct rdma_cm_id *cm, struct rdma_conn_param *param)
{
    struct id *id = (struct id *)cm;

    if (id->state != ID_ARRIVED)
        return fail_with(EINVAL);
    id->state = ID_ACCEPTED;
    send_to_peer(id, take_response, param, RESPONSE_DATA);
    return 0;
}

int rdma_establish(struct rdma_cm_id *id)
{
    send_to_peer((struct id *)id, take_readiness, &(struct rdma_conn_param){0}, 0);
    return 0;
}

int rdma_notify(struct rdma_cm_id *cm, enum ibv_event_type type)
{
    struct id *id = (struct id *)cm;

    (void)type;
    take_readiness((uint64_t)id->peer_number << 32 | id->number, (shunt_bytes){0}, -1);
    return 0;
}

int rdma_reject(struct rdma_cm_id *cm, const void *data, uint8_t size)
{
    struct id *id = (struct id *)cm;

    if (id->state > ID_REQUESTED && id->state < ID_OVER)
        send_to_peer(id, take_end, &(struct rdma_conn_param){data, .private_data_len = size},
                     REJECT_DATA);
    id->state = ID_OVER;
    return 0;
}

int rdma_disconnect(struct rdma_cm_id *id)
{
    return rdma_reject(id, NULL, 0);
}

/* ---- One id ---- */

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **made, void *context,
                   enum rdma_port_space space)
{
    struct id *id = mock_new(sizeof *id);

    id->cm = (struct rdma_cm_id){.channel = channel, .context = context, .ps = space};
    id->number = mock_next_number();
    LIST_INSERT_HEAD(&ids, id, link);
    *made = &id->cm;
    return 0;
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
    rdma_disconnect(id);
    rdma_migrate_id(id, NULL);
    for (struct event *event = TAILQ_FIRST(&events), *next; event; event = next) {
        next = TAILQ_NEXT(event, link);
        if (event->cm.id == id) {
            TAILQ_REMOVE(&events, event, link);
            mock_free(event);
        }
    }
    LIST_REMOVE((struct id *)id, link);
    mock_free(id);
    return 0;
}

/* It has no IPv6. */
int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
    struct sockaddr_in *own = &id->route.addr.src_sin;

    if (address->sa_family != AF_INET)
        return fail_with(EAFNOSUPPORT);
    memcpy(own, address, sizeof *own);
    own->sin_port = own->sin_port ? own->sin_port : (in_port_t)((struct id *)id)->number;
    id->port_num = mock_port_at(address);
    id->verbs = id->port_num ? mock_shared_context() : NULL;
    return id->verbs || own->sin_addr.s_addr == INADDR_ANY ? 0 : fail_with(ENODEV);
}

__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
    return id->route.addr.src_sin.sin_port;
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
    (void)backlog;
    ((struct id *)id)->state = ID_LISTENING;
    return 0;
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *destination,
                      int timeout)
{
    bool is_there = mock_port_at(destination);

    (void)timeout;
    if (rdma_bind_addr(id, source) != 0)
        return -1;
    memcpy(&id->route.addr.dst_sin, destination, sizeof id->route.addr.dst_sin);
    add_event((struct id *)id, is_there ? RDMA_CM_EVENT_ADDR_RESOLVED : RDMA_CM_EVENT_ADDR_ERROR,
              is_there ? 0 : -ETIMEDOUT, (shunt_bytes){0});
    return 0;
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout)
{
    (void)timeout;
    add_event((struct id *)id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, (shunt_bytes){0});
    return 0;
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *wanted, int *mask)
{
    *mask = IBV_QP_STATE |
            (wanted->qp_state == IBV_QPS_INIT  ? IBV_QP_ACCESS_FLAGS
             : wanted->qp_state == IBV_QPS_RTR ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN
                                               : 0);
    wanted->qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    wanted->path_mtu = IBV_MTU_4096;
    wanted->dest_qp_num = ((struct id *)id)->heard.qp_number;
    return 0;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int name, void *value, size_t size)
{
    (void)id, (void)level, (void)name, (void)value, (void)size;
    return 0;
}

int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
    (void)id, (void)ece;
    return 0;
}

int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
    (void)id;
    *ece = (struct ibv_ece){0};
    return 0;
}

struct ibv_context **rdma_get_devices(int *count)
{
    static struct ibv_context *list[2];

    list[0] = mock_shared_context();
    *count = 1;
    return list;
}

void rdma_free_devices(struct ibv_context **list)
{
    (void)list;
}
