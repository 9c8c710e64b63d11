/* The sender's half of a bulk_conn: it answers each PULL with a piece of a bulk_tx. */
#ifndef BULK_TX_PROTO_H
#define BULK_TX_PROTO_H

#include "bulk/bulk_conn.h"
#include "bulk/bulk_tx.h"

struct bulk_tx *tx_proto_find(const struct bulk_conn *bulk_conn, uint32_t id);

/* False if the frame is malformed. */
bool tx_proto_on_pull(struct bulk_conn *bulk_conn, const struct inbound *pull);
void tx_proto_on_done(struct bulk_conn *bulk_conn, struct frame_header done);
void tx_proto_on_return(struct bulk_conn *bulk_conn, uint32_t id);

/* Grants the start of a bulk_tx that has just been posted, if the receiver's wish stands. */
void tx_proto_grant_ahead(struct bulk_tx *tx);

/* The receiver will not use that grant, or has stopped. */
void tx_proto_retire_ahead(struct bulk_tx *tx);

/* Withdraws a posted bulk_tx and tells its owner, as soon as none of its pieces is retiring. */
void tx_proto_take_back(struct bulk_tx *tx);

/* The bulk_conn's sender writes DATA with this. */
size_t tx_proto_produce(struct send_queue *sendq, shunt_lane *lane);

/* Fails the pieces of a posted bulk_tx. Afterwards nothing reads its memory. */
void tx_proto_end_pieces(struct bulk_tx *tx);

/*
 * Takes back the bulk_txs that have been idle since the last call. Whether others may yet expire.
 */
bool tx_proto_expire(struct bulk_conn *bulk_conn);

/* When the connection closes: ends all pieces at once, and later tells the bulk_txs' owners. */
void tx_proto_stop(struct bulk_conn *bulk_conn);
void tx_proto_return_all(struct bulk_conn *bulk_conn);

#endif
