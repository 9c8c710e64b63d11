/*
 * Messages of any type: their descriptors, and the codec. A `.shunt.h` file wraps these functions
 * in typed ones with the same contracts. Any thread; a failure sets shunt_last_error().
 * Unlike calls, these read bulk fields with the CPU, so only printing may be given GPU memory.
 */
#ifndef SHUNT_MESSAGE_H
#define SHUNT_MESSAGE_H

#include <shunt/arena.h>
#include <shunt/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The newest generated code that this runtime can run. It runs all older code too. */
#define SHUNT_GENERATED_VERSION 1

/** Generated code refers to the one of its version, so it does not load with an older library. */
SHUNT_API extern const char shunt_runs_generated_code_1;

/** How many levels of submessages a message may have. */
#define SHUNT_MAX_DEPTH 100
/** The largest encoding that protobuf allows. */
#define SHUNT_MAX_ENCODED_SIZE ((size_t)INT32_MAX)
/** The writable bytes that must follow the input of shunt_message_decode_in_place(). */
#define SHUNT_DECODE_SLACK 16

/** The type of a field's values. Up to SINT64 the numbers are those of descriptor.proto. */
typedef enum shunt_kind {
    SHUNT_KIND_DOUBLE = 1,
    SHUNT_KIND_FLOAT,
    SHUNT_KIND_INT64,
    SHUNT_KIND_UINT64,
    SHUNT_KIND_INT32,
    SHUNT_KIND_FIXED64,
    SHUNT_KIND_FIXED32,
    SHUNT_KIND_BOOL,
    SHUNT_KIND_STRING,
    SHUNT_KIND_GROUP,
    SHUNT_KIND_MESSAGE,
    SHUNT_KIND_BYTES,
    SHUNT_KIND_UINT32,
    SHUNT_KIND_ENUM,
    SHUNT_KIND_SFIXED32,
    SHUNT_KIND_SFIXED64,
    SHUNT_KIND_SINT32,
    SHUNT_KIND_SINT64,
    SHUNT_KIND_BULK, /**< bytes on the wire, shunt_bulk in memory */
} shunt_kind;

/** How a field lies in its struct, and what a shunt_field's `aux_offset` locates. */
typedef enum shunt_shape {
    SHUNT_SHAPE_PLAIN,    /**< present unless zero, empty or NULL */
    SHUNT_SHAPE_ALWAYS,   /**< a map entry's key or value */
    SHUNT_SHAPE_OPTIONAL, /**< aux: its `has_` flag */
    SHUNT_SHAPE_REQUIRED, /**< aux: a flag that only the decoder uses */
    SHUNT_SHAPE_ONEOF,    /**< aux: the uint32_t case, which holds a field number */
    SHUNT_SHAPE_REPEATED, /**< {items, count} */
    SHUNT_SHAPE_MAP,      /**< {items, count} of entries; aux: the index of a decoded map */
} shunt_shape;

enum {
    SHUNT_FIELD_PACKED = 1 << 0,
    SHUNT_FIELD_UTF8 = 1 << 1, /**< a string that is refused unless it is valid UTF-8 */
};

enum {
    SHUNT_TYPE_MAP_ENTRY = 1 << 0,
    SHUNT_TYPE_HAS_REQUIRED = 1 << 1, /**< at any depth */
    SHUNT_TYPE_HAS_BULK = 1 << 2,     /**< at any depth */
    SHUNT_TYPE_ENCODED = 1 << 3,      /**< its messages are shunt_encoded; see <shunt/dynamic.h> */
};

typedef struct shunt_enum_value {
    const char *name;
    int32_t number;
} shunt_enum_value;

typedef struct shunt_enum_type {
    const char *name;               /**< "kv.Color" */
    const shunt_enum_value *values; /**< by number; aliases in the order of the file */
    uint32_t value_count;
    bool closed; /**< a number that is not listed decodes as an unknown field */
} shunt_enum_type;

typedef struct shunt_field {
    const char *name;
    const struct shunt_message_type *message; /**< for MESSAGE and GROUP */
    const shunt_enum_type *enumeration;       /**< for ENUM */
    uint32_t number;
    uint32_t offset;
    uint32_t aux_offset;
    uint8_t kind;  /**< shunt_kind */
    uint8_t shape; /**< shunt_shape */
    uint8_t flags; /**< SHUNT_FIELD_* */
} shunt_field;

/** The schema of one .proto file, for programs that reflect on it. */
typedef struct shunt_file {
    const char *name;                        /**< "a/kv.proto" */
    shunt_bytes descriptor;                  /**< an encoded google.protobuf.FileDescriptorProto */
    const struct shunt_file *const *imports; /**< the files whose types it uses */
    size_t import_count;
    const char *runtime; /**< see shunt_runs_generated_code_1 */
} shunt_file;

struct shunt_encoder;
struct shunt_decoder;

/** Describes one message type. shuntc writes these; kv.PutRequest's is `kv_PutRequest_type`. */
typedef struct shunt_message_type {
    /** Shunt's own: see <shunt/wire.h>. */
    uint8_t *(*write)(struct shunt_encoder *e, const void *message, uint8_t *p, uint8_t *end);
    uint8_t *(*read)(struct shunt_decoder *d, void *message, uint8_t *p, uint8_t *end);

    const void *defaults;      /**< the message that decoding no bytes gives */
    uint32_t size;             /**< of the struct */
    uint32_t flags;            /**< SHUNT_TYPE_* */
    const char *name;          /**< "kv.PutRequest" */
    const shunt_field *fields; /**< by number */
    uint32_t field_count;
    uint32_t unknown_offset; /**< of `_unknown`, which a map entry does not have */
    const shunt_file *file;
} shunt_message_type;

/** The index that makes `_find` fast on a decoded map. */
typedef struct shunt_map_index shunt_map_index;

/** Zero in a member asks for its default. */
typedef struct shunt_decode_options {
    size_t size;       /**< sizeof(shunt_decode_options) */
    size_t max_memory; /**< for the decoded structs; default 1 MiB plus 64 times the input */
} shunt_decode_options;

/** The size of the encoding, or SIZE_MAX for a message that shunt_message_encode() refuses. */
SHUNT_API size_t shunt_message_encoded_size(const shunt_message_type *type, const void *message);

/**
 * Encodes into `out`, in one pass, and sets `*size`. RESOURCE_EXHAUSTED if `capacity` is too small,
 * and then `*size` is what it takes. INVALID_ARGUMENT for a string that is not UTF-8, a missing
 * required submessage, or a message beyond SHUNT_MAX_DEPTH or SHUNT_MAX_ENCODED_SIZE. Any of the
 * `capacity` bytes may be overwritten.
 */
SHUNT_API shunt_status shunt_message_encode(const shunt_message_type *type, const void *message,
                                            void *out, size_t capacity, size_t *size);

/**
 * Decodes a message that lives in `arena` and does not refer to `data`. `options` may be NULL.
 * INVALID_ARGUMENT for malformed input, RESOURCE_EXHAUSTED past the memory limit; `*message` is
 * then NULL.
 */
SHUNT_API shunt_status shunt_message_decode(const shunt_message_type *type, const void *data,
                                            size_t size, const shunt_decode_options *options,
                                            shunt_arena *arena, const void **message);

/**
 * The same without a copy: strings and bytes point into `data`, which must outlive the message. It
 * overwrites parts of `data` and of the SHUNT_DECODE_SLACK bytes that must follow it.
 */
SHUNT_API shunt_status shunt_message_decode_in_place(const shunt_message_type *type, void *data,
                                                     size_t size,
                                                     const shunt_decode_options *options,
                                                     shunt_arena *arena, const void **message);

/**
 * Copies a message, and all that it points to, into `arena`. The copy has the guarantees of a
 * decoded message. It fails as shunt_message_encode() does, or when out of memory.
 */
SHUNT_API shunt_status shunt_message_copy(const shunt_message_type *type, const void *message,
                                          shunt_arena *arena, const void **copy);

/**
 * Whether the same fields are present with the same values. The order of a map does not matter.
 * Floating-point values and unknown fields are compared as bits, so a message equals its copy.
 */
SHUNT_API bool shunt_message_equal(const shunt_message_type *type, const void *a, const void *b);

/**
 * Writes the message in protobuf's text format, as snprintf() would: at most `capacity` bytes, NUL
 * included, and returns the length of the whole text.
 *
 * The text is for people, and a comment says how much it leaves out. It has the first 64 bytes of a
 * value that has over 1024, and the first 100 items of a list, or only the first once the text has
 * reached 64 KiB. It has only the size of bulk that is unread, on a GPU, or has a `ready` event.
 */
SHUNT_API size_t shunt_message_print(const shunt_message_type *type, const void *message, char *out,
                                     size_t capacity);

/**
 * The entry of a map field whose key equals `*key`, or NULL. Constant time in a decoded message,
 * linear in one that you built, where the last of equal keys counts.
 */
SHUNT_API const void *shunt_map_find(const shunt_field *field, const void *message,
                                     const void *key);

/** The first name that an enum has for `number`, or NULL. */
SHUNT_API const char *shunt_enum_name(const shunt_enum_type *type, int32_t number);

#ifdef __cplusplus
}
#endif
#endif
