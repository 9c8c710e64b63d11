/* Setting lanes up: as a first lane, or offered to a client that came another way. */
#ifndef TRANSPORTS_RDMA_SETUP_H
#define TRANSPORTS_RDMA_SETUP_H

#include "rdma/rc/addresses.h"
#include "rdma/rc/lane.h"

/* Begins to connect, by a local address that can reach one of `destinations`. */
shunt_status rc_dial(struct rc_context *context, const struct destination *destinations,
                     size_t count, const uint8_t *token, bool is_last_choice, shunt_lane **lane);

/* Binds a new id and listens. An IPv6 wildcard covers IPv4. */
shunt_status rc_start_listening(shunt_host *host, struct rdma_event_channel *channel,
                                const struct sockaddr *address, struct rdma_cm_id **id);

/* Starts the context's `offer_listener`, unless it has one. */
shunt_status rc_listen_for_offers(struct rc_context *context);

/* The tables' functions. */
shunt_status rc_listen(void *context, const struct sockaddr *address, socklen_t length,
                       shunt_listener **listener);
void rc_pause(shunt_listener *listener, bool paused);
void rc_unlisten(shunt_listener *listener);
shunt_status rc_adopt(void *context, void *incoming, shunt_lane **lane);
void rc_reject(void *incoming);
shunt_status rc_connect(void *context, const struct sockaddr *address, socklen_t length,
                        shunt_lane **lane);
shunt_status rc_offer(void *context, const shunt_peer *peer, uint8_t offer[SHUNT_OFFER_MAX],
                      size_t *size, shunt_lane **lane);
shunt_status rc_join(void *context, const shunt_peer *peer, const uint8_t *offer, size_t size,
                     shunt_lane **lane);

#endif
