/* Bulk that is delivered on a GPU, printed from there, or sent layer by layer behind events. */
#include <shunt/shunt.h>

#include "gpu/gpu_service.h"

enum {
    LAYERS = 80
};

static void *take(size_t size, size_t alignment, void *arg)
{
    void *block;

    (void)alignment, (void)arg;
    CHECK_OK(shunt_mem_alloc(SHUNT_CUDA(0), size, &block));
    return block;
}

static void count_free(void *data, size_t size, void *count)
{
    (void)size;
    shunt_mem_free(data);
    ++*(unsigned *)count;
}

static void a_reply_lands_on_the_gpu_whatever_its_size(void)
{
    static const size_t sizes[] = {64, 8 * KIB, 3 * MIB};
    const gpu_Payload *reply;
    unsigned frees = 0;
    char text[200];

    gpu_service_begin(NULL);
    shunt_call_set_delivery(client.call, SHUNT_DELIVER_BYTES);
    CHECK_OK(shunt_call_set_allocator(
        client.call, SHUNT_ALLOCATOR(.alloc = take, .free = count_free, .arg = &frees)));
    for (size_t i = 0; i < 6; i++) {
        gpu_Shape from = {.memory = i < 3 ? gpu_Memory_HOST : gpu_Memory_VMM, .size = sizes[i % 3]};
        struct test_memory *copy = test_memory_new(SHAPE(.size = from.size), 99);

        CHECK_OK(gpu_Service_Get(client.call, &(gpu_Payload){.seed = i, .shape = &from}, &reply));
        CHECK_EQUAL(shunt_mem_device(reply->data.data), SHUNT_CUDA(0));
        CHECK_OK(shunt_bulk_read(&reply->data, 0, copy->bulk));
        CHECK(test_memory_holds(copy, i));
        gpu_Payload_print(reply, text, sizeof text);
        CHECK_CONTAINS(text, " bytes, in GPU memory\n");
        ask("");
        CHECK_EQUAL(frees, i + 1);
        test_memory_free(copy);
    }
    finish();
}

static void every_layer_is_taken_before_its_event_fires(void)
{
    gpu_Shape shape = {.memory = gpu_Memory_LEGACY, .size = 64 * KIB, .page = 16 * KIB};
    const gpu_Payload *echo;

    gpu_service_begin(NULL);
    client_close(&client);
    CHECK_OK(shunt_channel_new(server.address, NULL, &client.channel));
    client.call = shunt_call_new(client.channel);

    struct test_memory *pages = test_memory_new(shape, 1);
    struct gate gate = gate_new(pages, 2);
    pages->bulk.ready = gate.event;
    CHECK_OK(gpu_Service_EchoStream_open(client.call));
    for (size_t i = 0; i < LAYERS; i++)
        CHECK_OK(gpu_Service_EchoStream_send(
            client.call, &(gpu_Payload){.data = pages->bulk, .seed = 2, .shape = &shape}));
    shunt_call_close_send(client.call);
    linger(shunt_channel_worker(client.channel), 20 * SHUNT_MS);
    gate_open(&gate);
    for (size_t i = 0; i < LAYERS; i++)
        CHECK_OK(gpu_Service_EchoStream_recv(client.call, &echo));
    CHECK_STATUS(gpu_Service_EchoStream_recv(client.call, &echo), SHUNT_END_OF_STREAM);
    gate_free(&gate);
    test_memory_free(pages);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_reply_lands_on_the_gpu_whatever_its_size),
        TEST(every_layer_is_taken_before_its_event_fires),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
