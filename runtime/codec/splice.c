/* Puts detached values back into an encoding, for a receiver to which they are not bulk. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "codec/detached.h"
#include "codec/fields.h"

/* A length that grows: an attachment's, or that of a submessage around one. */
struct edit {
    uint32_t from, to; /* the old length's bytes */
    uint64_t length;
};

struct survey {
    struct shunt_bulk_state *state;
    size_t next; /* the first attachment that has not been found */
    struct edit *edits;
    size_t edit_count, edit_capacity;
    uint64_t growth;
    bool is_out_of_memory;
};

static uint8_t *survey_fields(struct survey *survey, const shunt_message_type *type, uint8_t *p,
                              uint8_t *end, unsigned depth);

static uint32_t offset_of(const struct survey *survey, const uint8_t *p)
{
    return (uint32_t)(p - survey->state->message);
}

static bool add_edit(struct survey *survey, const uint8_t *from, const uint8_t *to)
{
    if (survey->edit_count == survey->edit_capacity) {
        size_t capacity = 2 * survey->edit_capacity + 8;
        struct edit *edits = realloc(survey->edits, capacity * sizeof *edits);

        survey->is_out_of_memory = !edits;
        if (!edits)
            return false;
        survey->edits = edits;
        survey->edit_capacity = capacity;
    }
    survey->edits[survey->edit_count++] =
        (struct edit){offset_of(survey, from), offset_of(survey, to), 0};
    return true;
}

/* Sizes add up to less than 2^63, so this cannot wrap for good. */
static void settle_edit(struct survey *survey, struct edit *edit, uint64_t length)
{
    edit->length = length;
    survey->growth += varint_size(length) - (edit->to - edit->from);
}

static bool survey_empty(struct survey *survey, const shunt_field *field, const uint8_t *length,
                         const uint8_t *place)
{
    struct attachment *attachment = &survey->state->attachments[survey->next++];

    attachment->is_bulk = field && field->kind == SHUNT_KIND_BULK;
    if (attachment->is_bulk)
        return true;
    if (!add_edit(survey, length, place))
        return false;
    survey->growth += attachment->size;
    settle_edit(survey, &survey->edits[survey->edit_count - 1], attachment->size);
    return true;
}

static uint8_t *survey_sized(struct survey *survey, const shunt_field *field, uint8_t *p,
                             uint8_t *end, unsigned depth)
{
    shunt_varint size = shunt_get_size(p, end);
    const struct shunt_bulk_state *state = survey->state;

    if (!size.next)
        return NULL;

    uint8_t *next = size.next + size.value;
    if (survey->next == state->count ||
        state->attachments[survey->next].place > offset_of(survey, next))
        return next;
    if (size.value == 0)
        return state->attachments[survey->next].place == offset_of(survey, next) &&
                       survey_empty(survey, field, p, next)
                   ? next
                   : NULL;

    const shunt_message_type *inner =
        field && field->kind == SHUNT_KIND_MESSAGE ? field->message : NULL;
    size_t edit = survey->edit_count;
    uint64_t before = survey->growth;
    if (!add_edit(survey, p, size.next) ||
        survey_fields(survey, inner, size.next, next, depth + 1) != next)
        return NULL;
    if (survey->edit_count == edit + 1)
        survey->edit_count = edit;
    else
        settle_edit(survey, &survey->edits[edit], size.value + survey->growth - before);
    return next;
}

/* Reads up to `end`, or to just after the end of a group. NULL if the encoding is malformed. */
static uint8_t *survey_fields(struct survey *survey, const shunt_message_type *type, uint8_t *p,
                              uint8_t *end, unsigned depth)
{
    while (p && p < end && depth <= SHUNT_MAX_DEPTH) {
        shunt_varint key = shunt_get_varint(p);
        const shunt_field *field = type ? type_find_field(type, (uint32_t)key.value >> 3) : NULL;
        unsigned wire = key.value & 7;

        if (!key.next || key.next > end || key.value > UINT32_MAX || wire > WIRE_FIXED32)
            return NULL;
        if (wire == WIRE_GROUP_END)
            return key.next;
        if (wire == WIRE_SIZED)
            p = survey_sized(survey, field, key.next, end, depth);
        else if (wire == WIRE_GROUP)
            p = survey_fields(survey,
                              field && field->kind == SHUNT_KIND_GROUP ? field->message : NULL,
                              key.next, end, depth + 1);
        else if (wire == WIRE_VARINT)
            p = shunt_get_varint(key.next).next;
        else
            p = key.next + (wire == WIRE_FIXED64 ? 8 : 4);
    }
    return p == end ? p : NULL;
}

/* Writes the new encoding but for the attachments' bytes, and moves the places along. */
static void apply_edits(const struct survey *survey, uint8_t *out)
{
    struct shunt_bulk_state *state = survey->state;
    struct attachment *attachment = state->attachments, *last = attachment + state->count;
    uint8_t *p = out;
    size_t done = 0;

    for (size_t i = 0; i <= survey->edit_count; i++) {
        const struct edit *edit = i < survey->edit_count ? &survey->edits[i] : NULL;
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

static shunt_status make_room(const shunt_message_type *type, const struct survey *survey,
                              size_t max_size, uint8_t **spliced)
{
    uint64_t size = survey->state->message_size + survey->growth;

    if (size > max_size)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "a %s of %" PRIu64 " bytes is past the limit of %zu: its sender's bulk "
                           "fields count, since they are not marked (shunt.bulk) here; mark them, "
                           "or raise SHUNT_MAX_MESSAGE at both ends",
                           type->name, size, max_size);
    *spliced = malloc(size + SHUNT_DECODE_SLACK);
    if (!*spliced)
        return error_no_memory();
    apply_edits(survey, *spliced);
    return SHUNT_OK;
}

shunt_status codec_splice(const shunt_message_type *type, struct shunt_bulk_state *state,
                          size_t max_size, uint8_t **spliced)
{
    struct survey survey = {.state = state};
    uint8_t *end = state->message + state->message_size;
    shunt_status status = SHUNT_OK;

    *spliced = NULL;
    if (survey_fields(&survey, type, state->message, end, 0) != end || survey.next < state->count)
        status =
            survey.is_out_of_memory
                ? error_no_memory()
                : shunt_error(SHUNT_INVALID_ARGUMENT,
                              "cannot decode %s: it is malformed, or has no place for its bulk",
                              type->name);
    else if (survey.edit_count > 0)
        status = make_room(type, &survey, max_size, spliced);
    free(survey.edits);
    return status;
}
