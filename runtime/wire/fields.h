/* The body of a handshake frame: fields of a uint16 tag, a uint16 size and a value. */
#ifndef WIRE_FIELDS_H
#define WIRE_FIELDS_H

#include "wire/lane.h"

/* Readers skip tags that they do not know. */
enum field_tag {
    FIELD_OLDEST_VERSION = 1,
    FIELD_NEWEST_VERSION = 2,
    FIELD_MAX_MESSAGE = 3,
    FIELD_STREAM_WINDOW = 4,
    FIELD_MAX_CALLS = 5,
    FIELD_CLOCK = 6,
    FIELD_BOOT_ID = 7,
    FIELD_PID = 8,
    FIELD_PID_NAMESPACE = 9,
    FIELD_NET_NAMESPACE = 10,
    FIELD_TIME_NAMESPACE = 11,
    FIELD_LANE = 12,
    FIELD_REASON = 13,
    FIELD_STATUS = 14,
    FIELD_OFFER = 15,
    FIELD_CLIENT_SECRET = 16,
    FIELD_SERVER_SECRET = 17,
    FIELD_IN_THE_CLEAR = 18,
    FIELD_KEEPS_TLS = 19,
    FIELD_TAKES_NOTES = 20,
    FIELD_NOTE = 21,
};

enum {
    SECRET_SIZE = 16
};

/* A handshake frame in private memory, being written or read. */
struct fields {
    uint8_t type; /* enum frame_type */
    size_t size;
    uint8_t bytes[SHUNT_LANE_MIN_FRAME - FRAME_HEADER_SIZE];
};

void fields_start(struct fields *fields, enum frame_type type);

/* What Shunt adds always fits. */
void fields_add(struct fields *fields, enum field_tag tag, const void *value, size_t size);
void fields_add_number(struct fields *fields, enum field_tag tag, uint64_t value);
void fields_add_text(struct fields *fields, enum field_tag tag, const char *text);

/* A whole REFUSE. */
void fields_compose_refusal(struct fields *fields, shunt_status status, const char *reason);

/* Commits the frame. False if the lane has no room. */
bool fields_write(const struct fields *fields, shunt_lane *lane);

/* The same, and flushes. */
bool fields_send(const struct fields *fields, shunt_lane *lane);

/* Copies a peer's frame. False if it is too long or its fields do not add up. */
bool fields_read(struct fields *fields, const void *frame, size_t size);

/* `data` is NULL if the field is absent. */
shunt_bytes fields_get(const struct fields *fields, enum field_tag tag);

/* False, and `*value` is left alone, unless it is there as a uint64. */
bool fields_get_number(const struct fields *fields, enum field_tag tag, uint64_t *value);

/* Escaped; empty if absent. */
void fields_get_text(const struct fields *fields, enum field_tag tag, char *text, size_t capacity);

/* Compares in constant time. */
bool fields_have_secret(const struct fields *fields, enum field_tag tag,
                        const uint8_t secret[SECRET_SIZE]);

#endif
