/* The small parts of the runtime, most of them against a model, with fixed seeds. */
#include "base/text.h"
#include "sched/timer.h"
#include "server/peer_clock.h"
#include "shm/ring.h"
#include "support/harness.h"
#include "support/pattern.h"
#include "wire/metadata.h"

static void timers_come_out_in_order_whatever_is_stopped(void)
{
    enum {
        TIMERS = 100
    };
    struct timer timers[TIMERS] = {{0}};
    struct timer_heap heap = {0};
    uint64_t seed = 1;

    for (shunt_time step = 0; step < 30000; step++) {
        uint64_t choice = next_random(&seed);
        struct timer *timer =
            choice % 4 == 0 && heap.earliest ? heap.earliest : &timers[(choice >> 8) % TIMERS];
        shunt_time earliest = SHUNT_FOREVER;

        timer_stop(timer);
        if (choice % 4 > 1)
            timer_heap_add(&heap, timer,
                           step + (choice % 8 > 3 ? 100 : (shunt_time)(choice >> 32) % 500));
        for (size_t i = 0; i < TIMERS; i++)
            if (timer_running(&timers[i]))
                earliest = time_min(earliest, timers[i].when);
        CHECK_EQUAL(timer_heap_next(&heap), earliest);
    }
}

enum {
    RING_SIZE = 16384
};

static _Alignas(64) uint8_t memory[RING_SIZE];
static _Atomic uint64_t consumed;

static size_t size_of_frame(uint64_t number)
{
    uint64_t state = number * 77 + 5;

    next_random(&state);
    return next_random(&state) % (number % 5 ? 130 : RING_SIZE / 4 - RING_PREFIX + 1);
}

/* All the room is first filled with what the next record's first word would look like. */
static bool write_frame(struct ring *writer, uint64_t number)
{
    size_t size = size_of_frame(number);

    if (ring_room(writer) < RING_PREFIX + size && !ring_make_room(writer, size))
        return false;
    for (size_t at = RING_LINE; at < ring_room(writer); at += RING_LINE)
        memcpy(writer->at + at,
               &(uint32_t){writer->stamp + (uint32_t)(number % 2 << RING_SIZE_BITS) + 8}, 4);
    for (size_t i = 0; i < size; i++)
        writer->at[RING_PREFIX + i] = pattern_at(number, i);
    ring_commit(writer, size);
    return true;
}

static void a_ring_delivers_each_frame_once_and_nothing_else(void)
{
    uint64_t seed = 3, written = 0, read = 0;
    struct ring writer, reader;

    ring_init(&writer, memory, RING_SIZE, &consumed, true);
    ring_init(&reader, memory, RING_SIZE, &consumed, false);
    while (ring_position(&reader) < 300 * (uint64_t)RING_SIZE) { /* the stamps wrap twice */
        for (uint64_t n = next_random(&seed) % 40; n > 0; n--, written++) {
            if (!write_frame(&writer, written)) {
                CHECK(ring_position(&writer) - consumed >= RING_SIZE / 4);
                break;
            }
        }
        for (uint64_t n = next_random(&seed) % 40; n > 0; n--) {
            shunt_bytes frame;
            enum ring_news news = ring_read(&reader, &frame.data, &frame.size);

            CHECK(news == RING_SKIPPED || news == (read < written ? RING_FRAME : RING_EMPTY));
            if (news == RING_FRAME)
                CHECK(frame.size == size_of_frame(read) && pattern_matches(frame, read++));
        }
        ring_release(&reader);
    }
}

static void a_ring_stays_in_bounds_whatever_the_peer_writes(void)
{
    struct ring writer, reader;
    uint64_t seed = 4;

    ring_init(&writer, memory, RING_SIZE, &consumed, true);
    ring_init(&reader, memory, RING_SIZE, &consumed, false);
    for (int i = 0; i < 30000; i++) {
        uint64_t choice = next_random(&seed);
        size_t size = choice % (RING_SIZE / 4 - RING_PREFIX);
        const uint8_t *frame;

        consumed = choice & 1 ? choice : (ring_position(&writer) + (choice >> 50)) / 64 * 64 - 8192;
        if (ring_make_room(&writer, size)) {
            CHECK(ring_room(&writer) >= RING_PREFIX + size && writer.stop < memory + RING_SIZE);
            ring_commit(&writer, size);
        }
        *ring_word(reader.at) =
            reader.stamp | (choice % 9 ? (uint32_t)(choice >> 40) % 20000 : RING_PADDING);
        if (ring_read(&reader, &frame, &size) == RING_FRAME)
            CHECK(frame + size <= memory + RING_SIZE && reader.at < memory + RING_SIZE);
    }
}

static void a_peers_clock_is_never_judged_ahead_of_the_truth(void)
{
    for (int64_t drift_ppm = -500; drift_ppm <= 500; drift_ppm += 500) {
        shunt_time now = 1000 * SHUNT_SECOND;
        struct peer_clock clock;
        uint64_t seed = 5;

        peer_clock_reset(&clock, 0, now + 50 * SHUNT_MS);
        for (shunt_time elapsed = SHUNT_SECOND; elapsed < 100 * SHUNT_SECOND;
             elapsed += 20 * SHUNT_MS) {
            shunt_time sent_at = elapsed + elapsed / 1000000 * drift_ppm;
            shunt_time delay = (shunt_time)(next_random(&seed) % 10) * SHUNT_MS;

            peer_clock_sample(&clock, sent_at, now + elapsed + delay);

            shunt_time error = peer_clock_to_local(&clock, sent_at) - (now + elapsed);
            CHECK(error >= 0 && error <= delay);
            CHECK(elapsed < 10 * SHUNT_SECOND || error < 3 * SHUNT_MS);
        }
    }
}

static void untrusted_text_is_escaped_and_cut_between_characters(void)
{
    static const char *const cases[][2] = {
        {"plain é 日本 😀", "plain é 日本 😀"},
        {"a\r\n\x1b\x7f", "a\\x0d\\x0a\\x1b\\x7f"},
        {"\xc2\x9b", "\\xc2\\x9b"},
        {"\xe2\x80\xa8", "\\xe2\\x80\\xa8"},
        {"\xc0\xaf \xed\xa0\x80 \xe6\x97", "\\xc0\\xaf \\xed\\xa0\\x80 \\xe6\\x97"},
    };
    char out[100];

    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        text_escape(out, sizeof out, cases[i][0], strlen(cases[i][0]));
        CHECK_TEXT(out, cases[i][1]);
    }
    text_escape(out, 6, "日本", 6);
    CHECK_TEXT(out, "日");
}

static void metadata_keeps_its_rules(void)
{
    shunt_bytes large = pattern_new(0, 16000);
    shunt_str big = {(const char *)large.data, large.size};
    struct shunt_metadata metadata = {0};

    CHECK_STATUS(shunt_metadata_add(&metadata, "Token", shunt_str_of("")), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_metadata_add(&metadata, "", shunt_str_of("")), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_metadata_add(&metadata, "a", shunt_str_of("x\n")), SHUNT_INVALID_ARGUMENT);
    CHECK_OK(shunt_metadata_add(&metadata, "a", shunt_str_of("1")));
    CHECK_OK(shunt_metadata_add(&metadata, "b", shunt_metadata_get(&metadata, "a")));
    CHECK_OK(shunt_metadata_add(&metadata, "a", shunt_str_of("2")));
    CHECK_OK(shunt_metadata_set(&metadata, "a", shunt_str_of("3")));
    CHECK(metadata.size == 14 && memcmp(metadata.bytes, "\1\1\0b\0001\0\1\1\0a\0003", 14) == 0);
    CHECK_OK(shunt_metadata_set(&metadata, "c-bin", big));
    CHECK_OK(shunt_metadata_set(&metadata, "c-bin", shunt_metadata_get(&metadata, "c-bin")));
    CHECK_STATUS(shunt_metadata_add(&metadata, "c-bin", big), SHUNT_RESOURCE_EXHAUSTED);
    CHECK(metadata_is_valid(&metadata));
    for (uint32_t size = 1; size < 30; size++)
        CHECK_EQUAL(metadata_is_valid(&(struct shunt_metadata){metadata.bytes, size, 0}),
                    size == 7 || size == 14);
    metadata_release(&metadata);
    pattern_free(large);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(timers_come_out_in_order_whatever_is_stopped),
        TEST(a_ring_delivers_each_frame_once_and_nothing_else),
        TEST(a_ring_stays_in_bounds_whatever_the_peer_writes),
        TEST(a_peers_clock_is_never_judged_ahead_of_the_truth),
        TEST(untrusted_text_is_escaped_and_cut_between_characters),
        TEST(metadata_keeps_its_rules),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
