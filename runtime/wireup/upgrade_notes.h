/*
 * Notes between the two ends of a lane that is being added, carried by the first lane as further
 * OFFER frames. An ASK, and then its OFFER, say whether that end's transport takes them.
 */
#ifndef WIREUP_UPGRADE_NOTES_H
#define WIREUP_UPGRADE_NOTES_H

#include "wire/fields.h"

/* `upgrade` may be NULL. */
static inline void upgrade_notes_announce(struct fields *frame, const shunt_upgrade_ops *upgrade)
{
    if (upgrade && upgrade->note)
        fields_add_number(frame, FIELD_TAKES_NOTES, 1);
}

static inline bool upgrade_notes_are_agreed(const struct fields *frame,
                                            const shunt_upgrade_ops *upgrade)
{
    return upgrade->note && fields_get(frame, FIELD_TAKES_NOTES).data;
}

/* If the first lane has no room, the other's deadline ends the attempt. */
static inline void upgrade_note_send(shunt_lane *first, const void *data, size_t size)
{
    struct fields frame;

    if (!first || size > SHUNT_OFFER_MAX)
        return;
    fields_start(&frame, FRAME_OFFER);
    fields_add(&frame, FIELD_NOTE, data, size);
    fields_send(&frame, first);
}

/* False if the frame is no note. One whose lane has been given up, and so is NULL, is dropped. */
static inline bool upgrade_note_take(const struct fields *frame, const shunt_upgrade_ops *upgrade,
                                     shunt_lane *lane, const shunt_peer *peer)
{
    shunt_bytes note = fields_get(frame, FIELD_NOTE);

    if (frame->type != FRAME_OFFER || !note.data)
        return false;
    if (lane && peer->takes_notes)
        upgrade->note(lane, peer, note.data, note.size);
    return true;
}

#endif
