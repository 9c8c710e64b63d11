/* The object store's command line. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/common.h"
#include "objstore.shunt.h"

static const char usage[] = "usage: client ADDRESS put NAME FILE\n"
                            "       client ADDRESS get NAME   (to standard output)\n";

/* The kernel reads it in as the server asks for it, so it need not fit into memory. */
static shunt_bulk map_file(const char *path)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    struct stat about;

    if (file < 0 || fstat(file, &about) != 0)
        err(1, "%s", path);
    if (!S_ISREG(about.st_mode))
        errx(1, "%s is not a regular file", path);

    size_t size = (size_t)about.st_size;
    void *data = size > 0 ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
    if (data == MAP_FAILED)
        err(1, "%s", path);
    close(file);
    return shunt_bulk_of(data, size);
}

static shunt_status put(shunt_call *call, const char *name, const char *path)
{
    objstore_PutRequest request = {.name = shunt_str_of(name), .data = map_file(path)};
    const objstore_PutReply *reply;
    shunt_status status = objstore_Store_Put(call, &request, &reply);

    if (request.data.size > 0) /* bulk is borrowed until the call ends */
        munmap((void *)request.data.data, request.data.size);
    return status;
}

static shunt_status get(shunt_call *call, const char *name)
{
    const objstore_Chunk *chunk;
    shunt_status status =
        objstore_Store_Get_open(call, &(objstore_GetRequest){.name = shunt_str_of(name)});

    while (status == SHUNT_OK && (status = objstore_Store_Get_recv(call, &chunk)) == SHUNT_OK)
        if (chunk->data.size > 0 && fwrite(chunk->data.data, chunk->data.size, 1, stdout) != 1)
            err(1, "standard output");
    return status == SHUNT_END_OF_STREAM ? SHUNT_OK : status;
}

int main(int argc, char **argv)
{
    bool is_put = argc == 5 && strcmp(argv[2], "put") == 0;
    shunt_channel *channel;

    if (!is_put && !(argc == 4 && strcmp(argv[2], "get") == 0)) {
        fputs(usage, stderr);
        return 2;
    }
    check(shunt_connect(argv[1], NULL, &channel));

    shunt_call *call = shunt_call_new(channel);
    if (!call)
        errx(1, "out of memory");
    shunt_call_set_timeout(call, 600 * SHUNT_SECOND);

    shunt_status status = is_put ? put(call, argv[3], argv[4]) : get(call, argv[3]);
    if (status != SHUNT_OK)
        warnx("%s: %s", shunt_status_name(status), shunt_call_error(call));

    shunt_call_free(call);
    shunt_channel_close(channel);
    if (fflush(stdout) != 0)
        err(1, "standard output");
    return status != SHUNT_OK;
}
