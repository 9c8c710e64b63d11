/* When the driver is loaded and started. This program does not link it, and needs no cuda.h. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fixture.h"

enum {
    NOT_INITIALIZED = 3
};

/* It asks in a child, so that nothing is loaded here. */
static void need_plugin(void)
{
    int status = -1;
    pid_t pid = fork();
    void *data;

    if (pid == 0) {
        bool is_absent = shunt_mem_alloc(SHUNT_CUDA(999), 1, &data) == SHUNT_UNAVAILABLE &&
                         strstr(shunt_last_error(), "was not built");

        if (is_absent)
            printf("      %s\n", shunt_last_error());
        _exit(is_absent);
    }
    CHECK_EQUAL(waitpid(pid, &status, 0), pid);
    CHECK(WIFEXITED(status));
    if (WEXITSTATUS(status))
        test_skip("without the plugin, the other GPU tests were not built either");
}

static bool has_driver(void)
{
    return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != NULL;
}

static void only_gpu_memory_loads_the_driver(void)
{
    void *data;

    need_plugin();
    CHECK_OK(shunt_mem_alloc(SHUNT_HOST, MIB, &data));
    CHECK_EQUAL(shunt_mem_device(data), SHUNT_HOST);
    CHECK_EQUAL(shunt_mem_device(&data), SHUNT_HOST);
    shunt_mem_free(data);
    CHECK(!has_driver());

    CHECK_OK(shunt_mem_alloc(SHUNT_CUDA(0), MIB, &data));
    CHECK(has_driver());
    CHECK_EQUAL(shunt_mem_device(data), SHUNT_CUDA(0));
    shunt_mem_free(data);
}

static void asking_does_not_start_the_driver_and_an_early_no_is_not_kept(void)
{
    void *context, *data;
    int count;

    need_plugin();
    CHECK_EQUAL(shunt_mem_device(&count), SHUNT_HOST);

    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    CHECK(library);

    int (*get_count)(int *) = dlsym(library, "cuDeviceGetCount");
    int (*init)(unsigned) = dlsym(library, "cuInit");
    int (*retain)(void **, int) = dlsym(library, "cuDevicePrimaryCtxRetain");
    int (*set_current)(void *) = dlsym(library, "cuCtxSetCurrent");
    int (*allocate)(void **, size_t) = dlsym(library, "cuMemAlloc_v2");

    CHECK_EQUAL(shunt_mem_device(&count), SHUNT_HOST);
    CHECK_EQUAL(get_count(&count), NOT_INITIALIZED);
    CHECK_EQUAL(init(0), 0);
    CHECK_EQUAL(shunt_mem_device(&count), SHUNT_HOST);
    CHECK_EQUAL(retain(&context, 0), 0);
    CHECK_EQUAL(set_current(context), 0);
    CHECK_EQUAL(allocate(&data, MIB), 0);
    CHECK_EQUAL(set_current(NULL), 0);
    CHECK_EQUAL(shunt_mem_device(data), SHUNT_CUDA(0));
}

static void a_missing_gpu_is_explained(void)
{
    void *data;

    need_plugin();
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    CHECK_STATUS(shunt_mem_alloc(SHUNT_CUDA(0), MIB, &data), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "CUDA_VISIBLE_DEVICES");
    CHECK_EQUAL(shunt_mem_device(&data), SHUNT_HOST);
}

static void a_forked_child_is_told_to_exec(void)
{
    int status = -1;
    void *data;

    need_plugin();
    CHECK_OK(shunt_mem_alloc(SHUNT_CUDA(0), MIB, &data));
    shunt_mem_free(data);

    pid_t pid = fork();
    if (pid == 0) {
        CHECK_STATUS(shunt_mem_alloc(SHUNT_CUDA(0), MIB, &data), SHUNT_UNAVAILABLE);
        CHECK_CONTAINS(shunt_last_error(), "must exec");
        _exit(EXIT_SUCCESS);
    }
    CHECK_EQUAL(waitpid(pid, &status, 0), pid);
    CHECK_EQUAL(status, 0);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(only_gpu_memory_loads_the_driver),
        TEST(asking_does_not_start_the_driver_and_an_early_no_is_not_kept),
        TEST(a_missing_gpu_is_explained),
        TEST(a_forked_child_is_told_to_exec),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
