/* The plugin's tables, driven directly: bad input from a peer, and what a worker cannot show. */
#include <dlfcn.h>
#include <endian.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "cuda/ipc/ipc_access.h"
#include "cuda/ipc/wire.h"
#include "gpu/gpu_service.h"
#include "gpu/standin/standin.h"
#include "support/raw.h"

#define SIZE (64 * KIB)

static const shunt_memory_ops *memory;
static const shunt_bulk_ops *bulk;
static void *engine, *sender, *receiver;
static struct test_memory *from, *into;

/* ---- A worker and a connection, reduced to what the plugin uses ---- */

static shunt_watch *wakeup;
static shunt_poller *active;
static shunt_alarm *started;
static struct outcome outcome;
static struct note complaint; /* on its way to the sender */
static struct export_note last_export;
static unsigned notes_sent[NOTE_HEARD + 1]; /* the receiver's answers do not reach the sender */
static bool loses_descriptors, refuses_descriptors;
static int last_descriptor = -1;

static shunt_status watch(shunt_host *host, shunt_watch *given, uint32_t events)
{
    (void)host, (void)events;
    wakeup = given;
    return SHUNT_OK;
}

static void unwatch(shunt_host *host, shunt_watch *given)
{
    (void)host, (void)given;
    wakeup = NULL;
}

static void activate(shunt_host *host, shunt_poller *poller)
{
    (void)host;
    active = poller;
}

static void deactivate(shunt_host *host, shunt_poller *poller)
{
    (void)host, (void)poller;
    active = NULL;
}

static void alarm_start(shunt_host *host, shunt_alarm *alarm, shunt_time delay)
{
    (void)host, (void)delay;
    started = alarm;
}

static void alarm_stop(shunt_host *host, shunt_alarm *alarm)
{
    (void)host;
    started = started == alarm ? NULL : started;
}

static int64_t setting_number(shunt_host *host, const char *name)
{
    (void)host;
    return strcmp(name, "SHUNT_GPU_IDLE_TIMEOUT") == 0 ? 3600 * SHUNT_SECOND : 0;
}

static bool send_note(shunt_bulk_link *link, const void *data, size_t size, int fd)
{
    uint8_t kind = ((const struct note *)data)->kind;

    (void)link;
    if (fd >= 0 && refuses_descriptors)
        return false;
    if (fd >= 0) {
        close(last_descriptor);
        last_descriptor = dup(fd);
    }
    notes_sent[kind]++;
    if (kind == NOTE_EXPORT) {
        memcpy(&last_export, data, sizeof last_export);
        last_export.process.bytes[0] ^= 1; /* as from another process */
        data = &last_export;
    }
    if (kind == NOTE_UNOPENED)
        memcpy(&complaint, data, sizeof complaint);
    else
        bulk->note(receiver, data, size, fd < 0 || loses_descriptors ? -1 : dup(fd));
    return true;
}

static void tell(shunt_bulk_link *link, shunt_log_level level, const char *format, ...)
{
    (void)link, (void)level, (void)format;
}

static shunt_host host = {.size = sizeof host,
                          .error = shunt_error,
                          .last_error = shunt_last_error,
                          .setting_number = setting_number,
                          .watch = watch,
                          .unwatch = unwatch,
                          .alarm_start = alarm_start,
                          .alarm_stop = alarm_stop,
                          .activate = activate,
                          .deactivate = deactivate};
static shunt_peer peer = {.host = SHUNT_MATCH_SAME, .pid_namespace = SHUNT_MATCH_SAME};
/* With no `size`, it gets the tickets of a release that has no lists. */
static shunt_bulk_link connection = {.may_share = true,
                                     .passes_descriptors = true,
                                     .peer = &peer,
                                     .send_note = send_note,
                                     .tell = tell};

static void open_plugin(gpu_Memory source)
{
    memory = shunt_plugin.memory;
    bulk = shunt_plugin.bulk;
    memory->init(&host);
    CHECK_OK(shunt_plugin.open(&host, &engine));
    CHECK_OK(bulk->open(engine, &connection, &sender));
    CHECK_OK(bulk->open(engine, &connection, &receiver));
    from = test_memory_new(SHAPE(.memory = source, .size = SIZE), 1);
    into = test_memory_new(SHAPE(.memory = gpu_Memory_LEGACY, .size = SIZE), 2);
}

static void close_plugin(void)
{
    bulk->close(sender);
    bulk->close(receiver);
    shunt_plugin.close(engine);
    CHECK(!wakeup && !active && !started);
    CHECK_EQUAL(count_imports(), 0);
    close(last_descriptor);
    test_memory_free(from);
    test_memory_free(into);
}

static shunt_span span_of(const struct test_memory *mem, shunt_segment *whole)
{
    shunt_span span = {.segments = whole, .count = 1, .size = mem->bulk.size};

    *whole = (shunt_segment){mem->bulk.data, mem->bulk.size};
    CHECK(memory->classify(whole->data, &span.allocation));
    return span;
}

static void await_done(void)
{
    while (!outcome.ends)
        active->poll(active);
    outcome.ends = 0;
}

static void on_fetched(shunt_fetch *fetch, shunt_status status)
{
    (void)fetch;
    record_read(status, &outcome);
}

static void on_copied(shunt_copy *copy, shunt_status status)
{
    (void)copy;
    record_read(status, &outcome);
}

/* ---- Tickets ---- */

static shunt_grant grant;
static shunt_fetch fetch;
static struct ticket ticket;
static size_t ticket_size;

static void make_ticket(bool as_another_process)
{
    static shunt_segment source, target;
    uint8_t wish[SHUNT_WISH_MAX];
    size_t wish_size;

    grant = (shunt_grant){.from = span_of(from, &source)};
    fetch = (shunt_fetch){.into = span_of(into, &target), .done = on_fetched};
    CHECK_OK(bulk->wish(receiver, &fetch.into, wish, &wish_size));
    wish[offsetof(struct wish, process)] ^= as_another_process;
    CHECK_OK(bulk->grant(sender, &grant, wish, wish_size, (uint8_t *)&ticket, &ticket_size));
    ticket.process.bytes[0] ^= as_another_process;
}

static shunt_status try_ticket(const struct ticket *given, size_t size)
{
    return bulk->fetch(receiver, &fetch, (const uint8_t *)given, size);
}

static void a_grant_in_this_process_takes_its_key_and_outlasts_its_copy(void)
{
    open_plugin(gpu_Memory_LEGACY);
    make_ticket(false);
    CHECK(!memmem(&ticket, ticket_size, &from->bulk.data, sizeof(void *)));

    struct ticket wrong = ticket;
    wrong.handle[15] ^= 1;
    CHECK_STATUS(try_ticket(&wrong, ticket_size), SHUNT_ABORTED);

    CHECK_OK(try_ticket(&ticket, ticket_size));
    bulk->revoke(sender, &grant);
    test_memory_fill(from, 3);
    await_done();
    CHECK_OK(outcome.status);
    CHECK(test_memory_holds(into, 1));
    CHECK_STATUS(try_ticket(&ticket, ticket_size), SHUNT_ABORTED);
    close_plugin();
}

static int lanes_socket;

static int share_socket(shunt_lane *lane)
{
    (void)lane;
    return dup(lanes_socket);
}

static shunt_status try_view_over(int socket)
{
    const void *view;
    const char *way;
    void *mapping;

    lanes_socket = socket;
    return bulk->map(receiver, (const uint8_t *)&ticket, ticket_size, SIZE, &view, &way, &mapping);
}

static void a_peer_that_hands_a_ticket_back_gets_no_view(void)
{
    shunt_lane lane = {.ops = &(shunt_lane_ops){sizeof *lane.ops, .share_socket = share_socket}};
    char address[32];
    int listener = raw_listen(address), near = raw_connect(address),
        far = accept(listener, NULL, NULL);
    int relayed = raw_connect(address);
    uint8_t wish[SHUNT_WISH_MAX];
    shunt_segment source;
    size_t wish_size;

    connection.may_share = false;
    connection.lane = &lane;
    lanes_socket = far;
    open_plugin(gpu_Memory_LEGACY);
    grant = (shunt_grant){span_of(from, &source), .to_map = true};
    CHECK_OK(bulk->wish(receiver, NULL, wish, &wish_size));
    CHECK_OK(bulk->grant(sender, &grant, wish, wish_size, (uint8_t *)&ticket, &ticket_size));
    CHECK_STATUS(try_view_over(far), SHUNT_FAILED_PRECONDITION);
    CHECK_STATUS(try_view_over(relayed), SHUNT_FAILED_PRECONDITION);
    CHECK_OK(try_view_over(near));
    lane.peer_pid = (uint32_t)getpid();
    CHECK_OK(try_view_over(-1));
    bulk->revoke(sender, &grant);
    close_plugin();
}

static void a_ticket_cannot_reach_outside_its_allocation(void)
{
    open_plugin(gpu_Memory_CHUNKED);
    from->bulk.data = from->base; /* within one chunk */
    make_ticket(true);

    const struct range outside[] = {{2 * MIB - 1, SIZE}, {UINT64_MAX - 9, SIZE}, {0, SIZE + 1},
                                    {0, SIZE - 1},       {0, UINT64_MAX},        {0, 0}};
    struct ticket wrong = ticket;
    for (size_t i = 0; i < sizeof outside / sizeof *outside; i++) {
        wrong.ranges[0] = (struct range){htole64(outside[i].offset), htole64(outside[i].size)};
        CHECK_STATUS(try_ticket(&wrong, ticket_size), SHUNT_DATA_LOSS);
    }
    for (size_t size = 0; size < ticket_size; size++)
        CHECK_STATUS(try_ticket(&ticket, size), SHUNT_DATA_LOSS);
    wrong = ticket;
    wrong.way = WAY_FABRIC + 1;
    CHECK_STATUS(try_ticket(&wrong, ticket_size), SHUNT_DATA_LOSS);
    CHECK(test_memory_holds(into, 2));

    CHECK_OK(try_ticket(&ticket, ticket_size));
    CHECK(fetch.needs_confirming);
    await_done();
    wrong = ticket;
    wrong.size = htole64(4 * MIB);
    wrong.ranges[0].offset = htole64(3 * MIB);
    CHECK_STATUS(try_ticket(&wrong, ticket_size), SHUNT_ABORTED); /* not that descriptor's size */
    close_plugin();
}

static void an_allocations_size_is_the_drivers_word(void)
{
    open_plugin(gpu_Memory_VMM);
    make_ticket(true);
    CHECK_OK(try_ticket(&ticket, ticket_size));
    await_done();

    struct note note = {WIRE_VERSION, NOTE_DESCRIPTOR, .buffer_id = ticket.buffer_id, ticket.base,
                        htole64(4 * MIB)};
    bulk->note(receiver, (const uint8_t *)&note, sizeof note, dup(last_descriptor));
    ticket.size = note.size;
    ticket.ranges[0].offset = htole64(3 * MIB);
    CHECK_STATUS(try_ticket(&ticket, ticket_size), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "cuMemMap failed");
    close_plugin();
}

static void the_receiver_opens_nothing_that_its_own_facts_rule_out(void)
{
    open_plugin(gpu_Memory_LEGACY);
    make_ticket(true);
    connection.may_share = false;
    CHECK_STATUS(try_ticket(&ticket, ticket_size), SHUNT_FAILED_PRECONDITION);
    connection.may_share = true;
    peer.pid_namespace = SHUNT_MATCH_UNKNOWN;
    CHECK_STATUS(try_ticket(&ticket, ticket_size), SHUNT_FAILED_PRECONDITION);
    CHECK_EQUAL(count_calls("cuIpcOpenMemHandle"), 0);
    close_plugin();
}

static void bad_wishes_and_notes_are_refused_and_leak_nothing(void)
{
    uint8_t bytes[SHUNT_WISH_MAX] = {WIRE_VERSION, WISH_SHARES};
    static const size_t sizes[] = {0, 17, 19, sizeof(struct wish) + sizeof(struct refusal)};
    int ends[2];

    open_plugin(gpu_Memory_LEGACY);
    make_ticket(true);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        CHECK_STATUS(bulk->grant(sender, &grant, bytes, sizes[i], (uint8_t *)&ticket, &ticket_size),
                     SHUNT_DATA_LOSS);

    CHECK_EQUAL(pipe2(ends, O_NONBLOCK), 0);
    memcpy(bytes, &(struct note){WIRE_VERSION, NOTE_DESCRIPTOR, .base = ticket.base, ticket.size},
           sizeof(struct note));
    for (size_t size = 0; size < 2 * sizeof(struct note); size++)
        bulk->note(receiver, bytes, size, dup(ends[1]));
    close(ends[1]);
    ticket.way = WAY_DESCRIPTOR; /* the pipe, which one of those notes brought */
    ticket.buffer_id = 0;
    CHECK_STATUS(try_ticket(&ticket, ticket_size), SHUNT_ABORTED);
    CHECK_CONTAINS(shunt_last_error(), "cuMemImportFromShareableHandle");
    close_plugin();
    CHECK_EQUAL(read(ends[0], bytes, 1), 0); /* no copy of the other end is open */
}

static void a_peer_can_park_only_so_many_descriptors(void)
{
    open_plugin(gpu_Memory_LEGACY);

    size_t before = process_descriptors(getpid());
    for (uint64_t id = 0; id < 200; id++) {
        struct note note = {WIRE_VERSION, NOTE_DESCRIPTOR, .buffer_id = id, htole64(id * MIB),
                            htole64(MIB)};

        bulk->note(receiver, (const uint8_t *)&note, sizeof note, open("/dev/null", O_RDONLY));
    }
    CHECK(process_descriptors(getpid()) <= before + SHUNT_PIECES_MAX);
    close_plugin();
}

/* ---- Lists ---- */

enum {
    CHUNKS = 40
};

static struct list_ticket list;
static shunt_allocation chunks[CHUNKS];
static unsigned late_grants;

static void on_granted(shunt_grant *given, shunt_status status, const uint8_t *bytes, size_t size)
{
    (void)given;
    CHECK_OK(status);
    memcpy(&list, bytes, ticket_size = size);
    late_grants++;
}

/* Of a page in each of `count` chunks, for a receiver whose wish has only `flags`. */
static shunt_status grant_pages(size_t count, uint8_t flags)
{
    static const shunt_allocation *allocations[CHUNKS];
    static shunt_segment pages[CHUNKS], target;
    uint8_t wish[SHUNT_WISH_MAX];
    size_t wish_size;

    for (size_t i = 0; i < count; i++) {
        pages[i] = (shunt_segment){from->base + i * 2 * MIB, KIB};
        allocations[i] = &chunks[i];
        CHECK(memory->classify(pages[i].data, &chunks[i]));
    }
    into->bulk.size = count * KIB;
    grant = (shunt_grant){
        {pages, count, count * KIB, chunks[0]}, .granted = on_granted, .allocations = allocations};
    fetch = (shunt_fetch){.into = span_of(into, &target), .done = on_fetched};
    CHECK_OK(bulk->wish(receiver, &fetch.into, wish, &wish_size));
    wish[offsetof(struct wish, process)] ^= 1;
    wish[offsetof(struct wish, flags)] &= flags;
    return bulk->grant(sender, &grant, wish, wish_size, (uint8_t *)&list, &ticket_size);
}

static void open_for_lists(size_t count)
{
    connection.size = sizeof connection;
    open_plugin(gpu_Memory_LEGACY);
    test_memory_free(from);
    from = test_memory_new(SHAPE(.memory = gpu_Memory_CHUNKED, .size = (count - 1) * 2 * MIB), 1);
}

static shunt_status try_list(const struct list_ticket *given, size_t size)
{
    return bulk->fetch(receiver, &fetch, (const uint8_t *)given, size);
}

static void tell_sender(enum note_kind kind)
{
    struct note note = {WIRE_VERSION, .kind = (uint8_t)kind};

    bulk->note(sender, (const uint8_t *)&note, sizeof note, -1);
}

static struct list_ticket list_with(uint64_t address, uint64_t size)
{
    struct list_ticket changed = list;
    struct listed_range *range = &changed.ranges[1];

    memcpy(range->address, &(uint64_t){htole64(address)}, sizeof range->address);
    memcpy(range->size, &(uint64_t){htole64(size)}, sizeof range->size);
    return changed;
}

static void a_list_reaches_only_what_has_been_exported(void)
{
    open_for_lists(3);
    CHECK_OK(grant_pages(2, UINT8_MAX));

    uint64_t second = (uintptr_t)chunks[1].base;
    const struct range malformed[] = {{second + 2 * MIB - 1, KIB}, {second - 1, KIB},
                                      {second, KIB + 1},           {second, KIB - 1},
                                      {UINT64_MAX - 9, KIB},       {second, 0}};
    for (size_t i = 0; i < sizeof malformed / sizeof *malformed; i++) {
        struct list_ticket wrong = list_with(malformed[i].offset, malformed[i].size);

        CHECK_STATUS(try_list(&wrong, ticket_size), SHUNT_DATA_LOSS);
    }
    for (size_t size = 0; size < ticket_size; size++)
        CHECK_STATUS(try_list(&list, size), SHUNT_DATA_LOSS);

    struct list_ticket wrong = list_with(second + 2 * MIB, KIB);
    CHECK_STATUS(try_list(&wrong, ticket_size), SHUNT_ABORTED);
    wrong = list_with((uintptr_t)into->base, KIB);
    CHECK_STATUS(try_list(&wrong, ticket_size), SHUNT_ABORTED);
    connection.may_share = false;
    CHECK_STATUS(try_list(&list, ticket_size), SHUNT_FAILED_PRECONDITION);
    connection.may_share = true;
    CHECK_OK(try_list(&list, ticket_size));
    await_done();
    CHECK_OK(outcome.status);
    close_plugin();
}

static void bad_exports_are_not_opened_and_leak_nothing(void)
{
    open_for_lists(2);
    CHECK_OK(grant_pages(1, UINT8_MAX));

    struct export_note bad[] = {last_export, last_export, last_export, last_export};
    bulk->forget(sender, &chunks[0]);
    bad[0].way = WAY_POINTER;
    bad[1].way = WAY_FABRIC + 1;
    bad[2].note.size = 0;
    bad[3].note.size = UINT64_MAX;

    size_t before = process_descriptors(getpid());
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        bulk->note(receiver, (const uint8_t *)&bad[i], sizeof *bad, dup(last_descriptor));
        CHECK_STATUS(try_list(&list, ticket_size), SHUNT_ABORTED);
    }
    for (size_t size = 0; size < sizeof last_export; size++)
        bulk->note(receiver, (const uint8_t *)&last_export, size, dup(last_descriptor));
    CHECK_EQUAL(process_descriptors(getpid()), before);

    last_export.note.size = htole64(4 * MIB);
    bulk->note(receiver, (const uint8_t *)&last_export, sizeof last_export, dup(last_descriptor));
    CHECK_STATUS(try_list(&list, ticket_size), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "cuMemMap failed");
    close_plugin();
}

static void a_grant_waits_for_the_peer_to_take_its_descriptors(void)
{
    open_for_lists(CHUNKS);
    CHECK_STATUS(grant_pages(CHUNKS, UINT8_MAX), SHUNT_WOULD_BLOCK);
    for (unsigned taken = 0; late_grants == 0; taken++) {
        CHECK(taken < notes_sent[NOTE_TAKEN]);
        CHECK(notes_sent[NOTE_EXPORT] - taken <= SHUNT_PIECES_MAX);
        tell_sender(NOTE_TAKEN);
    }
    CHECK_EQUAL(grant.size, CHUNKS * KIB);
    CHECK_OK(try_list(&list, ticket_size));
    await_done();
    CHECK_EQUAL(notes_sent[NOTE_EXPORT], CHUNKS);
    close_plugin();
}

static void a_revoked_grant_gets_no_answer_and_a_refused_descriptor_is_an_error(void)
{
    open_for_lists(CHUNKS);
    CHECK_STATUS(grant_pages(CHUNKS, UINT8_MAX), SHUNT_WOULD_BLOCK);
    bulk->revoke(sender, &grant);
    for (int i = 0; i < 100; i++)
        tell_sender(NOTE_TAKEN);
    CHECK_EQUAL(late_grants, 0);

    refuses_descriptors = true;
    CHECK_OK(grant_pages(CHUNKS, UINT8_MAX));
    CHECK_EQUAL(grant.size, notes_sent[NOTE_EXPORT] * KIB);
    bulk->forget(sender, &chunks[0]);
    CHECK_STATUS(grant_pages(CHUNKS, UINT8_MAX), SHUNT_UNAVAILABLE);
    close_plugin();
}

static void a_peer_without_lists_gets_one_allocation_a_ticket_and_no_new_note(void)
{
    open_for_lists(3);
    CHECK_OK(grant_pages(3, (uint8_t)~WISH_TAKES_LISTS));
    CHECK_EQUAL(list.version, WIRE_VERSION);
    CHECK_EQUAL(grant.size, KIB);
    started->ring(started);
    CHECK_EQUAL(notes_sent[NOTE_DESCRIPTOR], 1);
    CHECK_EQUAL(notes_sent[NOTE_EXPORT] + notes_sent[NOTE_ALIVE], 0);

    test_memory_free(from);
    started->ring(started);
    CHECK_EQUAL(notes_sent[NOTE_FORGET], 1);
    from = test_memory_new(into->shape, 1);
    close_plugin();
}

static void a_peer_that_does_not_read_is_not_flooded(void)
{
    open_for_lists(2);
    CHECK_OK(grant_pages(1, UINT8_MAX));
    for (unsigned heard = 0; heard < 3; heard++) {
        for (int i = 0; i < 10; i++)
            started->ring(started);
        CHECK_EQUAL(notes_sent[NOTE_ALIVE], heard + 1);
        tell_sender(NOTE_HEARD);
    }
    close_plugin();
}

/* ---- Failed opens ---- */

static shunt_status fetch_anew(void)
{
    bulk->note(sender, (const uint8_t *)&complaint, sizeof complaint, -1);
    complaint = (struct note){0};
    make_ticket(true);

    shunt_status status = try_ticket(&ticket, ticket_size);
    if (status == SHUNT_OK)
        await_done();
    return status;
}

static size_t count_refusals(void)
{
    uint8_t wish[SHUNT_WISH_MAX];
    size_t size;

    CHECK_OK(bulk->wish(receiver, &fetch.into, wish, &size));
    return (size - offsetof(struct wish, refusals)) / sizeof(struct refusal);
}

static void tickets_for_memory_that_has_been_freed_refuse_nothing(void)
{
    open_plugin(gpu_Memory_LEGACY);
    make_ticket(true);
    test_memory_free(from);
    for (int i = 0; i < 8; i++)
        CHECK_STATUS(try_ticket(&ticket, ticket_size), SHUNT_ABORTED);
    CHECK_EQUAL(count_refusals(), 0);
    from = test_memory_new(into->shape, 1);
    close_plugin();
}

static void a_lost_descriptor_is_sent_again_and_a_refusal_spares_what_is_open(void)
{
    open_plugin(gpu_Memory_VMM);

    struct test_memory *opened = from, *unlucky = test_memory_new(from->shape, 3);
    loses_descriptors = true;
    CHECK_STATUS(fetch_anew(), SHUNT_ABORTED);
    loses_descriptors = false;
    CHECK_OK(fetch_anew());
    CHECK_EQUAL(count_refusals(), 0);

    from = unlucky;
    loses_descriptors = true;
    CHECK_STATUS(fetch_anew(), SHUNT_ABORTED);
    CHECK_STATUS(fetch_anew(), SHUNT_UNAVAILABLE);
    CHECK_EQUAL(count_refusals(), 1);

    from = opened;
    test_memory_fill(from, 4);
    CHECK_OK(fetch_anew());
    CHECK(test_memory_holds(into, 4));
    test_memory_free(unlucky);
    close_plugin();
}

/* ---- Copies ---- */

static shunt_copy copy_to_host(struct test_memory **host_mem, shunt_segment *whole)
{
    *host_mem = test_memory_new(SHAPE(.memory = gpu_Memory_PINNED, .size = SIZE), 3);
    return (shunt_copy){
        .span = span_of(from, whole), .host = (void *)(*host_mem)->bulk.data, .done = on_copied};
}

static void a_list_of_pages_is_one_copy_and_its_end_wakes_the_worker(void)
{
    shunt_segment pages[16], whole;
    struct test_memory *checked;

    open_plugin(gpu_Memory_LEGACY);

    shunt_copy copy = copy_to_host(&checked, &whole);
    for (size_t i = 0; i < 16; i++)
        pages[i] = (shunt_segment){(const char *)whole.data + i * SIZE / 16, SIZE / 16};
    copy.span.segments = pages;
    copy.span.count = 16;
    CHECK_OK(memory->start_copy(engine, &copy));
    if (is_standin())
        CHECK_EQUAL(count_calls("cuMemcpyAsync") + count_calls("cuMemcpyBatchAsync"), 1);
    CHECK(active->arm(active));
    active = NULL;
    CHECK_EQUAL(poll(&(struct pollfd){.fd = wakeup->fd, .events = POLLIN}, 1, 60000), 1);
    wakeup->ready(wakeup, POLLIN);
    CHECK_EQUAL(active->poll(active), 1);
    CHECK_OK(outcome.status);
    CHECK(test_memory_holds(checked, 1));
    test_memory_free(checked);
    close_plugin();
}

static void a_fault_ends_a_copy_though_no_host_function_runs(void)
{
    shunt_segment whole;
    static struct test_memory *checked; /* it cannot be freed after the fault */

    need_standin("fault without a kernel");
    open_plugin(gpu_Memory_LEGACY);

    __typeof__(standin_break) *fault = dlsym(RTLD_DEFAULT, "standin_break");
    shunt_copy copy = copy_to_host(&checked, &whole);
    CHECK_OK(memory->start_copy(engine, &copy));
    fault();
    CHECK(active->arm(active));
    active = NULL;
    started->ring(started);
    await_done();
    CHECK_STATUS(outcome.status, SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "ILLEGAL_ADDRESS");
}

static void a_nic_gets_an_address_a_dmabuf_and_a_flush(void)
{
    char address[32], path[100];
    int fd = -1, has_dmabuf;

    setenv("STANDIN_CUDA_DMABUF", "1", 1);
    open_plugin(gpu_Memory_LEGACY);
    CHECK_OK(memory->pci_address(0, address));
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s", address);
    if (is_standin())
        CHECK_TEXT(address, "0000:3b:00.0");
    else if (access("/sys/bus/pci/devices", F_OK) == 0)
        CHECK_EQUAL(access(path, F_OK), 0);

    struct test_memory *mem =
        test_memory_new(SHAPE(.memory = gpu_Memory_LEGACY, .size = 2 * MIB), 1);
    CHECK_CUDA(cuDeviceGetAttribute(&has_dmabuf, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 0));
    CHECK_STATUS(memory->export_dmabuf(mem->base + 513, MIB, &fd),
                 has_dmabuf ? SHUNT_OK : SHUNT_UNAVAILABLE);
    if (has_dmabuf)
        CHECK_EQUAL(close(fd), 0);
    if (is_standin()) {
        CHECK_OK(memory->flush(0));
        CHECK_EQUAL(count_calls("cuFlushGPUDirectRDMAWrites"), 1);
    }
    test_memory_free(mem);
    close_plugin();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_grant_in_this_process_takes_its_key_and_outlasts_its_copy),
        TEST(a_peer_that_hands_a_ticket_back_gets_no_view),
        TEST(a_ticket_cannot_reach_outside_its_allocation),
        TEST(an_allocations_size_is_the_drivers_word),
        TEST(the_receiver_opens_nothing_that_its_own_facts_rule_out),
        TEST(bad_wishes_and_notes_are_refused_and_leak_nothing),
        TEST(a_peer_can_park_only_so_many_descriptors),
        TEST(a_list_reaches_only_what_has_been_exported),
        TEST(bad_exports_are_not_opened_and_leak_nothing),
        TEST(a_grant_waits_for_the_peer_to_take_its_descriptors),
        TEST(a_revoked_grant_gets_no_answer_and_a_refused_descriptor_is_an_error),
        TEST(a_peer_without_lists_gets_one_allocation_a_ticket_and_no_new_note),
        TEST(a_peer_that_does_not_read_is_not_flooded),
        TEST(tickets_for_memory_that_has_been_freed_refuse_nothing),
        TEST(a_lost_descriptor_is_sent_again_and_a_refusal_spares_what_is_open),
        TEST(a_list_of_pages_is_one_copy_and_its_end_wakes_the_worker),
        TEST(a_fault_ends_a_copy_though_no_host_function_runs),
        TEST(a_nic_gets_an_address_a_dmabuf_and_a_flush),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
