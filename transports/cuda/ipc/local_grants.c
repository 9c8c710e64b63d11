#include "cuda/ipc/local_grants.h"

#include <pthread.h>

#include "cuda/ipc/socket_pair.h"
#include "secrets.h"

enum {
    KEY_SIZE = 16
};

struct local_grant {
    struct local_grant *next;
    uint8_t key[KEY_SIZE];
    const shunt_span *span;
    struct socket_pair sockets; /* of the sender's lane, if it is to be mapped */
    struct gpu *reader;
    CUevent copied; /* its own, since the copy's job belongs to another worker */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct local_grant *grants;
static struct process_id process;

/* Without randomness a peer may be taken for this process, but then no grant can be made. */
static void name_process(void)
{
    fill_randomly(&process, sizeof process);
}

/* Its parent's local grants are not a child's, and it must not inherit the lock held. */
static void forget_grants(void)
{
    pthread_mutex_init(&lock, NULL);
    grants = NULL;
}

__attribute__((constructor)) static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, forget_grants);
}

static void name_process_and_children(void)
{
    name_process();
    pthread_atfork(NULL, NULL, name_process);
}

const struct process_id *own_process(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, name_process_and_children);
    return &process;
}

shunt_status local_grant_begin(const shunt_bulk_link *link, const shunt_grant *outer,
                               uint8_t key[HANDLE_SIZE], struct local_grant **made)
{
    if (!fill_randomly(key, KEY_SIZE))
        return process_host->system_error(errno, "getrandom failed");

    struct local_grant *grant = calloc(1, sizeof *grant);
    if (!grant)
        return out_of_memory(process_host);
    memcpy(grant->key, key, KEY_SIZE);
    grant->span = &outer->from;
    if (outer->to_map)
        grant->sockets = socket_pair_of(link->lane);
    pthread_mutex_lock(&lock);
    grant->next = grants;
    grants = grant;
    pthread_mutex_unlock(&lock);
    *made = grant;
    return SHUNT_OK;
}

void local_grant_end(struct local_grant *grant)
{
    struct local_grant **link = &grants;
    struct gpu_scope scope;

    pthread_mutex_lock(&lock);
    while (*link != grant)
        link = &(*link)->next;
    *link = grant->next;
    pthread_mutex_unlock(&lock);
    if (grant->copied && gpu_enter(grant->reader, &scope) == SHUNT_OK) {
        driver.cuEventSynchronize(grant->copied);
        driver.cuEventDestroy(grant->copied);
        gpu_leave(&scope);
    }
    free(grant);
}

static struct local_grant *find(const uint8_t *key, uint64_t size)
{
    for (struct local_grant *grant = grants; grant; grant = grant->next)
        if (secrets_match(grant->key, key, KEY_SIZE) && !grant->copied && grant->span->size == size)
            return grant;
    return NULL;
}

static shunt_status no_such_grant(void)
{
    return process_host->error(SHUNT_ABORTED, "the ticket names no grant of this process");
}

static shunt_status copy(struct local_grant *grant, struct engine *engine, struct job *job,
                         struct gpu *gpu, const shunt_span *into)
{
    const shunt_span *from = grant->span;
    struct gpu *source;
    CUevent copied;
    shunt_status status = gpu_get(SHUNT_DEVICE_INDEX(from->allocation.device), &source);

    if (status == SHUNT_OK)
        status = engine_copy(engine, job, gpu, BETWEEN_DEVICES,
                             (struct segments){into->segments, into->count}, source,
                             (struct segments){from->segments, from->count});
    if (status != SHUNT_OK)
        return status;
    status = engine_mark(job, &copied);
    if (status != SHUNT_OK) {
        engine_cancel(engine, job);
        return status;
    }
    grant->reader = gpu;
    grant->copied = copied;
    return SHUNT_OK;
}

shunt_status local_grant_copy(const uint8_t key[HANDLE_SIZE], struct engine *engine,
                              struct job *job, struct gpu *gpu, const shunt_span *into)
{
    pthread_mutex_lock(&lock);

    struct local_grant *grant = find(key, into->size);
    shunt_status status = grant ? copy(grant, engine, job, gpu, into) : no_such_grant();
    pthread_mutex_unlock(&lock);
    return status;
}

static shunt_status check_viewer(const shunt_bulk_link *link, const struct local_grant *grant)
{
    if (link->may_share || link->lane->peer_pid == (uint32_t)getpid())
        return SHUNT_OK;

    struct socket_pair sockets = socket_pair_of(link->lane);
    if (socket_pairs_match(&sockets, &grant->sockets))
        return SHUNT_OK;
    return process_host->error(SHUNT_FAILED_PRECONDITION,
                               "the peer says that it is this process, but its lane does not show "
                               "that, and SHUNT_SHARE_MEMORY does not cover it");
}

shunt_status local_grant_view(const shunt_bulk_link *link, const uint8_t key[HANDLE_SIZE],
                              uint64_t size, shunt_status (*view)(const void *data, void *arg),
                              void *arg)
{
    pthread_mutex_lock(&lock);

    const struct local_grant *grant = find(key, size);
    shunt_status status =
        grant && grant->span->count == 1 ? check_viewer(link, grant) : no_such_grant();
    if (grant && status == SHUNT_OK)
        status = view(grant->span->segments->data, arg);
    pthread_mutex_unlock(&lock);
    return status;
}
