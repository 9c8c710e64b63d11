/* The shm ring, with an honest peer and a hostile one, with fixed seeds. */
#include "shm/ring.h"
#include "support/harness.h"
#include "support/pattern.h"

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
    ring_publish(ring_add(writer, size));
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
            enum ring_result result = ring_read(&reader, &frame.data, &frame.size);

            CHECK(result == RING_SKIPPED || result == (read < written ? RING_FRAME : RING_EMPTY));
            if (result == RING_FRAME)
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
            ring_publish(ring_add(&writer, size));
        }
        *ring_word(reader.at) =
            reader.stamp | (choice % 9 ? (uint32_t)(choice >> 40) % 20000 : RING_PADDING);
        if (ring_read(&reader, &frame, &size) == RING_FRAME)
            CHECK(frame + size <= memory + RING_SIZE && reader.at < memory + RING_SIZE);
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_ring_delivers_each_frame_once_and_nothing_else),
        TEST(a_ring_stays_in_bounds_whatever_the_peer_writes),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
