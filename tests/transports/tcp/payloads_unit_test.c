/* Payload records on stream sockets: cut anywhere, behind a full socket, and unwanted. */
#include <sys/ioctl.h>

#include "support/raw.h"
#include "transports/lane_ends.h"

enum {
    TAG = 0x01020304,
    UNTOUCHED = 0xee
};

static struct end sendq, receiver;
static int sending_socket, receiving_socket;

/* What the receiving owner does with a payload. */
static struct sink {
    uint8_t *bytes;
    size_t size, filled;
    size_t step; /* the most that one place holds */
    size_t discard_from;
    size_t offered; /* by the latest place */
} sink;

static void *give_place(shunt_lane *lane, uint32_t tag, size_t *size)
{
    (void)lane;
    CHECK(tag == TAG && *size > 0 && *size <= sink.size - sink.filled);
    *size = sink.offered = min_size(*size, sink.step - sink.filled % sink.step);
    return sink.filled < sink.discard_from ? sink.bytes + sink.filled : NULL;
}

static void count_placed(shunt_lane *lane, uint32_t tag, size_t size)
{
    (void)lane;
    CHECK(tag == TAG && size > 0 && size <= sink.offered);
    sink.filled += size;
    sink.offered = 0;
}

/* A frame says how many payload bytes were sent before it. */
static void check_order(struct end *end, const uint8_t *data, size_t size)
{
    uint32_t position;

    (void)end;
    CHECK(size >= sizeof position);
    memcpy(&position, data, sizeof position);
    CHECK_EQUAL(position, sink.filled);
}

static void expect_payload(size_t size, size_t step)
{
    free(sink.bytes);
    sink = (struct sink){malloc(size), size, .step = step, .discard_from = size};
    CHECK(sink.bytes);
    memset(sink.bytes, UNTOUCHED, size);
}

static void begin(void)
{
    static shunt_lane_events events;
    int pair[2];

    if (strcmp(test_variant(), "unix") == 0) {
        CHECK_EQUAL(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    } else {
        char address[32];
        int listener = raw_listen(address);

        pair[0] = raw_connect(address);
        pair[1] = accept(listener, NULL, NULL);
        close(listener);
    }
    open_contexts();
    adopt_socket(&sendq, sending_socket = pair[0]);
    adopt_socket(&receiver, receiving_socket = pair[1]);
    events = plain_events;
    events.place = give_place;
    events.placed = count_placed;
    receiver.lane->events = &events;
    receiver.on_frame = check_order;
}

static void finish(void)
{
    close_end(&sendq);
    close_end(&receiver);
    close_contexts();
    free(sink.bytes);
}

static int unread_bytes(void)
{
    int count = 0;

    ioctl(receiving_socket, FIONREAD, &count);
    return count;
}

/* Writes behind the sending lane's back, and has the receiver read it. */
static void feed(const void *bytes, size_t size)
{
    if (size == 0)
        return;
    raw_write(sending_socket, bytes, size);
    AWAIT(NULL, unread_bytes() == (int)size);
    while (unread_bytes() > 0 && !receiver.failure[0])
        CHECK(tcp_receive(tcp_lane_of(receiver.lane)));
}

static void feed_header(uint32_t size)
{
    feed((uint32_t[]){TCP_PAYLOAD_BIT | size, TAG}, TCP_PAYLOAD_HEADER);
}

static void records_may_be_cut_at_any_two_bytes(void)
{
    static const char stream[] = "\4\0\0\0\0\0\0\0"
                                 "\5\0\0\x80\4\3\2\1abcde"
                                 "\1\0\0\x80\4\3\2\1f"
                                 "\4\0\0\0\6\0\0\0"
                                 "\3\0\0\x80\4\3\2\1ghi";
    const size_t size = sizeof stream - 1;

    begin();
    feed(TCP_PREAMBLE, TCP_PREAMBLE_SIZE);
    for (size_t first = 0; first <= size; first++) {
        for (size_t second = first; second <= size; second++) {
            expect_payload(9, second % 2 ? 2 : 9);
            receiver.frames = 0;
            feed(stream, first);
            feed(stream + first, second - first);
            feed(stream + second, size - second);
            CHECK(receiver.frames == 2 && sink.filled == 9);
            CHECK_EQUAL(memcmp(sink.bytes, "abcdefghi", 9), 0);
        }
    }
    finish();
}

/* Offers the next bytes as segments of random sizes, from a copy that is poisoned at once. */
static size_t send_some(shunt_bytes whole, size_t at, uint64_t *seed)
{
    static uint8_t copy[600000];
    shunt_segment segments[SHUNT_SPAN_MAX];
    size_t count = 0, size = 0, limit = min_size(sizeof copy, whole.size - at);
    size_t scale = next_random(seed) % 3 ? 200000 : 300;

    for (; count < SHUNT_SPAN_MAX && size < limit; size += segments[count++].size)
        segments[count] =
            (shunt_segment){copy + size, min_size(1 + next_random(seed) % scale, limit - size)};
    memcpy(copy, whole.data + at, size);

    size_t taken = sendq.lane->ops->send_payload(sendq.lane, TAG, segments, count);
    CHECK(taken <= size);
    memset(copy, 0, size);
    return taken;
}

static void await_writable(void)
{
    unsigned before = sendq.writables;

    CHECK(!sendq.lane->ops->drained(sendq.lane) || unread_bytes() > 0);
    AWAIT(worker, sendq.writables > before);
}

/* The receiver runs only when the sender is stuck, so records keep meeting a full socket. */
static void transfer(shunt_bytes whole, size_t step, uint64_t seed, unsigned *rests)
{
    static uint32_t frame[10000];
    unsigned frames = receiver.frames;

    expect_payload(whole.size, step);
    for (size_t at = 0; at < whole.size;) {
        frame[0] = (uint32_t)at;
        if (next_random(&seed) % 2)
            frames += put_frame(&sendq, frame, next_random(&seed) % 4 ? 4 : sizeof frame);

        size_t taken = send_some(whole, at, &seed);
        if (taken > 0 && tcp_lane_of(sendq.lane)->rest) {
            CHECK(sendq.lane->ops->holds_frames(sendq.lane));
            CHECK(!sendq.lane->ops->drained(sendq.lane));
            ++*rests;
        }
        if (taken == 0)
            await_writable();
        at += taken;
    }
    AWAIT(worker, sink.filled == whole.size && receiver.frames == frames);
    CHECK_EQUAL(memcmp(sink.bytes, whole.data, whole.size), 0);
    CHECK(!sendq.lane->ops->holds_frames(sendq.lane));
}

static void payloads_and_frames_keep_their_order_through_a_full_socket(void)
{
    shunt_bytes whole = pattern_new(1, 8 << 20);
    unsigned rests = 0;

    begin();
    transfer(whole, whole.size, 1, &rests);
    transfer(whole, 40000, 2, &rests);
    transfer(whole, 777, 3, &rests);
    setsockopt(sending_socket, SOL_SOCKET, SO_SNDBUF, &(int){8192}, sizeof(int));
    transfer(shunt_bytes_of(whole.data, 200000), 40000, 4, &rests);
    CHECK(rests > 0);
    pattern_free(whole);
    finish();
}

static void nothing_is_written_after_the_owner_cancels(void)
{
    shunt_bytes whole = pattern_new(2, 30000);

    begin();
    expect_payload(whole.size, whole.size);
    feed(TCP_PREAMBLE, TCP_PREAMBLE_SIZE);
    feed_header(30000);
    feed(whole.data, 1000);
    CHECK(!tcp_receive(tcp_lane_of(receiver.lane))); /* it was given a place, and had no bytes */
    sink.discard_from = 1000;
    feed(whole.data + 1000, 29000);
    feed((uint32_t[]){4, 30000}, 8);
    CHECK_EQUAL(receiver.frames, 1);
    for (size_t i = 0; i < whole.size; i++)
        if (sink.bytes[i] != (i < 1000 ? whole.data[i] : UNTOUCHED))
            CHECK_EQUAL(i, -1);
    pattern_free(whole);
    finish();
}

static void an_owner_without_places_ends_the_lane_amid_a_record(void)
{
    begin();
    expect_payload(100, 100);
    feed(TCP_PREAMBLE, TCP_PREAMBLE_SIZE);
    feed_header(100);
    feed("abc", 3);
    receiver.lane->events = &plain_events;
    raw_write(sending_socket, "def", 3);
    AWAIT(worker, receiver.failure[0]);
    CHECK_TEXT(receiver.failure, "fault: it broke the protocol: a payload is out of place");
    CHECK_EQUAL(sink.filled, 3);
    finish();
}

static void an_owner_without_places_takes_no_record(void)
{
    begin();
    receiver.lane->events = &plain_events;
    CHECK_EQUAL(sendq.lane->ops->send_payload(sendq.lane, TAG, &(shunt_segment){"abc", 3}, 1), 3);
    AWAIT(worker, receiver.failure[0]);
    CHECK_CONTAINS(receiver.failure, "a payload is out of place");
    AWAIT(worker, sendq.failure[0]);
    CHECK_EQUAL(sendq.lane->ops->send_payload(sendq.lane, TAG, &(shunt_segment){"abc", 3}, 1), 0);
    finish();
}

static void a_record_has_a_largest_size(void)
{
    begin();
    feed(TCP_PREAMBLE, TCP_PREAMBLE_SIZE);
    feed_header(TCP_MAX_PAYLOAD + 1);
    CHECK_CONTAINS(receiver.failure, "fault: it broke the protocol");
    finish();
}

int main(int argc, char **argv)
{
    static const char *const lanes[] = {"tcp", "unix", NULL};
    static const struct test tests[] = {
        TEST(records_may_be_cut_at_any_two_bytes),
        TEST(payloads_and_frames_keep_their_order_through_a_full_socket),
        TEST(nothing_is_written_after_the_owner_cancels),
        TEST(an_owner_without_places_ends_the_lane_amid_a_record),
        TEST(an_owner_without_places_takes_no_record),
        TEST(a_record_has_a_largest_size),
    };
    return RUN_TESTS(argc, argv, tests, lanes);
}
