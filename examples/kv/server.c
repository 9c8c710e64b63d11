/* A key-value store: server [ADDRESS]. It has one worker, so the handlers need no lock. */
#include "common/common.h"
#include "kv.shunt.h"
#include "store.h"

static void put(shunt_request *rq, const kv_PutRequest *request, void *store)
{
    /* Received bulk is one range, and goes with the request, so the store takes a copy. */
    shunt_bytes value = shunt_bytes_of(request->value.data, (size_t)request->value.size);
    const struct item *item = store_put(store, request->key, value);

    if (item)
        kv_Store_Put_reply(rq, &(kv_PutReply){.version = item->version});
    else
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "the store is out of memory");
}

static void fail_for_key(shunt_request *rq, shunt_str key)
{
    shunt_request_fail(rq, SHUNT_NOT_FOUND, "there is no key '%s'", key.data);
}

static void release_value(shunt_request *rq, void *item)
{
    (void)rq;
    item_release(item);
}

static void get(shunt_request *rq, const kv_GetRequest *request, void *store)
{
    struct item *item = store_find(store, request->key);

    if (!item) {
        fail_for_key(rq, request->key);
        return;
    }
    /* A reply borrows its bulk, so the value has to outlast any Put or Delete until on_done. */
    item_hold(item);
    shunt_request_on_done(rq, release_value, item);

    shunt_bulk value = shunt_bulk_of(item->value.data, item->value.size);
    kv_Store_Get_reply(rq, &(kv_GetReply){.version = item->version, .value = value});
}

static void erase(shunt_request *rq, const kv_DeleteRequest *request, void *store)
{
    if (store_delete(store, request->key))
        kv_Store_Delete_reply(rq, &(kv_DeleteReply){0});
    else
        fail_for_key(rq, request->key);
}

int main(int argc, char **argv)
{
    kv_Store_handlers handlers = {.Put = put, .Get = get, .Delete = erase};
    struct store store = {0};
    shunt_server *server;

    check(shunt_server_new(NULL, &server));
    check(kv_Store_register(server, &handlers, &store));
    serve(server, argc > 1 ? argv[1] : DEFAULT_ADDRESS);
    shunt_server_free(server);
    store_clear(&store);
    return 0;
}
