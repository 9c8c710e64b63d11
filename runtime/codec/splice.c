/* Puts detached values back into an encoding, for a receiver to which they are not bulk. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "codec/walk.h"

/* A length that grows: an attachment's, or that of a submessage around one. */
struct edit {
    uint32_t from, to; /* the old length's bytes */
    uint64_t length;
};

struct scan {
    struct walk walk;
    struct shunt_bulk_state *state;
    size_t next; /* the first attachment that has not been found */
    struct edit *edits;
    size_t edit_count, edit_capacity;
    uint64_t growth;
    bool is_out_of_memory;
};

static uint32_t offset_of(const struct scan *scan, const uint8_t *p)
{
    return (uint32_t)(p - scan->state->message);
}

static bool add_edit(struct scan *scan, const uint8_t *from, const uint8_t *to)
{
    if (scan->edit_count == scan->edit_capacity) {
        size_t capacity = 2 * scan->edit_capacity + 8;
        struct edit *edits = realloc(scan->edits, capacity * sizeof *edits);

        scan->is_out_of_memory = !edits;
        if (!edits)
            return false;
        scan->edits = edits;
        scan->edit_capacity = capacity;
    }
    scan->edits[scan->edit_count++] = (struct edit){offset_of(scan, from), offset_of(scan, to), 0};
    return true;
}

/* Sizes add up to less than 2^63, so this cannot wrap for good. */
static void settle_edit(struct scan *scan, struct edit *edit, uint64_t length)
{
    edit->length = length;
    scan->growth += varint_size(length) - (edit->to - edit->from);
}

static bool scan_empty(struct scan *scan, const shunt_field *field, const uint8_t *length,
                       const uint8_t *place)
{
    struct attachment *attachment = &scan->state->attachments[scan->next++];

    attachment->is_bulk = field && field->kind == SHUNT_KIND_BULK;
    if (attachment->is_bulk)
        return true;
    if (!add_edit(scan, length, place))
        return false;
    scan->growth += attachment->size;
    settle_edit(scan, &scan->edits[scan->edit_count - 1], attachment->size);
    return true;
}

static uint8_t *scan_sized(struct walk *walk, const shunt_field *field, uint8_t *p, uint8_t *end,
                           unsigned depth)
{
    struct scan *scan = container_of(walk, struct scan, walk);
    shunt_varint size = shunt_get_size(p, end);
    const struct shunt_bulk_state *state = scan->state;

    if (!size.next)
        return NULL;

    uint8_t *next = size.next + size.value;
    if (scan->next == state->count || state->attachments[scan->next].place > offset_of(scan, next))
        return next;
    if (size.value == 0)
        return state->attachments[scan->next].place == offset_of(scan, next) &&
                       scan_empty(scan, field, p, next)
                   ? next
                   : NULL;

    const shunt_message_type *inner =
        field && field->kind == SHUNT_KIND_MESSAGE ? field->message : NULL;
    size_t edit = scan->edit_count;
    uint64_t before = scan->growth;
    if (!add_edit(scan, p, size.next) ||
        walk_fields(walk, inner, size.next, next, depth + 1) != next)
        return NULL;
    if (scan->edit_count == edit + 1)
        scan->edit_count = edit;
    else
        settle_edit(scan, &scan->edits[edit], size.value + scan->growth - before);
    return next;
}

/* Writes the new encoding but for the attachments' bytes, and moves the places along. */
static void apply_edits(const struct scan *scan, uint8_t *out)
{
    struct shunt_bulk_state *state = scan->state;
    struct attachment *attachment = state->attachments, *last = attachment + state->count;
    uint8_t *p = out;
    size_t done = 0;

    for (size_t i = 0; i <= scan->edit_count; i++) {
        const struct edit *edit = i < scan->edit_count ? &scan->edits[i] : NULL;
        size_t stop = edit ? edit->from : state->message_size;

        for (; attachment < last && attachment->place <= stop; attachment++)
            attachment->place = (uint32_t)(attachment->place - done + (size_t)(p - out));
        p = mempcpy(p, state->message + done, stop - done);
        if (!edit)
            break;
        p = shunt_store_varint(p, edit->length);
        done = edit->to;
        if (attachment < last && attachment->place == done) {
            attachment->place = (uint32_t)(p - out);
            attachment++->data = p;
            p += edit->length;
        }
    }
    memset(p, 0, SHUNT_DECODE_SLACK);
    state->message = out;
    state->message_size = (size_t)(p - out);
}

static shunt_status make_room(const shunt_message_type *type, const struct scan *scan,
                              size_t max_size, uint8_t **spliced)
{
    uint64_t size = scan->state->message_size + scan->growth;

    if (size > max_size)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "a %s of %" PRIu64 " bytes is past the limit of %zu: its sender's bulk "
                           "fields count, since they are not marked (shunt.bulk) here; mark them, "
                           "or raise SHUNT_MAX_MESSAGE at both ends",
                           type->name, size, max_size);
    *spliced = malloc(size + SHUNT_DECODE_SLACK);
    if (!*spliced)
        return error_no_memory();
    apply_edits(scan, *spliced);
    return SHUNT_OK;
}

shunt_status codec_splice(const shunt_message_type *type, struct shunt_bulk_state *state,
                          size_t max_size, uint8_t **spliced)
{
    struct scan scan = {{scan_sized}, .state = state};
    uint8_t *end = state->message + state->message_size;
    shunt_status status = SHUNT_OK;

    *spliced = NULL;
    if (walk_fields(&scan.walk, type, state->message, end, 0) != end || scan.next < state->count)
        status =
            scan.is_out_of_memory
                ? error_no_memory()
                : shunt_error(SHUNT_INVALID_ARGUMENT,
                              "cannot decode %s: it is malformed, or has no place for its bulk",
                              type->name);
    else if (scan.edit_count > 0)
        status = make_room(type, &scan, max_size, spliced);
    free(scan.edits);
    return status;
}
