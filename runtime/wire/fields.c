#include "wire/fields.h"

#include <assert.h>

#include "base/text.h"

enum {
    TEXT_MAX = 600
};

struct field_header {
    uint16_t tag, size;
};

void fields_start(struct fields *fields, enum frame_type type)
{
    fields->type = (uint8_t)type;
    fields->size = 0;
}

void fields_add(struct fields *fields, enum field_tag tag, const void *value, size_t size)
{
    struct field_header header = {(uint16_t)tag, (uint16_t)size};

    assert(sizeof header + size <= sizeof fields->bytes - fields->size);
    memcpy(fields->bytes + fields->size, &header, sizeof header);
    memcpy(fields->bytes + fields->size + sizeof header, value, size);
    fields->size += sizeof header + size;
}

void fields_add_number(struct fields *fields, enum field_tag tag, uint64_t value)
{
    fields_add(fields, tag, &value, sizeof value);
}

void fields_add_text(struct fields *fields, enum field_tag tag, const char *text)
{
    fields_add(fields, tag, text, strnlen(text, TEXT_MAX));
}

void fields_compose_refusal(struct fields *fields, shunt_status status, const char *reason)
{
    fields_start(fields, FRAME_REFUSE);
    fields_add_number(fields, FIELD_STATUS, status);
    fields_add_text(fields, FIELD_REASON, reason);
}

bool fields_write(const struct fields *fields, shunt_lane *lane)
{
    return lane_write(lane, (struct frame_header){.type = fields->type}, fields->bytes,
                      fields->size);
}

bool fields_send(const struct fields *fields, shunt_lane *lane)
{
    bool is_written = fields_write(fields, lane);

    lane->ops->flush(lane);
    return is_written;
}

static struct field_header header_at(const struct fields *fields, size_t at)
{
    struct field_header header;

    memcpy(&header, fields->bytes + at, sizeof header);
    return header;
}

bool fields_read(struct fields *fields, const void *frame, size_t size)
{
    size_t at = 0;

    if (size < FRAME_HEADER_SIZE || size > SHUNT_LANE_MIN_FRAME)
        return false;
    fields->type = frame_read_header(frame).type;
    fields->size = size - FRAME_HEADER_SIZE;
    memcpy(fields->bytes, (const uint8_t *)frame + FRAME_HEADER_SIZE, fields->size);
    while (at + sizeof(struct field_header) <= fields->size)
        at += sizeof(struct field_header) + header_at(fields, at).size;
    return at == fields->size;
}

shunt_bytes fields_get(const struct fields *fields, enum field_tag tag)
{
    for (size_t at = 0; at < fields->size;) {
        struct field_header header = header_at(fields, at);

        at += sizeof header;
        if (header.tag == tag)
            return shunt_bytes_of(fields->bytes + at, header.size);
        at += header.size;
    }
    return shunt_bytes_of(NULL, 0);
}

bool fields_get_number(const struct fields *fields, enum field_tag tag, uint64_t *value)
{
    shunt_bytes field = fields_get(fields, tag);

    if (field.size == sizeof *value)
        memcpy(value, field.data, sizeof *value);
    return field.size == sizeof *value;
}

void fields_get_text(const struct fields *fields, enum field_tag tag, char *text, size_t capacity)
{
    shunt_bytes field = fields_get(fields, tag);

    text_escape(text, capacity, field.data, field.size);
}

bool fields_have_secret(const struct fields *fields, enum field_tag tag,
                        const uint8_t secret[SECRET_SIZE])
{
    shunt_bytes field = fields_get(fields, tag);
    volatile uint8_t difference = 0;

    if (field.size != SECRET_SIZE)
        return false;
    for (size_t i = 0; i < SECRET_SIZE; i++)
        difference |= field.data[i] ^ secret[i];
    return difference == 0;
}
