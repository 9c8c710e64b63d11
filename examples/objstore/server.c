/*
 * An object store: server ADDRESS FOLDER. An object of any size comes in one call and passes
 * through two small buffers, since the handler is given only its size. The handlers run on threads,
 * so the worker never waits for the disk.
 */
#include <err.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/common.h"
#include "folder.h"
#include "objstore.shunt.h"

enum {
    THREADS = 4,
    BUFFER_SIZE = 2 << 20
};

/* Not from shunt_mem_alloc(): a client that mapped such memory could see other clients' objects. */
static char *new_buffers(size_t count)
{
    char *buffers = malloc(count * BUFFER_SIZE);

    if (!buffers)
        errx(1, "out of memory");
    return buffers;
}

/* A read that the worker carries out while a handler does something else. */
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

static shunt_status save(const shunt_bulk *data, char *buffers, int file)
{
    shunt_bulk last = {0};

    for (uint64_t offset = 0, turn = 0; offset < data->size; offset += last.size, turn++) {
        uint64_t size = shunt_bulk_slice(*data, offset, BUFFER_SIZE).size;
        shunt_bulk next = shunt_bulk_of(buffers + turn % 2 * BUFFER_SIZE, size);
        shunt_status status = fetch_and_write(data, offset, next, file, last);

        if (status != SHUNT_OK)
            return status;
        last = next;
    }

    shunt_status status = file_write(file, last.data, last.size);
    return status == SHUNT_OK ? file_sync(file) : status;
}

static void put(shunt_request *rq, const objstore_PutRequest *request, void *state)
{
    const int *folder = state;
    char *buffers = new_buffers(2);
    int file = -1;
    shunt_status status = folder_begin(*folder, request->name, &file);

    if (status == SHUNT_OK)
        status = save(&request->data, buffers, file);
    if (status == SHUNT_OK && shunt_request_cancelled(rq) != SHUNT_OK)
        status = shunt_error(SHUNT_CANCELLED, "the client gave up");
    if (status == SHUNT_OK)
        status = folder_publish(*folder, request->name, file);
    if (file >= 0)
        close(file);
    free(buffers);
    if (status == SHUNT_OK)
        objstore_Store_Put_reply(rq, &(objstore_PutReply){0});
    else
        shunt_request_fail(rq, status, "%s", shunt_last_error());
}

static void get(shunt_request *rq, const objstore_GetRequest *request, void *state)
{
    const int *folder = state;
    char *buffer = new_buffers(1);
    int file = -1;
    shunt_status status = folder_open(*folder, request->name, &file);

    for (size_t size = BUFFER_SIZE; status == SHUNT_OK; size = BUFFER_SIZE) {
        status = file_read(file, buffer, &size);
        if (status != SHUNT_OK || size == 0)
            break;
        /* This returns once the buffer is ours again. A client that stalls keeps the thread. */
        status = objstore_Store_Get_write_wait(
            rq, &(objstore_Chunk){.data = shunt_bulk_of(buffer, size)});
    }
    if (file >= 0)
        close(file);
    free(buffer);
    if (status == SHUNT_OK)
        shunt_request_finish(rq);
    else
        shunt_request_fail(rq, status, "%s", shunt_last_error());
}

int main(int argc, char **argv)
{
    objstore_Store_handlers handlers = {.Put = put, .Get = get};
    shunt_server *server;

    if (argc != 3)
        errx(2, "usage: server ADDRESS FOLDER");

    int folder = open(argv[2], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        err(1, "%s", argv[2]);
    check(shunt_server_new(NULL, &server));
    check(objstore_Store_register(server, &handlers, &folder));
    check(shunt_server_set_threads(server, "objstore.Store", THREADS));
    check(shunt_server_set_delivery(server, "objstore.Store/Put", SHUNT_DELIVER_SIZES));
    serve(server, argv[1]);
    shunt_server_free(server);
    close(folder);
    return 0;
}
