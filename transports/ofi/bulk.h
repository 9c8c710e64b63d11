/* Between the two sides of bulk by fi_read. */
#ifndef OFI_BULK_H
#define OFI_BULK_H

#include "ofi/lane.h"

enum {
    OFI_WISH_DEVICE_READS = 1, /* in a wish's second byte, if it has one */

    OFI_NOTE_REVOKED = 1,
    OFI_NOTE_RELEASED = 2,
};

struct ofi_ticket {
    uint64_t serial, address, key;
};

/* ---- bulk.c ---- */

void ofi_send_note(struct ofi_lane *lane, uint64_t kind, uint64_t serial);

/* Whether a lane that has `count` pieces in this direction can take one more, of `span`. */
shunt_status ofi_check_piece(struct ofi_lane *lane, const shunt_span *span, unsigned count);

/* As far as this end can tell. */
bool ofi_reads_by_device(const struct ofi_lane *lane);

/* ---- grants.c ---- */

shunt_status ofi_grant_piece(void *lane, shunt_grant *grant, const uint8_t *wish, size_t wish_size,
                             uint8_t ticket[SHUNT_TICKET_MAX], size_t *ticket_size);
void ofi_revoke_piece(void *lane, shunt_grant *grant);
void ofi_on_released(struct ofi_lane *lane, uint64_t serial);

#endif
