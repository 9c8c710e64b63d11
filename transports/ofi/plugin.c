/* The transport's tables, and how the two ends meet. */
#include <ctype.h>

#include "ofi/choice.h"
#include "ofi/lane.h"
#include "secrets.h"

enum {
    VERSION = 1,
    OFFER_KEEPS_ADDRESSES = 1,
};

/* For a client that has another lane to try. */
#define JOIN_TIMEOUT SHUNT_SECOND

struct context {
    shunt_host *host;
    struct ofi_infos infos;
    SLIST_HEAD(, ofi_port) ports;
    shunt_alarm spent;
};

/* The server's endpoint name follows, and then perhaps a byte of OFFER_* flags. */
struct offer {
    uint32_t version, slot;
    uint64_t token;
    struct ofi_choice choice;
    uint32_t name_size;
};

static struct ofi_port *port_for(struct context *context, struct fi_info *info)
{
    struct ofi_port *port = SLIST_FIRST(&context->ports);

    while (port && (port->info != info || port->is_retired))
        port = SLIST_NEXT(port, link);
    if (!port && (port = ofi_port_open(context->host, info, &context->spent)))
        SLIST_INSERT_HEAD(&context->ports, port, link);
    return port;
}

static void close_spent_ports(shunt_alarm *alarm)
{
    struct context *context = container_of(alarm, struct context, spent);

    for (struct ofi_port **at = &SLIST_FIRST(&context->ports), *port; (port = *at);) {
        if (ofi_port_is_spent(port)) {
            *at = SLIST_NEXT(port, link);
            ofi_port_close(port);
        } else {
            at = &SLIST_NEXT(port, link);
        }
    }
}

static int share_socket(shunt_host *host, shunt_lane *first)
{
    if (!HAS_FUNCTION(first->ops, share_socket)) {
        host->error(SHUNT_UNAVAILABLE, "it needs a connection made by tcp; set SHUNT_WIREUP=tcp");
        return -1;
    }
    return first->ops->share_socket(first);
}

/* NULL with the last error. */
static struct ofi_lane *make_lane(struct context *context, const shunt_peer *peer,
                                  const struct ofi_choice *servers)
{
    struct sockaddr_storage local = {0};
    int oob = share_socket(context->host, peer->first_lane);

    if (oob < 0)
        return NULL;
    getsockname(oob, (struct sockaddr *)&local, &(socklen_t){sizeof local});

    struct fi_info *info = ofi_choose(&context->infos, context->host, &local, servers);
    struct ofi_port *port = info ? port_for(context, info) : NULL;
    if (port)
        return ofi_lane_new(port, oob);
    close(oob);
    return NULL;
}

static shunt_status make_offer(void *opaque, const shunt_peer *peer, uint8_t out[SHUNT_OFFER_MAX],
                               size_t *size, shunt_lane **made)
{
    struct context *context = opaque;
    struct offer offer = {.version = VERSION};

    if (!fill_randomly(&offer.token, sizeof offer.token))
        return context->host->system_error(errno, "the server has no random numbers");

    struct ofi_lane *lane = make_lane(context, peer, NULL);
    if (!lane)
        return context->host->error(SHUNT_UNAVAILABLE, "on the server, %s",
                                    context->host->last_error());

    const struct ofi_port *port = lane->port;
    lane->is_server = true;
    lane->token = offer.token;
    offer.slot = lane->slot;
    snprintf(offer.choice.provider, OFI_TEXT_MAX, "%s", port->info->fabric_attr->prov_name);
    snprintf(offer.choice.fabric, OFI_TEXT_MAX, "%s", port->info->fabric_attr->name);
    offer.choice.address_format = port->info->addr_format;
    offer.name_size = (uint32_t)port->name_size;
    memcpy(out, &offer, sizeof offer);
    memcpy(out + sizeof offer, port->name, port->name_size);
    *size = sizeof offer + port->name_size;
    out[(*size)++] = OFFER_KEEPS_ADDRESSES;
    *made = &lane->lane;
    return SHUNT_OK;
}

static bool is_plain_text(const char text[OFI_TEXT_MAX])
{
    size_t size = 0;

    while (size < OFI_TEXT_MAX && isprint((unsigned char)text[size]))
        size++;
    return size < OFI_TEXT_MAX && !text[size];
}

static shunt_status join(void *opaque, const shunt_peer *peer, const uint8_t *given, size_t size,
                         shunt_lane **made)
{
    struct context *context = opaque;
    struct offer offer = {0};

    memcpy(&offer, given, min_size(size, sizeof offer));
    if (size < sizeof offer || offer.version != VERSION || offer.name_size > size - sizeof offer ||
        !is_plain_text(offer.choice.provider) || !is_plain_text(offer.choice.fabric))
        return context->host->error(SHUNT_UNAVAILABLE, "the server's offer is of an unknown kind");

    size_t flags_at = sizeof offer + offer.name_size;
    bool keeps_addresses = size > flags_at && (given[flags_at] & OFFER_KEEPS_ADDRESSES);
    struct ofi_lane *lane = make_lane(context, peer, &offer.choice);
    if (!lane)
        return SHUNT_UNAVAILABLE;
    lane->token = offer.token;
    lane->peer_slot = offer.slot;
    lane->peer = ofi_peer_get(lane->port, given + sizeof offer, offer.name_size, keeps_addresses);
    if (!lane->peer || ofi_introduce(lane, keeps_addresses) != SHUNT_OK) {
        ofi_lane_free(lane);
        return SHUNT_UNAVAILABLE;
    }
    if (!peer->last_choice)
        ofi_lane_fail_after(lane, JOIN_TIMEOUT, "the server did not answer on the fabric in 1 s");
    *made = &lane->lane;
    return SHUNT_OK;
}

static shunt_status open_context(shunt_host *host, void **opaque)
{
    shunt_status status = ofi_library_load(host);

    if (status != SHUNT_OK)
        return status;

    struct context *context = calloc(1, sizeof *context);
    if (!context)
        return out_of_memory(host);
    context->host = host;
    context->spent.ring = close_spent_ports;
    status = ofi_infos_open(&context->infos, host);
    if (status == SHUNT_OK)
        *opaque = context;
    else
        free(context);
    return status;
}

static void close_context(void *opaque)
{
    struct context *context = opaque;
    struct ofi_port *port;

    while ((port = SLIST_FIRST(&context->ports))) {
        SLIST_REMOVE_HEAD(&context->ports, link);
        ofi_port_close(port);
    }
    context->host->alarm_stop(context->host, &context->spent);
    ofi_infos_close(&context->infos);
    free(context);
}

static const shunt_upgrade_ops upgrade = {
    .size = sizeof upgrade, .offer = make_offer, .join = join};

static shunt_status describe(shunt_host *host, void *opaque, shunt_report *report)
{
    const struct context *context = opaque;
    const struct fi_info *best =
        context ? ofi_choose(&context->infos, host, &(struct sockaddr_storage){0}, NULL) : NULL;

    if (!best)
        return SHUNT_UNAVAILABLE;
    report->add(report, "provider", best->fabric_attr->prov_name,
                "on %s, unless the listen address names another domain", best->domain_attr->name);
    return SHUNT_OK;
}

const shunt_transport shunt_plugin = {
    .size = sizeof shunt_plugin,
    .abi = SHUNT_TRANSPORT_ABI,
    .name = "ofi",
    .open = open_context,
    .close = close_context,
    .upgrade = &upgrade,
    .bulk = &ofi_bulk_ops,
    .describe = describe,
};
