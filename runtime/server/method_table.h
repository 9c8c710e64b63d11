/*
 * What a server serves: its methods, interceptors, hooks and pools. It is frozen before the first
 * request, and from then on its workers share it without a lock. Requests hold it through their
 * server_conn_set.
 */
#ifndef SERVER_METHOD_TABLE_H
#define SERVER_METHOD_TABLE_H

#include <stdatomic.h>

#include <shunt/connection.h>

#include "bulk/delivery.h"
#include "rpc/interceptors.h"
#include "server/handler_pool.h"

struct method_entry {
    const shunt_method *method;
    shunt_fn handler;
    void *state;
    /* The method's own, or handler_pool_submit(). */
    void (*run_handler)(shunt_fn handler, shunt_request *rq, const void *message, void *state);
    struct pooled_method *pooled; /* NULL if it runs on the worker */
    _Atomic uint8_t delivery; /* DELIVERY_*; once it is frozen, only DELIVERY_CLAIMED is added */
    bool is_built_in;
    bool is_exempt; /* from admission; see admission_exempt() */
    shunt_allocator allocator;
};

struct connection_hooks {
    shunt_connection_fn on_open, on_close;
    void *arg;
};

struct method_table {
    struct interceptors interceptors;
    struct connection_hooks hooks;
    struct handler_pool **pools;
    size_t pool_count;
    struct method_entry *entries; /* sorted by name, once it is frozen */
    size_t entry_count, capacity;
    size_t *index; /* by hash of name, twice `capacity` long: 1 + an entry's number, or 0 */
    atomic_bool frozen;
    atomic_uint references;
};

/* With one reference; NULL when out of memory. */
struct method_table *method_table_new(void);
void method_table_hold(struct method_table *table);
void method_table_release(struct method_table *table);

/* Before a second thread sees it. Does nothing the second time. */
void method_table_freeze(struct method_table *table);

/* FAILED_PRECONDITION once it is frozen. */
shunt_status method_table_check_open(const struct method_table *table);

/* shunt_stub_register(): adds all of them or none. */
shunt_status method_table_add(struct method_table *table, const shunt_method *const *methods,
                              const shunt_fn *handlers, size_t count, void *state);

/* Does nothing if it is frozen, or does not have this very method. */
void method_table_remove(struct method_table *table, const shunt_method *method);

/* shunt_server_set_delivery() */
shunt_status method_table_set_delivery(struct method_table *table, const char *name,
                                       shunt_delivery delivery);

/* shunt_server_set_allocator() */
shunt_status method_table_set_allocator(struct method_table *table, const char *name,
                                        const shunt_allocator *allocator);

/* shunt_server_set_threads() */
shunt_status method_table_set_threads(struct method_table *table, const char *names,
                                      unsigned threads);

/* Has the method's later messages wait for the quota. Any thread. */
void method_table_note_retain(struct method_table *table, const struct method_entry *entry);

const struct method_entry *method_table_find(const struct method_table *table, const char *name);

/* The fallback is four methods, one for each kind of call, whose names no schema can have. */
const char *method_table_fallback_name(uint32_t flags);

static inline bool method_is_fallback(const shunt_method *method)
{
    return *method->name == '*';
}

/* Whether the fallback may be given it, and a log or a trace may show it as it is. */
bool method_name_is_valid(shunt_str name);

/* The method's own entry, or else the fallback's for that kind of call, or else NULL. */
const struct method_entry *method_table_route(const struct method_table *table, const char *name,
                                              uint32_t flags);

/* It must be frozen. */
bool method_table_has_service(const struct method_table *table, const char *service);

#endif
