/* GPU memory on the grpc lane, where bulk travels inside its message. */
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gpu/gpu_service.h"

/* It looks beside the program, which may be in the bundle and not where it was built. */
static void begin_on_grpc(void)
{
    char program[PATH_MAX], plugin[PATH_MAX + 40];

    CHECK(realpath("/proc/self/exe", program));
    snprintf(plugin, sizeof plugin, "%s/../../lib/shunt/libshunt-grpc.so", dirname(program));
    if (access(plugin, F_OK) != 0)
        test_skip("there is no grpc plugin");
    gpu_service_begin(NULL);
}

/* Both helpers compare every byte. */
static void check_both_ways(gpu_Shape from, gpu_Shape into)
{
    put_new(from, into);
    get_new(from, into);
    CHECK_TEXT(shunt_channel_lane(client.channel), "grpc");
}

static void every_kind_goes_to_every_kind(void)
{
    begin_on_grpc();
    for (gpu_Memory from = gpu_Memory_HOST; from <= gpu_Memory_PRIVATE; from++)
        for (gpu_Memory into = gpu_Memory_HOST; into <= gpu_Memory_CHUNKED; into++)
            check_both_ways(SHAPE(.memory = from, .size = 150 * KIB + 1),
                            SHAPE(.memory = into, .size = 150 * KIB + 1));
    finish();
}

static void pages_fill_many_staging_buffers(void)
{
    const size_t size = 5 * MIB + 7;

    begin_on_grpc();
    check_both_ways(SHAPE(.memory = gpu_Memory_LEGACY, .size = size, .page = 4096),
                    SHAPE(.memory = gpu_Memory_VMM, .size = size, .page = 7001));
    check_both_ways(SHAPE(.memory = gpu_Memory_VMM, .size = 1),
                    SHAPE(.memory = gpu_Memory_LEGACY, .size = 1));
    finish();
}

int main(int argc, char **argv)
{
    static const char *const lanes[] = {"grpc", NULL};
    static const struct test tests[] = {
        TEST(every_kind_goes_to_every_kind),
        TEST(pages_fill_many_staging_buffers),
    };

    return RUN_TESTS(argc, argv, tests, lanes);
}
