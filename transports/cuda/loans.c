#include "cuda/loans.h"

#include <pthread.h>

#include "secrets.h"

enum {
    KEY_SIZE = 16
};

struct loan {
    struct loan *next;
    uint8_t key[KEY_SIZE];
    const shunt_span *span;
    struct gpu *reader;
    CUevent copied; /* its own, since the copy's job belongs to another worker */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct loan *loans;
static struct process_id process;

/* Without randomness a peer may be taken for this process, and then no loan can be made either. */
static void name_process(void)
{
    fill_randomly(&process, sizeof process);
}

/* Its parent's loans are not a child's, and it must not inherit the lock held. */
static void forget_loans(void)
{
    pthread_mutex_init(&lock, NULL);
    loans = NULL;
}

__attribute__((constructor)) static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, forget_loans);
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

shunt_status loan_begin(const shunt_span *span, uint8_t key[HANDLE_SIZE], struct loan **made)
{
    if (!fill_randomly(key, KEY_SIZE))
        return process_host->system_error(errno, "getrandom failed");

    struct loan *loan = calloc(1, sizeof *loan);
    if (!loan)
        return out_of_memory(process_host);
    memcpy(loan->key, key, KEY_SIZE);
    loan->span = span;
    pthread_mutex_lock(&lock);
    loan->next = loans;
    loans = loan;
    pthread_mutex_unlock(&lock);
    *made = loan;
    return SHUNT_OK;
}

void loan_end(struct loan *loan)
{
    struct loan **link = &loans;
    struct visit visit;

    pthread_mutex_lock(&lock);
    while (*link != loan)
        link = &(*link)->next;
    *link = loan->next;
    pthread_mutex_unlock(&lock);
    if (loan->copied && gpu_enter(loan->reader, &visit) == SHUNT_OK) {
        driver.cuEventSynchronize(loan->copied);
        driver.cuEventDestroy(loan->copied);
        gpu_leave(&visit);
    }
    free(loan);
}

static struct loan *find(const uint8_t *key, uint64_t size)
{
    for (struct loan *loan = loans; loan; loan = loan->next)
        if (secrets_match(loan->key, key, KEY_SIZE) && !loan->copied && loan->span->size == size)
            return loan;
    return NULL;
}

static shunt_status no_such_loan(void)
{
    return process_host->error(SHUNT_ABORTED, "the ticket names no grant of this process");
}

static shunt_status copy(struct loan *loan, struct engine *engine, struct job *job, struct gpu *gpu,
                         const shunt_span *into)
{
    const shunt_span *from = loan->span;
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
    loan->reader = gpu;
    loan->copied = copied;
    return SHUNT_OK;
}

shunt_status loan_copy(const uint8_t key[HANDLE_SIZE], struct engine *engine, struct job *job,
                       struct gpu *gpu, const shunt_span *into)
{
    pthread_mutex_lock(&lock);

    struct loan *loan = find(key, into->size);
    shunt_status status = loan ? copy(loan, engine, job, gpu, into) : no_such_loan();
    pthread_mutex_unlock(&lock);
    return status;
}

shunt_status loan_view(const uint8_t key[HANDLE_SIZE], uint64_t size,
                       shunt_status (*view)(const void *data, void *arg), void *arg)
{
    pthread_mutex_lock(&lock);

    const struct loan *loan = find(key, size);
    shunt_status status =
        loan && loan->span->count == 1 ? view(loan->span->segments->data, arg) : no_such_loan();
    pthread_mutex_unlock(&lock);
    return status;
}
