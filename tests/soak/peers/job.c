#include "soak/peers/job.h"

#include <inttypes.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/pattern.h"

#define RETRY_PAUSE (20 * SHUNT_MS)
#define LONGEST_SLEEP (200 * SHUNT_MS) /* nothing wakes a job whose process is leaving */

enum {
    STREAM_LENGTH_MAX = 48
};

static const size_t size_max[WORKS] = {
    [SMALL_CALL] = 256,        [LARGE_CALL] = 512 << 10,    [STREAM] = STREAM_MESSAGE_MAX,
    [HEAP_BULK] = PAYLOAD_MAX, [REGION_BULK] = PAYLOAD_MAX,
};

static const shunt_time longest_pause[PACES] = {[PACED] = SHUNT_SECOND, [BUSY] = 100 * SHUNT_MS};

struct job *job_open(enum link link, enum work work)
{
    static struct job jobs[LINKS][WORKS];
    uint64_t number = (uint64_t)link * WORKS + work;

    jobs[link][work] = (struct job){
        .link = link, .work = work, .random = (own_seed + number) * 0x9e3779b97f4a7c15U | 1};
    return &jobs[link][work];
}

size_t job_size_max(const struct job *job)
{
    return size_max[job->work];
}

enum turn job_poll(struct job *job)
{
    const struct link_state *link = &shared->links[job->link];
    enum pace pace = link->pace;

    if (peer_is_leaving())
        return TURN_TO_LEAVE;
    if (job->is_running)
        return TURN_NOT_YET;
    if (pace == RESTING && job->is_used) {
        job->is_used = false;
        return TURN_TO_REST;
    }
    if (pace >= PACED && (job->round != link->round || monotonic_now() >= job->due_at))
        return TURN_TO_CALL;
    return TURN_NOT_YET;
}

enum turn job_wait(struct job *job)
{
    struct link_state *link = &shared->links[job->link];

    for (;;) {
        unsigned round = link->round;
        shunt_time left = job->due_at - monotonic_now();
        enum turn turn = job_poll(job);

        if (turn != TURN_NOT_YET)
            return turn;

        struct timespec sleep = {.tv_nsec =
                                     left > 0 && left < LONGEST_SLEEP ? left : LONGEST_SLEEP};
        syscall(SYS_futex, &link->round, FUTEX_WAIT, round, &sleep);
    }
}

uint64_t job_begin(struct job *job)
{
    struct link_state *link = &shared->links[job->link];

    link->open_calls++;
    job->is_running = job->is_used = true;
    job->round = link->round;
    job->started_at = monotonic_now();
    job->seed = next_random(&job->random);
    job->length = job->work == STREAM ? 1 + job->seed % STREAM_LENGTH_MAX : 1;
    job->received = 0;
    return job->length;
}

uint64_t job_seed(const struct job *job, uint64_t index)
{
    return job->seed + index;
}

/* Spread over four octaves, so that bulk falls on both sides of what rides in a message. */
size_t job_size(const struct job *job, uint64_t index)
{
    uint64_t mixed = job_seed(job, index) * 0x9e3779b97f4a7c15U;

    return (mixed >> 16) % (size_max[job->work] >> (mixed >> 62));
}

void job_receive(struct job *job, uint64_t seed, const void *data, size_t size)
{
    if (seed != job_seed(job, job->received))
        peer_fail("payload %" PRIu64 " came in place of %" PRIu64, seed,
                  job_seed(job, job->received));
    peer_check_bytes(seed, job_size(job, job->received), data, size);
    job->received++;
    shared->links[job->link].bytes += size;
}

static void note_success(struct job *job, struct link_state *link)
{
    uint64_t longest = (uint64_t)longest_pause[link->pace];

    if (job->received != job->length)
        peer_fail("a call succeeded with %" PRIu64 " of %" PRIu64 " replies", job->received,
                  job->length);
    job->due_at = monotonic_now() + (shunt_time)(next_random(&job->random) % (longest + 1));
    link->served_since[job->work] = job->started_at;
    link->succeeded++;
}

void job_end(struct job *job, shunt_status status, const char *error)
{
    struct link_state *link = &shared->links[job->link];

    if (!job->is_running)
        peer_fail("a call ended twice");
    job->is_running = false;
    if (status == SHUNT_OK) {
        note_success(job, link);
    } else {
        job->due_at = monotonic_now() + RETRY_PAUSE;
        peer_note_failure(job->link, status, error);
        link->failed++;
    }
    link->open_calls--;
}
