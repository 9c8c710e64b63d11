/* The store's command line. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/common.h"
#include "kv.shunt.h"

static const char usage[] = "usage: client ADDRESS put KEY [VALUE]   (no VALUE: standard input)\n"
                            "       client ADDRESS get KEY\n"
                            "       client ADDRESS delete KEY\n";

/* `operands` is a key, perhaps a value, and NULL. */
typedef shunt_status command_fn(shunt_call *call, char **operands);

static char *read_input(size_t *size)
{
    char *data = NULL;

    *size = 0;
    for (size_t capacity = 65536; !feof(stdin); capacity *= 2) {
        char *larger = realloc(data, capacity);

        if (!larger)
            errx(1, "out of memory");
        data = larger;
        *size += fread(data + *size, 1, capacity - *size, stdin);
        if (ferror(stdin))
            err(1, "standard input");
    }
    return data;
}

static shunt_status put(shunt_call *call, char **operands)
{
    size_t size = operands[1] ? strlen(operands[1]) : 0;
    char *input = operands[1] ? NULL : read_input(&size);
    kv_PutRequest request = {.key = shunt_str_of(operands[0]),
                             .value = shunt_bulk_of(input ? input : operands[1], size)};
    const kv_PutReply *reply;
    shunt_status status = kv_Store_Put(call, &request, &reply);

    free(input); /* bulk is borrowed until the call ends */
    if (status == SHUNT_OK)
        printf("version %" PRIu64 "\n", reply->version);
    return status;
}

static shunt_status get(shunt_call *call, char **operands)
{
    kv_GetRequest request = {.key = shunt_str_of(operands[0])};
    const kv_GetReply *reply;
    shunt_status status = kv_Store_Get(call, &request, &reply);

    if (status == SHUNT_OK && reply->value.size > 0)
        fwrite(reply->value.data, 1, (size_t)reply->value.size, stdout);
    return status;
}

static shunt_status erase(shunt_call *call, char **operands)
{
    kv_DeleteRequest request = {.key = shunt_str_of(operands[0])};
    const kv_DeleteReply *reply;

    return kv_Store_Delete(call, &request, &reply);
}

static command_fn *choose_command(int argc, char **argv)
{
    if ((argc == 4 || argc == 5) && strcmp(argv[2], "put") == 0)
        return put;
    if (argc == 4 && strcmp(argv[2], "get") == 0)
        return get;
    if (argc == 4 && strcmp(argv[2], "delete") == 0)
        return erase;
    fputs(usage, stderr);
    exit(2);
}

int main(int argc, char **argv)
{
    command_fn *command = choose_command(argc, argv);
    shunt_channel *channel;

    check(shunt_connect(argv[1], NULL, &channel));

    shunt_call *call = shunt_call_new(channel);
    if (!call)
        errx(1, "out of memory");
    shunt_call_set_timeout(call, 30 * SHUNT_SECOND);

    shunt_status status = command(call, argv + 3);
    if (status != SHUNT_OK)
        warnx("%s: %s", shunt_status_name(status), shunt_call_error(call));

    shunt_call_free(call);
    shunt_channel_close(channel);
    if (fflush(stdout) != 0 || ferror(stdout))
        err(1, "standard output");
    return status != SHUNT_OK;
}
