/* The types and methods whose messages are shunt_encoded. */
#ifndef CODEC_ENCODED_H
#define CODEC_ENCODED_H

#include <shunt/dynamic.h>

struct encoded_type {
    shunt_message_type type;
    shunt_encoded defaults;
    shunt_field fields[SHUNT_ENCODED_BULK_MAX];
};

/* With no bulk. The name and the file, which may be NULL, must outlive it. */
void encoded_type_init(struct encoded_type *type, const char *name, const shunt_file *file);

/* In the order of their numbers. False if it has no room. */
bool encoded_type_add_bulk(struct encoded_type *type, const char *name, uint32_t number);

/*
 * The type whose fields a message is written with, when it is sent as a `type`: its own, unless
 * `type` has no bulk. NULL, with the thread's error text, if that has no field for some values.
 */
const shunt_message_type *encoded_type_to_write(const shunt_message_type *type,
                                                const shunt_encoded *message);

/* The type of messages that nothing describes. */
extern const struct encoded_type encoded_raw_type;

shunt_method encoded_method(const char *name, uint32_t flags, const shunt_message_type *request,
                            const shunt_message_type *reply);

#endif
