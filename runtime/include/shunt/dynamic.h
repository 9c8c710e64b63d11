/*
 * Calls without generated code, for proxies and for bindings to other languages. Their messages
 * stay encoded. Use such a method with the functions of <shunt/stub.h>: every message there is a
 * shunt_encoded, and every callback is one of the types below, cast to shunt_fn.
 */
#ifndef SHUNT_DYNAMIC_H
#define SHUNT_DYNAMIC_H

#include <shunt/message.h>
#include <shunt/stub.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHUNT_ENCODED_BULK_MAX 16

typedef struct shunt_bulk_list {
    const shunt_bulk *items;
    size_t count;
} shunt_bulk_list;

/** A message as its encoding. Shunt checks only as much of that as it needs to find the bulk. */
typedef struct shunt_encoded {
    const shunt_message_type *type; /**< its method's `request` or `reply` */
    shunt_bytes bytes;              /**< without the fields that are bulk */
    /**
     * The values of `type->fields[i]`. They go on the wire after `bytes`. An absent field has none,
     * and in a field that is not repeated only the last counts. Sending fails with INVALID_ARGUMENT
     * if a list has values but no field, or if the method's own type has no bulk fields at all.
     */
    shunt_bulk_list bulk[SHUNT_ENCODED_BULK_MAX];
    void *reserved;
} shunt_encoded;

/** Borrows the bytes, and has no bulk yet. */
static inline shunt_encoded shunt_encoded_of(const shunt_message_type *type, shunt_bytes bytes)
{
    shunt_encoded message;

    memset(&message, 0, sizeof message);
    message.type = type;
    message.bytes = bytes;
    return message;
}

/** A handler, or a server's per-message callback. `request` is NULL where <shunt/stub.h> says. */
typedef void (*shunt_encoded_request_fn)(shunt_request *rq, const shunt_encoded *request,
                                         void *arg);
/** A client's per-message callback. */
typedef void (*shunt_encoded_reply_fn)(shunt_call *call, const shunt_encoded *reply, void *arg);
/** A client's final callback. `reply` is NULL on failure, and where the server streams. */
typedef void (*shunt_encoded_done_fn)(shunt_call *call, shunt_status status,
                                      const shunt_encoded *reply, void *arg);

/**
 * Holds descriptors, and owns the methods that are made from it. It is for one thread at a time,
 * but its methods are for any. Free it only after every channel, call, server and request that has
 * used one.
 */
typedef struct shunt_schema shunt_schema;

/** NULL when out of memory. */
SHUNT_API shunt_schema *shunt_schema_new(void);

/** NULL is ignored. */
SHUNT_API void shunt_schema_free(shunt_schema *schema);

/**
 * Adds a copy of an encoded google.protobuf.FileDescriptorProto, after the files that it imports.
 * The same file again changes nothing, and another of the same name gives ALREADY_EXISTS. NOT_FOUND
 * names an import that is missing, and INVALID_ARGUMENT is for bytes that are no descriptor.
 */
SHUNT_API shunt_status shunt_schema_add_file(shunt_schema *schema, shunt_bytes descriptor);

/**
 * Adds each file of an encoded FileDescriptorSet, such as `protoc --include_imports -o FILE`
 * writes. It stops at the first that fails, and keeps those before it.
 */
SHUNT_API shunt_status shunt_schema_add_file_set(shunt_schema *schema, shunt_bytes set);

/**
 * Makes a new method as the files describe it, such as "kv.Store/Put". A server that has it
 * describes it to reflection. The two lists name the `bytes` fields of the request and of the reply
 * that are to be bulk, with commas between them: up to SHUNT_ENCODED_BULK_MAX each, and none of a
 * submessage. NULL stands for those that are marked (shunt.bulk). NOT_FOUND for a name that the
 * files lack, and INVALID_ARGUMENT for too many bulk fields or one with a faulty number.
 */
SHUNT_API shunt_status shunt_schema_method(shunt_schema *schema, const char *name,
                                           const char *request_bulk, const char *reply_bulk,
                                           const shunt_method **method);

/**
 * Makes a new method that no file describes. `flags` are SHUNT_METHOD_*. It has no bulk. The name
 * has up to 1,024 visible ASCII characters and does not begin with `*`, or else INVALID_ARGUMENT.
 */
SHUNT_API shunt_status shunt_schema_raw_method(shunt_schema *schema, const char *name,
                                               uint32_t flags, const shunt_method **method);

/**
 * Has one handler serve every method of a service, such as "kv.Store", with the marked fields as
 * bulk. It fails as shunt_schema_method() and shunt_stub_register() do.
 */
SHUNT_API shunt_status shunt_schema_register(shunt_server *server, shunt_schema *schema,
                                             const char *service, shunt_encoded_request_fn handler,
                                             void *state);

/**
 * Has `handler` serve the methods that have no other, in place of UNIMPLEMENTED. It gets the name
 * from shunt_request_method(), and the kind of call from shunt_request_stub(). A gRPC client does
 * not say which kind it makes, so all of its calls stream both ways. One connection may call 1,024
 * such names, and gets RESOURCE_EXHAUSTED for more. Statistics and shunt_server_set_threads() know
 * them together, as the service "*". It fails as shunt_stub_register() does.
 */
SHUNT_API shunt_status shunt_server_set_fallback(shunt_server *server,
                                                 shunt_encoded_request_fn handler, void *state);

/** The method to pass to the functions of <shunt/stub.h> for this request. */
SHUNT_API const shunt_method *shunt_request_stub(const shunt_request *rq);

#ifdef __cplusplus
}
#endif
#endif
