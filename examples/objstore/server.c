/*
 * An object store: server ADDRESS FOLDER. An object of any size comes in one call and passes
 * through two small buffers, since the handler is given only its size. The worker never waits for
 * the disk.
 */
#include <err.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

#include "common/common.h"
#include "folder.h"
#include "objstore.shunt.h"
#include "thread_pool.h"

/* A read that the worker carries out while a disk thread does something else. */
struct fetch {
    sem_t done;
    shunt_status status;
    char why[256];
};

static void on_fetched(shunt_status status, void *arg)
{
    struct fetch *fetch = arg;

    fetch->status = status;
    snprintf(fetch->why, sizeof fetch->why, "%s", shunt_last_error()); /* each thread has its own */
    sem_post(&fetch->done);
}

/* Fills `next` from the client while it writes `last` to the disk. */
static shunt_status fetch_and_write(const shunt_bulk *data, uint64_t offset, shunt_bulk next,
                                    int file, shunt_bulk last)
{
    struct fetch fetch;

    sem_init(&fetch.done, 0, 0);

    shunt_status status = shunt_bulk_read_start(data, offset, next, on_fetched, &fetch);
    if (status == SHUNT_OK) {
        status = file_write(file, last.data, last.size);
        while (sem_wait(&fetch.done) != 0) /* whatever the disk said: the buffer is in use */
            continue;
        if (fetch.status != SHUNT_OK)
            status = shunt_error(fetch.status, "%s", fetch.why);
    }
    sem_destroy(&fetch.done);
    return status;
}

static shunt_status save(const struct pool_thread *thread, const shunt_bulk *data, int file)
{
    shunt_bulk last = {0};

    for (uint64_t offset = 0, turn = 0; offset < data->size; offset += last.size, turn++) {
        uint64_t size = shunt_bulk_slice(*data, offset, BUFFER_SIZE).size;
        shunt_bulk next = shunt_bulk_of(thread->buffers[turn % 2], size);
        shunt_status status = fetch_and_write(data, offset, next, file, last);

        if (status != SHUNT_OK)
            return status;
        last = next;
    }

    shunt_status status = file_write(file, last.data, last.size);
    return status == SHUNT_OK ? file_sync(file) : status;
}

static void run_put(const struct pool_thread *thread, shunt_request *rq, const void *message)
{
    const objstore_PutRequest *request = message;
    int file = -1;
    shunt_status status = folder_begin(thread->folder, request->name, &file);

    if (status == SHUNT_OK)
        status = save(thread, &request->data, file);
    if (status == SHUNT_OK && shunt_request_cancelled(rq) != SHUNT_OK)
        status = shunt_error(SHUNT_CANCELLED, "the client gave up");
    if (status == SHUNT_OK)
        status = folder_publish(thread->folder, request->name, file);
    if (file >= 0)
        close(file);
    if (status == SHUNT_OK)
        objstore_Store_Put_reply(rq, &(objstore_PutReply){0});
    else
        shunt_request_fail(rq, status, "%s", shunt_last_error());
}

static void run_get(const struct pool_thread *thread, shunt_request *rq, const void *message)
{
    const objstore_GetRequest *request = message;
    int file = -1;
    shunt_status status = folder_open(thread->folder, request->name, &file);

    for (size_t size = BUFFER_SIZE; status == SHUNT_OK; size = BUFFER_SIZE) {
        status = file_read(file, thread->buffers[0], &size);
        if (status != SHUNT_OK || size == 0)
            break;
        /* This returns once the buffer is ours again. A client that stalls keeps the thread. */
        status = objstore_Store_Get_write_wait(
            rq, &(objstore_Chunk){.data = shunt_bulk_of(thread->buffers[0], size)});
    }
    if (file >= 0)
        close(file);
    if (status == SHUNT_OK)
        shunt_request_finish(rq);
    else
        shunt_request_fail(rq, status, "%s", shunt_last_error());
}

static void put(shunt_request *rq, const objstore_PutRequest *request, void *pool)
{
    thread_pool_submit(pool, run_put, rq, request);
}

static void get(shunt_request *rq, const objstore_GetRequest *request, void *pool)
{
    thread_pool_submit(pool, run_get, rq, request);
}

int main(int argc, char **argv)
{
    objstore_Store_handlers handlers = {.Put = put, .Get = get};
    shunt_server *server;
    struct thread_pool pool;

    if (argc != 3)
        errx(2, "usage: server ADDRESS FOLDER");

    int folder = open(argv[2], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        err(1, "%s", argv[2]);
    thread_pool_start(&pool, folder);
    check(shunt_server_new(NULL, &server));
    check(objstore_Store_register(server, &handlers, &pool));
    check(shunt_server_set_delivery(server, "objstore.Store/Put", SHUNT_DELIVER_SIZES));
    serve(server, argv[1]);
    thread_pool_stop(&pool); /* what is left has been cancelled, so it ends soon */
    shunt_server_free(server);
    close(folder);
    return 0;
}
