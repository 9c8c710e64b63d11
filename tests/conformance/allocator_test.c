/* Bulk that lands in memory which the program supplies. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/services/bulk_service.h"

enum {
    PAGE = 4096,
    HEAP_SIZE = 64 << 20,
};

static const size_t sizes[] = {1, 5000, 132 * KIB + 1};

/* Both processes have one at the same address. It is never reused, and is poisoned when freed. */
static uint8_t *heap;
static atomic_size_t heap_used;

static struct {
    atomic_long live, blocks;
    atomic_bool is_empty, misaligns;
} * allocations;

static void *take(size_t size, size_t alignment, void *arg)
{
    CHECK(arg == heap && alignment == PAGE && size > 0 && size % PAGE == 0);
    if (allocations->is_empty)
        return NULL;

    size_t at = atomic_fetch_add(&heap_used, size + PAGE);
    CHECK(at + size + PAGE <= HEAP_SIZE);
    allocations->live++;
    allocations->blocks++;
    return heap + at + (allocations->misaligns ? 64 : 0);
}

static void give_back(void *data, size_t size, void *arg)
{
    (void)arg;
    poison(data, size);
    allocations->live--;
}

#define ALLOCATOR SHUNT_ALLOCATOR(.alignment = PAGE, .alloc = take, .free = give_back, .arg = heap)

static void check_value(const shunt_bulk *value)
{
    CHECK(value->size == 0 || ((uintptr_t)value->data - (uintptr_t)heap < HEAP_SIZE &&
                               (uintptr_t)value->data % PAGE == 0));
}

static void check_places(const bulk_Load *load)
{
    check_value(&load->data);
    for (size_t i = 0; i < load->pieces.count; i++)
        check_value(&load->pieces.items[i]);
    for (size_t i = 0; i < load->parts.count; i++)
        check_places(&load->parts.items[i]);
    for (size_t i = 0; i < load->shelves.count; i++)
        check_places(load->shelves.items[i].value);
    if (load->choice_case == 5)
        check_value(&load->chosen);
}

/* ---- The server ---- */

static void echo(shunt_request *rq, const bulk_Load *load, void *state)
{
    (void)state;
    check_places(load);
    bulk_Service_Echo_reply(rq, load);
}

static void echo_message(shunt_request *rq, const bulk_Load *message, void *arg)
{
    (void)arg;
    if (!message) {
        shunt_request_finish(rq);
        return;
    }
    check_places(message);
    CHECK(bulk_Service_EchoStream_write(rq, message) != SHUNT_WOULD_BLOCK);
}

static void echo_stream(shunt_request *rq, void *state)
{
    (void)state;
    bulk_Service_EchoStream_on_message(rq, echo_message, NULL);
}

/* It has no allocator, so that a test can fail the client's alone. */
static void mirror(shunt_request *rq, const bulk_Load *load, void *state)
{
    (void)state;
    CHECK_OK(bulk_Service_Mirror_write(rq, load));
    shunt_request_finish(rq);
}

static int direct_file = -1;

static void store(shunt_request *rq, const bulk_Load *load, void *state)
{
    size_t padded = (load->data.size + PAGE - 1) / PAGE * PAGE;

    (void)state;
    CHECK_EQUAL(pwrite(direct_file, load->data.data, padded, 0), padded);
    bulk_Service_Inspect_reply(
        rq, &(bulk_Summary){.way = shunt_str_of(shunt_bulk_get_path(&load->data).way)});
}

static void add_service(shunt_server *serving)
{
    static const bulk_Service_handlers handlers = {
        .Echo = echo, .EchoStream = echo_stream, .Mirror = mirror, .Inspect = store};

    CHECK_OK(bulk_Service_register(serving, &handlers, NULL));
    CHECK_OK(shunt_server_set_allocator(serving, "bulk.Service/Echo", ALLOCATOR));
    CHECK_OK(shunt_server_set_allocator(serving, "bulk.Service/EchoStream", ALLOCATOR));
    CHECK_OK(shunt_server_set_allocator(serving, "bulk.Service/Inspect", ALLOCATOR));
    CHECK_STATUS(shunt_server_set_allocator(serving, "bulk.Service/Make", ALLOCATOR),
                 SHUNT_NOT_FOUND);
}

/* ---- The client ---- */

static uint8_t pattern[140 * KIB];

static void begin_allocating(const shunt_server_options *options)
{
    heap = mmap(NULL, HEAP_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    allocations = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(heap != MAP_FAILED && allocations != MAP_FAILED);
    fill_pattern(pattern, sizeof pattern, 0);
    server = server_start(&(struct server_spec){.options = options, .before_run = add_service});
    client = client_open(server.address, NULL);
    CHECK_OK(shunt_call_set_allocator(client.call, ALLOCATOR));
}

static void finish_allocating(void)
{
    finish();
    CHECK_EQUAL(allocations->live, 0);
}

/* Values in every place, of which one has the size. It lasts until the next is made. */
static const bulk_Load *load_of(size_t size)
{
    static shunt_bulk pieces[3];
    static bulk_Load part, load;
    static bulk_Load_ShelvesEntry shelf;

    for (size_t i = 0; i < 3; i++)
        pieces[i] = shunt_bulk_of(pattern + i, i * 70);
    part =
        (bulk_Load){.data = shunt_bulk_of(pattern + 3, 3), .choice_case = 5, .chosen = pieces[1]};
    shelf = (bulk_Load_ShelvesEntry){shunt_str_of("top"), &part};
    load = (bulk_Load){
        shunt_bulk_of(pattern, size), {pieces, 3}, .parts = {&part, 1}, .shelves = {&shelf, 1}};
    return &load;
}

static void check_delivered(const bulk_Load *got, size_t size)
{
    check_places(got);
    CHECK_EQUAL(load_digest(got), load_digest(load_of(size)));
}

static void every_value_lands_there_whatever_its_size_and_place(void)
{
    const bulk_Load *got;

    begin_allocating(NULL);
    for (size_t i = 0; i < 3; i++) {
        CHECK_OK(bulk_Service_Echo(client.call, load_of(sizes[i]), &got));
        check_delivered(got, sizes[i]);
    }
    CHECK_OK(bulk_Service_EchoStream_open(client.call));
    for (size_t i = 0; i < 3; i++)
        CHECK_OK(bulk_Service_EchoStream_send(client.call, load_of(sizes[i])));
    shunt_call_close_send(client.call);
    for (size_t i = 0; i < 3; i++) {
        CHECK_OK(bulk_Service_EchoStream_recv(client.call, &got));
        check_delivered(got, sizes[i]);
    }
    CHECK_STATUS(bulk_Service_EchoStream_recv(client.call, &got), SHUNT_END_OF_STREAM);
    CHECK_OK(bulk_Service_Echo(client.call, &(bulk_Load){0}, &got));
    CHECK_EQUAL(allocations->blocks, 12);
    AWAIT(client.worker, allocations->live == 0);
    finish_allocating();
}

static void a_message_can_be_taken_after_its_stream_has_ended(void)
{
    const bulk_Load *got;

    begin_allocating(NULL);
    CHECK_OK(bulk_Service_Mirror_open(client.call, load_of(sizes[1])));
    CHECK_OK(shunt_call_wait(client.call));
    CHECK_OK(bulk_Service_Mirror_recv(client.call, &got));
    check_delivered(got, sizes[1]);
    finish_allocating();
}

static void a_retained_block_is_freed_with_the_last_reference(void)
{
    shunt_retained *retained[3];
    const bulk_Load *got[3];

    begin_allocating(NULL);
    for (size_t i = 0; i < 3; i++) {
        CHECK_OK(bulk_Service_Echo(client.call, load_of(sizes[i]), &got[i]));
        CHECK_OK(shunt_call_retain(client.call, &retained[i]));
    }
    finish();
    for (size_t i = 0; i < 3; i++) {
        CHECK_EQUAL(allocations->live, 3 - i);
        check_delivered(got[i], sizes[i]);
        shunt_retained_unref(retained[i]);
    }
    CHECK_EQUAL(allocations->live, 0);
}

static void check_failures(shunt_status status, const char *text)
{
    const bulk_Load *got;

    for (size_t i = 0; i < 3; i++) {
        CHECK_STATUS(bulk_Service_Echo(client.call, load_of(sizes[i]), &got), status);
        CHECK_CONTAINS(shunt_last_error(), text);
        CHECK_OK(bulk_Service_EchoStream_open(client.call));
        CHECK_OK(bulk_Service_EchoStream_send(client.call, load_of(sizes[i])));
        CHECK_STATUS(bulk_Service_EchoStream_recv(client.call, &got), status);
        CHECK_OK(bulk_Service_Mirror_open(client.call, load_of(sizes[i])));
        CHECK_STATUS(bulk_Service_Mirror_recv(client.call, &got), status);
        CHECK_CONTAINS(shunt_last_error(), text);
    }
}

static void an_allocator_that_fails_ends_only_that_call(void)
{
    const bulk_Load *got;

    begin_allocating(NULL);
    allocations->is_empty = true;
    check_failures(SHUNT_RESOURCE_EXHAUSTED, "allocator has no room");
    allocations->is_empty = false;
    allocations->misaligns = true;
    check_failures(SHUNT_INTERNAL, "not aligned to 4096");
    allocations->misaligns = false;
    CHECK_OK(bulk_Service_Echo(client.call, load_of(1), &got));
    finish_allocating();
}

static void padding_counts_against_the_limit(void)
{
    static shunt_bulk pieces[300];
    const bulk_Load *got;

    for (size_t i = 0; i < 300; i++)
        pieces[i] = shunt_bulk_of(pattern, 1);
    begin_allocating(SHUNT_SERVER_OPTIONS(.max_bulk = MIB));
    CHECK_STATUS(bulk_Service_Echo(client.call, &(bulk_Load){.pieces = {pieces, 300}}, &got),
                 SHUNT_RESOURCE_EXHAUSTED);
    CHECK_CONTAINS(shunt_last_error(), "SHUNT_MAX_BULK");
    CHECK_EQUAL(allocations->blocks, 0);
    finish_allocating();
}

static void a_bad_or_untimely_allocator_is_refused(void)
{
    const bulk_Load *got;

    begin_allocating(NULL);
    CHECK_STATUS(shunt_call_set_allocator(client.call, SHUNT_ALLOCATOR(.alloc = take)),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(
        shunt_call_set_allocator(
            client.call, SHUNT_ALLOCATOR(.alignment = 100, .alloc = take, .free = give_back)),
        SHUNT_INVALID_ARGUMENT);
    CHECK_OK(bulk_Service_Echo_start(client.call, load_of(1), NULL, NULL));
    CHECK_STATUS(shunt_call_set_allocator(client.call, NULL), SHUNT_FAILED_PRECONDITION);
    CHECK_OK(shunt_call_wait(client.call));
    CHECK_OK(shunt_call_set_allocator(client.call, NULL));
    CHECK_OK(bulk_Service_Echo(client.call, load_of(1), &got));
    CHECK_EQUAL(allocations->blocks, 3);
    finish_allocating();
}

/* Only a file system that refuses memory which is not aligned can show anything. */
static bool open_direct_file(const char *folder)
{
    static _Alignas(PAGE) uint8_t block[2 * PAGE];

    direct_file = open(folder, O_TMPFILE | O_RDWR | O_DIRECT | O_CLOEXEC, 0600);
    if (direct_file < 0)
        return false;
    if (pwrite(direct_file, block + 1, PAGE, 0) < 0 && errno == EINVAL)
        return true;
    close(direct_file);
    return false;
}

static void a_value_is_written_with_o_direct_from_where_it_landed(void)
{
    static _Alignas(PAGE) uint8_t stored[sizeof pattern];
    const bulk_Summary *summary;

    if (!open_direct_file(test_folder()) && !open_direct_file(".") && !open_direct_file("/var/tmp"))
        test_skip("no file system here has O_DIRECT and insists on alignment");
    begin_allocating(NULL);
    for (size_t i = 0; i < 3; i++) {
        CHECK_OK(bulk_Service_Inspect(
            client.call, &(bulk_Load){.data = shunt_bulk_of(pattern + i, sizes[i])}, &summary));
        CHECK(i == 1 || is_on_grpc() || (strcmp(summary->way.data, "message") == 0) == (i == 0));
        CHECK(pread(direct_file, stored, sizeof stored, 0) >= (ssize_t)sizes[i]);
        CHECK(has_pattern(stored, sizes[i], i));
    }
    finish_allocating();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(every_value_lands_there_whatever_its_size_and_place),
        TEST(a_message_can_be_taken_after_its_stream_has_ended),
        TEST(a_retained_block_is_freed_with_the_last_reference),
        TEST(an_allocator_that_fails_ends_only_that_call),
        TEST(padding_counts_against_the_limit),
        TEST(a_bad_or_untimely_allocator_is_refused),
        TEST(a_value_is_written_with_o_direct_from_where_it_landed),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
