/* The examples that are about bulk, objstore and kvcache, over each lane. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kvcache.shunt.h"
#include "kvcache/cache.h"
#include "processes.h"

#define MIB ((off_t)1 << 20)
#define GIB (1024 * MIB)

static const char *objects;

static struct server serve_objects(void)
{
    objects = text("%s/objects", test_folder());
    mkdir(objects, 0700);
    return await_listening(START("objstore/server", "127.0.0.1:0", objects));
}

static size_t count_entries(const char *path)
{
    DIR *folder = opendir(path);
    size_t count = 0;

    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count - 2;
}

/* A number from one of the files in /proc/PID. */
static long long proc_number(pid_t pid, const char *name, const char *key)
{
    char path[64], line[256];
    long long number = -1;

    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);

    FILE *file = fopen(path, "re");
    CHECK(file);
    while (fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            number = strtoll(line + strlen(key), NULL, 10);
    fclose(file);
    CHECK(number >= 0);
    return number;
}

static const char *file_of(const char *name, const char *contents)
{
    const char *path = text("%s/%s", test_folder(), name);
    FILE *file = fopen(path, "we");

    CHECK(file && fputs(contents, file) >= 0 && fclose(file) == 0);
    return path;
}

/* Mostly holes, which cost no disk, with its own offset written every `step` and at the end. */
static const char *large_file(off_t size, off_t step)
{
    const char *path = file_of("large", "");
    int file = open(path, O_WRONLY | O_CLOEXEC);

    for (off_t at = size - (off_t)sizeof at; at >= 0; at -= step)
        CHECK_EQUAL(pwrite(file, &at, sizeof at, at), sizeof at);
    close(file);
    return path;
}

static void check_output_is_file(struct process process, const char *path)
{
    static char got[MIB], want[MIB];
    FILE *file = fopen(path, "re");

    CHECK(file);
    for (size_t size; (size = fread(want, 1, sizeof want, file)) > 0;)
        CHECK(fread(got, 1, size, process.output) == size && memcmp(got, want, size) == 0);
    fclose(file);
    CHECK_EQUAL(fgetc(process.output), EOF);
    finish(process, 0);
}

static void objstore_puts_and_gets(void)
{
    struct server server = serve_objects();
    const char *one = file_of("one", "first"), *empty = file_of("empty", "");

    CHECK_TEXT(RUN(0, "objstore/client", server.address, "put", "a", one), "");
    CHECK_TEXT(RUN(0, "objstore/client", server.address, "put", "b", empty), "");
    CHECK_CONTAINS(RUN(1, "objstore/client", server.address, "put", "a", empty), "ALREADY_EXISTS");
    CHECK_CONTAINS(RUN(1, "objstore/client", server.address, "get", "c"), "NOT_FOUND");
    CHECK_CONTAINS(RUN(2, "objstore/client", server.address, "put", "c"), "usage");
    stop(server, SIGTERM);
    server = serve_objects();
    CHECK_TEXT(RUN(0, "objstore/client", server.address, "get", "a"), "first");
    CHECK_TEXT(RUN(0, "objstore/client", server.address, "get", "b"), "");
    stop(server, SIGINT);
}

static void objstore_never_takes_a_name_for_a_path(void)
{
    struct server server = serve_objects();
    const char *beside = file_of("beside", "not an object"), *one = file_of("one", "first");
    const char *names[] = {"../beside", beside, "../new", ".", "a/b", text("%127s", "longest")};
    size_t count = sizeof names / sizeof *names;

    for (size_t i = 0; i < count; i++) {
        CHECK_CONTAINS(RUN(1, "objstore/client", server.address, "get", names[i]), "NOT_FOUND");
        RUN(0, "objstore/client", server.address, "put", names[i], one);
        CHECK_TEXT(RUN(0, "objstore/client", server.address, "get", names[i]), "first");
    }
    CHECK_CONTAINS(RUN(1, "objstore/client", server.address, "put", "", one), "INVALID_ARGUMENT");
    CHECK_CONTAINS(RUN(1, "objstore/client", server.address, "put", text("%128s", "long"), one),
                   "INVALID_ARGUMENT");
    CHECK_EQUAL(count_entries(objects), count);
    CHECK_EQUAL(count_entries(test_folder()), 3);
    stop(server, SIGTERM);
}

/* One lane takes the full gigabyte, to keep the run short. */
static void objstore_takes_a_large_object_in_little_memory(void)
{
    off_t size = (strcmp(test_variant(), "shm") == 0 ? GIB : GIB / 4) + 12345;
    const char *path = large_file(size, MIB - 4099);
    struct server server = serve_objects();
    long long before = proc_number(server.process.pid, "status", "VmHWM:");

    CHECK_TEXT(RUN(0, "objstore/client", server.address, "put", "large", path), "");
    check_output_is_file(START("objstore/client", server.address, "get", "large"), path);
    CHECK((proc_number(server.process.pid, "status", "VmHWM:") - before) * 1024 < 48 * MIB);
    stop(server, SIGTERM);
}

/* Returns once the server has written a part of an object that is far too large to finish. */
static struct process begin_endless_put(struct server server)
{
    long long before = proc_number(server.process.pid, "io", "wchar:");
    struct process client =
        START("objstore/client", server.address, "put", "a", large_file(16 * GIB, 16 * GIB));

    while (proc_number(server.process.pid, "io", "wchar:") < before + 4 * MIB)
        usleep(1000);
    return client;
}

static void objstore_shows_nothing_half_written(void)
{
    struct server server = serve_objects();
    struct process client = begin_endless_put(server);

    stop(server, SIGKILL);
    CHECK_CONTAINS(finish(client, 1), "UNAVAILABLE");
    CHECK_EQUAL(count_entries(objects), 0);

    server = serve_objects();
    client = begin_endless_put(server);
    CHECK_EQUAL(kill(client.pid, SIGSTOP), 0);
    CHECK_CONTAINS(RUN(1, "objstore/client", server.address, "get", "a"), "NOT_FOUND");
    CHECK_EQUAL(kill(client.pid, SIGKILL), 0);
    finish(client, 128 + SIGKILL);
    CHECK_EQUAL(kill(server.process.pid, SIGTERM), 0);
    finish(server.process, 0); /* so the disk thread has finished with it */
    CHECK_EQUAL(count_entries(objects), 0);
}

static void kvcache_moves_every_layer_in_host_memory(void)
{
    struct server server = serve("kvcache/server");

    CHECK_TEXT(RUN(0, "kvcache/client", server.address, "3"),
               "480 pages of 80 layers arrived intact\n");
    CHECK_CONTAINS(RUN(0, "kvcache/client", server.address, "1"), "160 pages of 80 layers arrived");
    CHECK_CONTAINS(RUN(2, "kvcache/client", server.address, "129"), "from 1 to 128");
    stop(server, SIGTERM);
}

static void kvcache_moves_gpu_pages_on_the_stand_in(void)
{
    if (access(STANDIN_FOLDER "/libcuda.so.1", R_OK) != 0)
        test_skip("the CUDA stand-in was not built, for lack of cuda.h");
    setenv("LD_LIBRARY_PATH", STANDIN_FOLDER, 1);
    unsetenv("CUDA_VISIBLE_DEVICES");

    struct server server = serve("kvcache/gpu_server");
    setenv("SHUNT_LOG", "info", 1);

    const char *output = RUN(0, "kvcache/gpu_client", server.address, "3");
    CHECK_CONTAINS(output, "480 pages of 80 layers arrived intact\n");
    CHECK_EQUAL(strstr(output, "arrives by cuda_ipc") != NULL, strcmp(test_variant(), "shm") == 0);
    CHECK_CONTAINS(RUN(0, "kvcache/client", server.address, "2"), "320 pages of 80 layers arrived");
    stop(server, SIGTERM);
}

static uint8_t zeroes[(2 * BLOCKS + 2) * PAGE_BYTES];

static void send_zeroes(shunt_call *call, size_t layers, size_t size)
{
    kvcache_Layer layer = {.pages = shunt_bulk_of(zeroes, size)};

    /* They run ahead, so the server may refuse the call while it has reads under way. */
    for (size_t i = 0; i < layers; i++)
        if (kvcache_Decoder_Put_send(call, &layer) == SHUNT_WOULD_BLOCK)
            kvcache_Decoder_Put_send_wait(call, &layer);
}

static void kvcache_refuses_wrong_layers_and_gives_their_blocks_back(void)
{
    const size_t block = (size_t)2 * PAGE_BYTES;
    const struct {
        size_t layers, size;
        const char *error;
    } cases[] = {
        {LAYERS, block, "page 0 of layer 0 is wrong"},
        {LAYERS - 1, block, "only 79 of 80 layers"},
        {0, block, "only 0 of 80 layers"},
        {LAYERS + 1, 8 * block, "80 layers of equally many blocks"},
        {1, block + 1, "80 layers of equally many blocks"},
        {1, 0, "1 to 128 blocks"},
        {1, (BLOCKS + 1) * block, "1 to 128 blocks"},
        {1, BLOCKS * block, "only 1 of 80 layers"}, /* so every block was free */
    };
    struct server server = serve("kvcache/server");
    const kvcache_Receipt *receipt;
    shunt_channel *channel;

    CHECK_OK(shunt_connect(server.address, NULL, &channel));

    shunt_call *call = shunt_call_new(channel);
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        CHECK_OK(kvcache_Decoder_Put_open(call));
        send_zeroes(call, cases[i].layers, cases[i].size);
        CHECK_STATUS(kvcache_Decoder_Put_finish(call, &receipt),
                     i == 0 ? SHUNT_DATA_LOSS : SHUNT_INVALID_ARGUMENT);
        CHECK_CONTAINS(shunt_call_error(call), cases[i].error);
    }
    CHECK_OK(kvcache_Decoder_Put_open(call));
    CHECK_OK(kvcache_Decoder_Put_send_wait(
        call, &(kvcache_Layer){.pages = shunt_bulk_of(zeroes, BLOCKS * block)}));
    CHECK_CONTAINS(RUN(1, "kvcache/client", server.address, "1"), "RESOURCE_EXHAUSTED");
    shunt_call_free(call);
    shunt_channel_close(channel);
    CHECK_CONTAINS(RUN(0, "kvcache/client", server.address, "1"), "arrived intact");
    stop(server, SIGINT);
}

int main(int argc, char **argv)
{
    static const char *const lanes[] = {"shm", "tcp", NULL};
    static const struct test tests[] = {
        TEST(objstore_puts_and_gets),
        TEST(objstore_never_takes_a_name_for_a_path),
        TEST(objstore_takes_a_large_object_in_little_memory),
        TEST(objstore_shows_nothing_half_written),
        TEST(kvcache_moves_every_layer_in_host_memory),
        TEST(kvcache_moves_gpu_pages_on_the_stand_in),
        TEST(kvcache_refuses_wrong_layers_and_gives_their_blocks_back),
    };

    return RUN_TESTS(argc, argv, tests, lanes);
}
