/* Descriptors that pass over shm and unix lanes, and who each end finds its peer to be. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "descriptors.h"
#include "transports/lane_ends.h"

static struct end sendq, receiver;
static size_t descriptors_at_start;
static unsigned lost;

static bool is_shm(void)
{
    return strcmp(test_variant(), "shm") == 0;
}

/* A frame is a number, and its descriptor a file of that size. */
static void take_descriptor(struct end *end, const uint8_t *data, size_t size)
{
    int fd = end->lane->ops->take_fd(end->lane);
    struct stat file;

    CHECK(size == 1 && data[0] == (uint8_t)end->frames);
    if (fd < 0) {
        lost++;
        return;
    }
    CHECK_EQUAL(fstat(fd, &file), 0);
    CHECK_EQUAL(file.st_size, data[0]);
    CHECK(fcntl(fd, F_GETFD) & FD_CLOEXEC);
    close(fd);
}

static bool pass_descriptor(uint8_t number)
{
    int fd = memfd_create("test", 0);

    CHECK_EQUAL(ftruncate(fd, number), 0);
    if (!sendq.lane->ops->send_fd(sendq.lane, fd)) {
        CHECK_EQUAL(close(fd), 0);
        return false;
    }
    CHECK(put_frame(&sendq, &number, 1));
    return true;
}

static void begin(void)
{
    open_contexts();
    descriptors_at_start = process_descriptors(getpid());
    (is_shm() ? open_shm_pair : open_unix_pair)(&sendq, &receiver);
    CHECK(sendq.lane->passes_descriptors && receiver.lane->passes_descriptors);
    receiver.on_frame = take_descriptor;
}

static void finish(void)
{
    close_end(&sendq);
    close_end(&receiver);
    CHECK_EQUAL(process_descriptors(getpid()), descriptors_at_start);
    close_contexts();
}

/* Arming the worker now and then puts wake-ups among them. */
static void descriptors_meet_their_frames(void)
{
    uint64_t seed = 5;
    unsigned sent = 0;

    begin();
    while (sent < 1000) {
        for (uint64_t n = next_random(&seed) % 12; n > 0 && pass_descriptor((uint8_t)sent); n--)
            sent++;
        if (next_random(&seed) % 2)
            shunt_worker_arm(worker);
        flush_end(&sendq);
        for (uint64_t n = next_random(&seed) % 8; n > 0; n--)
            shunt_worker_progress(worker);
    }
    AWAIT(worker, receiver.frames == sent);
    CHECK_EQUAL(lost, 0);
    CHECK_EQUAL(receiver.lane->ops->take_fd(receiver.lane), -1);
    finish();
}

static void a_sender_is_refused_until_its_peer_catches_up(void)
{
    unsigned sent = 0;

    begin();
    while (pass_descriptor((uint8_t)sent))
        sent++;
    CHECK_EQUAL(sent, FDS_AHEAD_MAX);
    flush_end(&sendq);
    AWAIT(worker, receiver.frames == sent);
    CHECK_EQUAL(lost, 0);
    CHECK(pass_descriptor((uint8_t)sent));
    finish();
}

static void a_lost_descriptor_does_not_shift_the_others(void)
{
    struct rlimit limit;

    begin();
    receiver.on_frame = NULL;
    CHECK(pass_descriptor(7));
    flush_end(&sendq);
    CHECK_EQUAL(getrlimit(RLIMIT_NOFILE, &limit), 0);
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);
    AWAIT(worker, receiver.frames == 1);
    linger(worker, 5 * SHUNT_MS);
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &limit), 0);
    CHECK(pass_descriptor(1));
    flush_end(&sendq);
    CHECK_EQUAL(receiver.lane->ops->take_fd(receiver.lane), -1);
    receiver.on_frame = take_descriptor;
    AWAIT(worker, receiver.frames == 2);
    CHECK_EQUAL(lost, 0);
    finish();
}

static void a_flood_of_descriptors_fails_the_lane(void)
{
    begin();
    CHECK(put_frame(&sendq, "", 1));
    flush_end(&sendq);
    receiver.on_frame = NULL;

    int socket =
        is_shm() ? shm_lane_from(sendq.lane)->socket.fd : tcp_lane_of(sendq.lane)->watch.fd;
    for (int i = 0; i <= FD_QUEUE_MAX; i++)
        CHECK_EQUAL(send_with_fd(socket, "", 1, STDERR_FILENO), 1);
    AWAIT(worker, receiver.failure[0]);
    CHECK_TEXT(receiver.failure, "fault: it broke the protocol: " FD_FLOOD);
    finish();
}

/* ---- Identity ---- */

static uint8_t offer[SHUNT_OFFER_MAX];
static size_t offer_size;

static void keep_offer(struct end *end, const uint8_t *data, size_t size)
{
    (void)end;
    memcpy(offer, data, size);
    offer_size = size;
}

static void check_peer(const struct end *end, pid_t pid)
{
    CHECK(end->lane->has_peer_uid);
    CHECK_EQUAL(end->lane->peer_uid, geteuid());
    CHECK_EQUAL(end->lane->peer_pid, pid);
}

/* With a first lane that is no unix socket, the ends meet by name. */
static shunt_peer peer_behind(struct end *first)
{
    static shunt_lane other;

    return (shunt_peer){sizeof(shunt_peer), .first_lane = is_shm() ? &other : first->lane};
}

static void play_client(const struct sockaddr_un *address)
{
    struct end first, upgraded;
    shunt_lane *lane;

    open_contexts();
    CHECK_OK(tcp_transport.cm->connect(tcp_context, (const struct sockaddr *)address,
                                       sizeof *address, &lane));
    own(&first, lane);
    first.on_frame = keep_offer;
    AWAIT(worker, first.frames == 1);
    check_peer(&first, getppid());

    shunt_peer peer = peer_behind(&first);
    CHECK_OK(shm_transport.upgrade->join(shm_context, &peer, offer, offer_size, &lane));
    own(&upgraded, lane);
    check_peer(&upgraded, getppid());
    AWAIT(worker, upgraded.failure[0]);
    _exit(EXIT_SUCCESS);
}

static void each_end_knows_the_others_process(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), status;
    struct end first, upgraded;
    shunt_lane *lane;

    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", test_folder());
    CHECK_EQUAL(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    CHECK_EQUAL(listen(listener, 1), 0);

    pid_t child = fork();
    if (child == 0)
        play_client(&address);
    open_contexts();
    adopt_socket(&first, accept(listener, NULL, NULL));
    check_peer(&first, child);

    shunt_peer peer = peer_behind(&first);
    CHECK_OK(shm_transport.upgrade->offer(shm_context, &peer, offer, &offer_size, &lane));
    own(&upgraded, lane);
    CHECK(put_frame(&first, offer, offer_size));
    flush_end(&first);
    AWAIT(worker, lane->max_frame > 0);
    check_peer(&upgraded, child);
    close_end(&upgraded);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    close_end(&first);
    close_contexts();
}

static void a_descriptor_does_not_take_the_place_of_a_closed_standard_stream(void)
{
    int ends[2], passed;
    char byte;

    CHECK_EQUAL(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    CHECK_EQUAL(send_with_fd(ends[0], "", 1, ends[0]), 1);
    close(STDIN_FILENO);
    CHECK_EQUAL(receive_with_fd(ends[1], &(struct iovec){&byte, 1}, 1, &passed), 1);
    CHECK(passed > STDERR_FILENO && (fcntl(passed, F_GETFD) & FD_CLOEXEC));
    CHECK_EQUAL(fcntl(STDIN_FILENO, F_GETFD), -1);
}

int main(int argc, char **argv)
{
    static const char *const lanes[] = {"shm", "unix", NULL};
    static const struct test tests[] = {
        TEST(descriptors_meet_their_frames),
        TEST(a_sender_is_refused_until_its_peer_catches_up),
        TEST(a_lost_descriptor_does_not_shift_the_others),
        TEST(a_flood_of_descriptors_fails_the_lane),
        TEST(a_descriptor_does_not_take_the_place_of_a_closed_standard_stream),
        TEST(each_end_knows_the_others_process),
    };
    return RUN_TESTS(argc, argv, tests, lanes);
}
