/*
 * A warm shm call allocates nothing, takes no mutex, and makes no system call but the periodic poll
 * of descriptors. The linker counts the first two; seccomp kills either end for any other call.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fixture.h"

enum {
    CALLS = 20000,
    DEPTH = 16,
    CLIENT = 0,
    SERVER = 1
};

struct counts {
    _Atomic uint64_t allocations, locks, looks, calls;
    _Atomic shunt_time elapsed;
};

static struct counts *all_counts; /* shared */
static struct counts *own;        /* once counting has begun */

void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void *__wrap_realloc(void *memory, size_t size);
int __real_pthread_mutex_lock(pthread_mutex_t *mutex);
int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex);
int __real_epoll_wait(int fd, struct epoll_event *events, int count, int timeout);
int __wrap_epoll_wait(int fd, struct epoll_event *events, int count, int timeout);

#define COUNT(what) (own ? (void)own->what++ : (void)0)

void *__wrap_malloc(size_t size)
{
    COUNT(allocations);
    return __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    COUNT(allocations);
    return __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t size)
{
    COUNT(allocations);
    return __real_realloc(memory, size);
}

int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex)
{
    COUNT(locks);
    return __real_pthread_mutex_lock(mutex);
}

int __wrap_epoll_wait(int fd, struct epoll_event *events, int count, int timeout)
{
    COUNT(looks);
    return __real_epoll_wait(fd, events, count, timeout);
}

#define ALLOW(number) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/* The clock is a system call only on machines whose vDSO cannot read it. */
static void begin_counting(size_t end)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
#ifdef SYS_epoll_wait
        ALLOW(SYS_epoll_wait),
#endif
        ALLOW(SYS_epoll_pwait),
        ALLOW(SYS_clock_gettime),
        ALLOW(SYS_exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog program = {sizeof rules / sizeof rules[0], rules};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        test_fail(__FILE__, __LINE__, "seccomp is not available");
    own = &all_counts[end];
}

static void echo(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)state;
    if (order->number && !own)
        begin_counting(SERVER);
    COUNT(calls);
    probe_Probe_Unserved_reply(rq, &(probe_Answer){.data = order->data});
}

static const char token[] = "Bearer 0123456789abcdefghijklmnopqrstuv";
static bool is_full;

static shunt_status check_token(shunt_request *rq, void **context, void *arg)
{
    const shunt_metadata *metadata = shunt_request_metadata(rq);

    (void)context, (void)arg;
    if (strcmp(shunt_metadata_get(metadata, "authorization").data, token) != 0 ||
        shunt_metadata_get(metadata, "trace-id").size != 1)
        abort();
    return SHUNT_OK;
}

static shunt_status set_trace_id(shunt_call *call, void **context, void *arg)
{
    static unsigned count;
    char id = (char)('a' + count++ % 26);

    (void)context, (void)arg;
    return shunt_metadata_set(shunt_call_metadata(call), "trace-id", (shunt_str){&id, 1});
}

static void add_echo(shunt_server *made)
{
    if (is_full)
        CHECK_OK(shunt_server_intercept(made, check_token, NULL, NULL));
    CHECK_OK(probe_Probe_register(made, &(probe_Probe_handlers){.Unserved = echo}, NULL));
}

static shunt_method method;
static probe_Order order;
static shunt_call *calls[DEPTH];
static unsigned to_start, in_flight;

/* Starts the other calls from inside the worker, so that a pause of this process cannot matter. */
static void keep_calling(shunt_call *call, shunt_status status, const probe_Answer *reply,
                         void *arg)
{
    (void)arg;
    if (status != SHUNT_OK || (reply && reply->data.size != order.data.size))
        abort();
    in_flight -= call != NULL;
    for (size_t i = 0; i < DEPTH && to_start > 0; i++) {
        if (!call || calls[i] == call) {
            shunt_stub_start(calls[i], &method, &order, NULL, (shunt_fn)keep_calling, NULL);
            to_start--;
            in_flight++;
        }
    }
}

static void start_all(void *arg)
{
    keep_calling(NULL, SHUNT_OK, NULL, arg);
}

static void make_calls(shunt_timer *starter, unsigned count)
{
    const void *reply;

    for (unsigned i = 0; i < count / 2; i++)
        if (shunt_stub_call(calls[1], &method, &order, &reply) != SHUNT_OK)
            abort();
    to_start = count / 2;
    shunt_timer_start(starter, 0);
    while (to_start + in_flight > 0)
        shunt_worker_wait(client.worker, SHUNT_FOREVER);
}

static void open_client(void)
{
    CHECK_OK(shunt_connect(server.address, SHUNT_CHANNEL_OPTIONS(.wait = SHUNT_WAIT_SPIN),
                           &client.channel));
    client.worker = shunt_channel_worker(client.channel);
    method = probe_Probe_Unserved_method;
    if (is_full) {
        method.flags = SHUNT_METHOD_IDEMPOTENT;
        CHECK_OK(shunt_channel_intercept(client.channel, set_trace_id, NULL, NULL));
    }
    for (size_t i = 0; i < DEPTH; i++) {
        calls[i] = shunt_call_new(client.channel);
        shunt_call_set_timeout(calls[i], i % 2 ? 100 * SHUNT_SECOND : SHUNT_FOREVER);
        if (is_full)
            CHECK_OK(shunt_metadata_set(shunt_call_metadata(calls[i]), "authorization",
                                        shunt_str_of(token)));
    }
}

static _Noreturn void run_client(size_t size)
{
    open_client();
    order.data = pattern_new(0, size);

    shunt_timer *starter = shunt_timer_new(client.worker, start_all, NULL);
    make_calls(starter, 2000);
    order.number = 1;
    begin_counting(CLIENT);

    shunt_time start = shunt_now();
    make_calls(starter, CALLS);
    own->elapsed = shunt_now() - start;
    all_counts[SERVER + 1].looks = all_counts[SERVER].looks;
    all_counts[SERVER + 1].allocations = all_counts[SERVER].allocations;
    all_counts[SERVER + 1].locks = all_counts[SERVER].locks;
    syscall(SYS_exit_group, EXIT_SUCCESS);
    abort();
}

static void check_calls_of(size_t size)
{
    cpu_set_t cpus;
    int status = -1;

    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0 || CPU_COUNT(&cpus) < 2)
        test_skip("two spinning processes need two CPUs");
    all_counts = mmap(NULL, 3 * sizeof *all_counts, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(all_counts != MAP_FAILED);
    server = server_start(&(struct server_spec){"shm://127.0.0.1:0",
                                                SHUNT_SERVER_OPTIONS(.wait = SHUNT_WAIT_SPIN),
                                                .before_run = add_echo});

    pid_t pid = fork();
    if (pid == 0)
        run_client(size);
    CHECK(waitpid(pid, &status, 0) == pid && status == 0);
    server_kill(&server);
    CHECK_EQUAL(all_counts[SERVER].calls, CALLS);
    for (size_t end = CLIENT; end <= SERVER + 1; end += 2) { /* the server's, as the client left */
        CHECK_EQUAL(all_counts[end].allocations, 0);
        CHECK_EQUAL(all_counts[end].locks, 0);
        CHECK(all_counts[end].looks <=
              100 + (uint64_t)(all_counts[CLIENT].elapsed / (10 * SHUNT_US)));
    }
}

static void a_warm_call_of_32_bytes_needs_no_heap_or_kernel(void)
{
    check_calls_of(32);
}

static void a_warm_call_of_1536_bytes_needs_no_heap_or_kernel(void)
{
    check_calls_of(1536); /* a preempted server can keep DEPTH of these in its reserve */
}

static void a_warm_full_call_needs_no_heap_or_kernel(void)
{
    is_full = true;
    check_calls_of(32);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {TEST(a_warm_call_of_32_bytes_needs_no_heap_or_kernel),
                                        TEST(a_warm_call_of_1536_bytes_needs_no_heap_or_kernel),
                                        TEST(a_warm_full_call_needs_no_heap_or_kernel)};

    return RUN_TESTS(argc, argv, tests, NULL);
}
