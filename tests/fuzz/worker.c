#include "fuzz/worker.h"

#include <errno.h>
#include <poll.h>

#include "worker/worker.h"

enum {
    DESCRIPTORS_WATCHED = 128,
    PATIENCE_MS = 3000, /* less than a plugin's own timeouts, which would hide a leak */
};

static shunt_time now;
static shunt_worker *worker;
static int descriptors_before;

shunt_time __wrap_shunt_now(void);

shunt_time __wrap_shunt_now(void)
{
    return now;
}

static void check_log_line(shunt_log_level level, const char *text, void *arg)
{
    require_harmless(text);
    if (arg)
        fprintf(stderr, "log %d: %s\n", level, text);
}

static int count_descriptors(void)
{
    struct pollfd all[DESCRIPTORS_WATCHED];
    int count = 0;

    for (int fd = 0; fd < DESCRIPTORS_WATCHED; fd++)
        all[fd] = (struct pollfd){.fd = fd};
    while (poll(all, DESCRIPTORS_WATCHED, 0) < 0)
        REQUIRE(errno == EINTR);
    for (int fd = 0; fd < DESCRIPTORS_WATCHED; fd++)
        count += !(all[fd].revents & POLLNVAL);
    return count;
}

shunt_worker *fuzz_worker_open(void)
{
    if (!now) {
        shunt_log_set_level(SHUNT_LOG_DEBUG);
        shunt_log_set_handler(check_log_line, getenv("FUZZ_VERBOSE"));
    }
    now = 1000 * SHUNT_SECOND;
    descriptors_before = count_descriptors();
    REQUIRE(shunt_worker_new(NULL, &worker) == SHUNT_OK);
    return worker;
}

void fuzz_worker_close(void)
{
    shunt_worker_free(worker);
}

bool fuzz_worker_run_round(void)
{
    worker->poll_fds_at = 0;
    return shunt_worker_progress(worker) > 0;
}

void fuzz_worker_add_time(shunt_time duration)
{
    now += duration;
}

void fuzz_worker_sleep(shunt_time duration)
{
    shunt_worker_arm(worker);
    now += duration;
}

/* A driver's thread may still be about to close one. */
void fuzz_worker_check_descriptors(void)
{
    for (int waited_ms = 0; count_descriptors() != descriptors_before; waited_ms++) {
        REQUIRE(waited_ms < PATIENCE_MS);
        poll(NULL, 0, 1);
    }
}
