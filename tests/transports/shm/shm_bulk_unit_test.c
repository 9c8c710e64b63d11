/* The shm bulk table: its ways, its cache, revocation, and peers that break the rules. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "transports/shm/shm_pieces.h"

/* Cuts `size` bytes, taken in reverse order of place, into up to `count` segments. */
static size_t scatter(uint8_t *memory, size_t size, size_t count, uint64_t *seed,
                      shunt_segment *segments)
{
    size_t made = 0;

    for (size_t left = size; left > 0; made++) {
        size_t part = 1 + next_random(seed) % (size / count + 1);

        part = made + 1 == count ? left : min_size(part, left);
        left -= part;
        segments[made] = (shunt_segment){memory + left, part};
    }
    return made;
}

static void gather(const shunt_segment *segments, size_t size, uint8_t *out)
{
    for (; size > 0; size -= segments->size, out += segments++->size)
        memcpy(out, segments->data, segments->size);
}

static void the_two_ends_segment_in_their_own_ways(void)
{
    static uint8_t sent[2 * MIB], came[2 * MIB];
    shunt_segment from[SHUNT_SPAN_MAX], into[SHUNT_SPAN_MAX];
    uint64_t seed = 9;
    struct piece piece;

    begin();

    shunt_allocation allocation = allocate(sizeof sent, ALL_SEALS);
    for (unsigned i = 0; i < 40; i++) {
        size_t size = i % 5 ? 1 + next_random(&seed) % sizeof sent : sizeof sent;
        size_t count = i % 5 ? 1 + next_random(&seed) % 100 : SHUNT_SPAN_MAX;

        prepare(&piece, &allocation, i % 2);
        count = scatter(allocation.base, size, count, &seed, from);
        piece.grant.from = (shunt_span){from, count, size, piece.grant.from.allocation};
        CHECK_OK(grant(&piece));
        CHECK(count > SHM_RANGES_MAX ? piece.grant.size < size : piece.grant.size == size);
        size = piece.grant.size;
        count = scatter(target, size, i % 3 ? SHUNT_SPAN_MAX : 2, &seed, into);
        piece.fetch.into = (shunt_span){into, count, size, {0}};
        CHECK_OK(fetch(&piece));
        CHECK_TEXT(piece.fetch.way, i % 2 ? "shm_region" : "shm_copy");
        ops->revoke(sendq.bulk, &piece.grant);
        gather(from, size, sent);
        gather(into, size, came);
        CHECK_EQUAL(memcmp(sent, came, size), 0);
    }
    CHECK_EQUAL(sendq.notes, 1);
    release(&allocation);
    finish();
}

/* The validity word goes to a new grant meanwhile, and plain memory is even unmapped. */
static void a_fetch_that_overlaps_its_revocation_fails(void)
{
    struct piece piece, next;

    begin();
    for (int way = 0; way < 3; way++) {
        shunt_allocation allocation = allocate(sizeof target, ALL_SEALS);

        prepare(&piece, &allocation, way == 0);
        prepare(&next, &allocation, way == 0);
        CHECK_OK(grant(&piece));
        CHECK_OK(start(&piece));
        shunt_worker_progress(worker);
        CHECK(piece.ends == 0 && pattern_matches(shunt_bytes_of(target, 4096), allocation.region));
        ops->revoke(sendq.bulk, &piece.grant);
        CHECK_OK(grant(&next));
        if (way == 2)
            CHECK_EQUAL(mprotect(allocation.base, allocation.size, PROT_NONE), 0);
        AWAIT(worker, piece.ends == 1);
        CHECK_STATUS(piece.status, SHUNT_ABORTED);
        CHECK_STATUS(start(&piece), SHUNT_ABORTED);
        ops->revoke(sendq.bulk, &next.grant);
        release(&allocation);
    }
    finish();
}

static void fetches_take_turns_and_a_cancelled_one_stops(void)
{
    struct piece large, small;

    begin();

    shunt_allocation a = allocate(sizeof target, ALL_SEALS), b = allocate(100, ALL_SEALS);
    prepare(&large, &a, true);
    prepare(&small, &b, true);
    CHECK(!grant(&large) && !grant(&small) && !start(&large) && !start(&small));
    CHECK(!shunt_worker_arm(worker));
    AWAIT(worker, small.ends == 1);
    CHECK_EQUAL(large.ends, 0);
    ops->cancel(receiver.bulk, &large.fetch);
    memset(target, 0, sizeof target);
    linger(worker, 5 * SHUNT_MS);
    CHECK(large.ends == 0 && memcmp(target, target + 1, sizeof target - 1) == 0);
    ops->revoke(sendq.bulk, &large.grant);
    ops->revoke(sendq.bulk, &small.grant);
    release(&a);
    release(&b);
    CHECK_EQUAL(mapped_regions(), 0);
    finish();
}

/* Returns how many notes that took. */
static unsigned pass_over(const shunt_allocation *allocations, size_t count)
{
    unsigned before = sendq.notes;

    for (size_t i = 0; i < count; i++)
        CHECK_TEXT(move(&allocations[i], true), "shm_region");
    return sendq.notes - before;
}

static void check_cache(size_t slots)
{
    static shunt_allocation allocations[SHM_SLOTS + 1];
    struct rlimit limit;

    CHECK_EQUAL(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    if (limit.rlim_max < slots + 100 || setrlimit(RLIMIT_NOFILE, &limit) != 0)
        test_skip("ulimit -n allows too few regions");
    begin();
    for (size_t i = 0; i <= slots; i++)
        allocations[i] = allocate(100, ALL_SEALS);
    CHECK_EQUAL(pass_over(allocations, slots), slots);
    CHECK_EQUAL(pass_over(allocations, slots), 0);
    for (int pass = 0; pass < 3; pass++)
        CHECK(pass_over(allocations, slots + 1) < slots / 4);
    CHECK_EQUAL(mapped_regions(), slots);
    for (size_t i = 0; i <= slots; i++)
        release(&allocations[i]);
    CHECK_EQUAL(mapped_regions(), 0);
    finish();
}

static void the_cache_is_bounded_and_one_region_too_many_costs_little(void)
{
    check_cache(SHM_SLOTS);
}

static void a_released_receiver_is_given_no_more_slots_than_it_has(void)
{
    receiver.is_released_peer = true;
    check_cache(SHM_FEW_SLOTS);
}

enum {
    POOLS = 5,
    PAGE = 1000
};

/* Pages by turns from each pool, of which the last passes for plain memory. */
static shunt_status move_pages(struct piece *piece, const shunt_allocation *pools)
{
    static const shunt_allocation plain;
    static shunt_segment pages[SHUNT_SPAN_MAX];
    static uint8_t sent[SHUNT_SPAN_MAX * PAGE];

    prepare(piece, pools, true);
    for (size_t i = 0; i < SHUNT_SPAN_MAX; i++) {
        pages[i] = (shunt_segment){(uint8_t *)pools[i % POOLS].base + i * PAGE, PAGE};
        piece->allocations[i] = i % POOLS == POOLS - 1 ? &plain : &pools[i % POOLS];
    }
    piece->grant.from = (shunt_span){pages, SHUNT_SPAN_MAX, sizeof sent, *pools};
    CHECK_OK(grant(piece));
    piece->into.size = piece->fetch.into.size = piece->grant.size;

    shunt_status status = fetch(piece);
    gather(pages, piece->grant.size, sent);
    CHECK(status != SHUNT_OK || memcmp(sent, target, piece->grant.size) == 0);
    return status;
}

static uint64_t count_pages_moved(const shunt_allocation *pools)
{
    struct piece piece;

    CHECK_OK(move_pages(&piece, pools));
    ops->revoke(sendq.bulk, &piece.grant);
    return piece.grant.size / PAGE;
}

static void one_ticket_names_many_regions_and_plain_memory(void)
{
    shunt_allocation pools[POOLS];

    begin();
    for (size_t i = 0; i < POOLS; i++) /* the receiver cannot map the second */
        pools[i] = allocate(SHUNT_SPAN_MAX * PAGE, i == 1 ? F_SEAL_GROW : ALL_SEALS);
    CHECK_EQUAL(count_pages_moved(pools), 1); /* it ends at a region that has not been passed */
    pass_over(pools + 2, 2);
    CHECK_TEXT(move(&pools[1], true), "shm_copy");
    CHECK_EQUAL(count_pages_moved(pools), SHUNT_SPAN_MAX);
    receiver.is_released_peer = true;
    CHECK_EQUAL(count_pages_moved(pools), 1);
    for (size_t i = 0; i < POOLS; i++)
        release(&pools[i]);
    CHECK_EQUAL(mapped_regions(), 0);
    finish();
}

static void a_huge_span_is_granted_in_parts_unless_it_is_to_be_mapped(void)
{
    struct piece piece;

    begin();

    shunt_allocation allocation = allocate(4096, ALL_SEALS);
    prepare(&piece, &allocation, true);
    piece.grant.from.size = piece.from.size = 1 << 30; /* granting touches none of it */
    for (int to_map = 0; to_map < 2; to_map++) {
        piece.grant.to_map = to_map;
        CHECK_OK(grant(&piece));
        CHECK_EQUAL(piece.grant.size, to_map ? 1 << 30 : 16 * MIB);
        ops->revoke(sendq.bulk, &piece.grant);
    }
    release(&allocation);
    finish();
}

static void a_view_outlives_its_region_and_its_lane(void)
{
    struct piece piece;
    const char *way;
    const void *data;
    void *mapping;
    int status;

    begin();

    shunt_allocation allocation = allocate(10000, ALL_SEALS);
    prepare(&piece, &allocation, false);
    piece.grant.to_map = true;
    CHECK_STATUS(grant(&piece), SHUNT_FAILED_PRECONDITION);
    piece.grant.from.allocation = allocation;
    CHECK_OK(grant(&piece));
    CHECK_STATUS(
        ops->map(receiver.bulk, piece.ticket, piece.ticket_size, 10001, &data, &way, &mapping),
        SHUNT_INVALID_ARGUMENT);
    CHECK_OK(
        ops->map(receiver.bulk, piece.ticket, piece.ticket_size, 10000, &data, &way, &mapping));
    ops->revoke(sendq.bulk, &piece.grant);
    release(&allocation);
    finish();
    if (fork() == 0) {
        CHECK_EQUAL(mapped_regions(), 0);
        ops->unmap(mapping);
        _exit(EXIT_SUCCESS);
    }
    CHECK(wait(&status) > 0 && status == 0);
    CHECK(data != allocation.base && pattern_matches(shunt_bytes_of(data, 10000), 1));
    ops->unmap(mapping);
    CHECK_EQUAL(mapped_regions(), 0);
}

static void a_region_that_cannot_be_mapped_is_copied(void)
{
    begin();

    shunt_allocation unsealed = allocate(8192, F_SEAL_GROW), good = allocate(8192, ALL_SEALS);
    CHECK_TEXT(move(&unsealed, true), "shm_copy");
    CHECK_CONTAINS(receiver.told, "not a sealed memfd");
    sendq.refuses_descriptors = true;
    CHECK_TEXT(move(&good, true), "shm_copy");
    CHECK_CONTAINS(sendq.told, "descriptor could not be passed");
    sendq.refuses_descriptors = false;
    CHECK_TEXT(move(&good, true), "shm_region");

    ops->note(receiver.bulk, (void *)&(struct shm_note){9, 8193, 1, 0}, 24, dup(good.fd));
    CHECK_CONTAINS(receiver.told, "wrong size");
    CHECK_TEXT(move(&good, true), "shm_copy");
    ops->note(receiver.bulk, (void *)&(struct shm_note){9, 8192, 1, 0}, 24, -1);
    CHECK_CONTAINS(receiver.told, "did not arrive");
    ops->note(receiver.bulk, (void *)&(struct shm_note){9, 8192, SHM_SLOTS, 0}, 24, dup(good.fd));
    CHECK_CONTAINS(receiver.told, "malformed");
    ops->note(receiver.bulk, (void *)&(struct shm_note){9, 8192, 1, 0}, 23, dup(good.fd));
    CHECK_EQUAL(mapped_regions(), 0);
    release(&unsealed);
    release(&good);
    finish();
}

static shunt_status fetch_with_change(const struct piece *good, size_t at, uint64_t value,
                                      size_t size)
{
    struct piece bad = *good;

    memcpy(bad.ticket + at, &value, size);
    return fetch(&bad);
}

static void bad_tickets_are_refused(void)
{
    const size_t offset_at = sizeof(struct shm_ticket), size_at = offset_at + 8;
    const size_t word_address_at = offsetof(struct shm_ticket, word_address);
    struct piece piece;

    begin();

    shunt_allocation allocation = allocate(8192, ALL_SEALS);
    prepare(&piece, &allocation, true);
    CHECK_OK(grant(&piece));
    for (size_t size = 0; size < piece.ticket_size + 40; size++)
        if (size != piece.ticket_size)
            CHECK_STATUS(ops->fetch(receiver.bulk, &piece.fetch, piece.ticket, size),
                         SHUNT_INVALID_ARGUMENT);

    const struct {
        size_t at, size;
        uint64_t value;
    } changes[] = {{0, 8, 0},
                   {offsetof(struct shm_ticket, word), 4, SHUNT_PIECES_MAX},
                   {offsetof(struct shm_ticket, slot), 4, SHM_SLOTS},
                   {offset_at, 8, 1},
                   {offset_at, 8, UINT64_MAX - 100},
                   {size_at, 8, 8191},
                   {size_at, 8, 8193},
                   {size_at, 8, 0}};
    for (size_t i = 0; i < sizeof changes / sizeof changes[0]; i++)
        CHECK_STATUS(fetch_with_change(&piece, changes[i].at, changes[i].value, changes[i].size),
                     SHUNT_INVALID_ARGUMENT);
    ops->revoke(sendq.bulk, &piece.grant);

    /*
     * Another process with the sender's pid has something else at the word's address, or nothing.
     */
    prepare(&piece, &allocation, false);
    CHECK_OK(grant(&piece));
    CHECK_STATUS(fetch_with_change(&piece, word_address_at, (uintptr_t)target, 8), SHUNT_ABORTED);
    CHECK(fetch_with_change(&piece, word_address_at, 8, 8) != SHUNT_OK);
    CHECK_EQUAL(mprotect((uint8_t *)allocation.base + 4096, 4096, PROT_NONE), 0);
    CHECK(fetch(&piece) != SHUNT_OK);
    CHECK_CONTAINS(piece.error, "cannot read the sender's memory");
    ops->revoke(sendq.bulk, &piece.grant);
    release(&allocation);
    finish();
}

static void bad_ranges_in_many_regions_are_refused(void)
{
    const size_t offset_at = sizeof(struct shm_ticket), slot_at = offset_at + 6,
                 size_at = offset_at + 8;
    shunt_allocation pools[POOLS];
    struct piece piece;

    begin();
    for (size_t i = 0; i < POOLS; i++)
        pools[i] = allocate(SHUNT_SPAN_MAX * PAGE, ALL_SEALS);
    pass_over(pools, POOLS);
    CHECK_OK(move_pages(&piece, pools));

    const struct {
        size_t at, size;
        uint64_t value;
    } changes[] = {{slot_at, 2, POOLS},
                   {slot_at, 2, SHM_SLOTS},
                   {offset_at, 6, (SHUNT_SPAN_MAX - 1) * PAGE + 1},
                   {size_at, 4, 0},
                   {size_at, 4, PAGE + 1}};
    for (size_t i = 0; i < sizeof changes / sizeof changes[0]; i++)
        CHECK_STATUS(fetch_with_change(&piece, changes[i].at, changes[i].value, changes[i].size),
                     SHUNT_INVALID_ARGUMENT);
    memcpy(piece.ticket + piece.ticket_size, piece.ticket + offset_at,
           sizeof(struct shm_mixed_range));
    piece.ticket_size += sizeof(struct shm_mixed_range); /* one more than a span has */
    piece.fetch.into.size += PAGE;
    CHECK_STATUS(start(&piece), SHUNT_INVALID_ARGUMENT);
    ops->revoke(sendq.bulk, &piece.grant);
    for (size_t i = 0; i < POOLS; i++)
        release(&pools[i]);
    finish();
}

static void forbid_cross_process_copy(unsigned number)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | number),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter}) != 0)
        test_skip("seccomp filters are not available");
}

static void expect_no_grant(struct piece *piece, const char *reason)
{
    CHECK_STATUS(grant(piece), SHUNT_PERMISSION_DENIED);
    CHECK_CONTAINS(shunt_last_error(), reason);
}

static void a_denied_copy_says_why_and_is_not_tried_again(void)
{
    struct piece piece, early;

    begin();

    shunt_allocation allocation = allocate(8192, ALL_SEALS);
    prepare(&piece, &allocation, false);
    prepare(&early, &allocation, false);
    CHECK_OK(grant(&early));
    receiver.end.lane->peer_uid++;
    reopen_receiver();
    expect_no_grant(&piece, "different users");
    CHECK_STATUS(start(&early), SHUNT_PERMISSION_DENIED);
    receiver.end.lane->peer_uid--;
    receiver.end.lane->peer_pid = 0;
    reopen_receiver();
    expect_no_grant(&piece, "PID namespace");
    receiver.end.lane->peer_pid = (uint32_t)getpid();
    for (int i = 0; i < 2; i++) {
        reopen_receiver();
        forbid_cross_process_copy(i ? ENOSYS : EPERM);
        CHECK_STATUS(fetch(&early), SHUNT_PERMISSION_DENIED);
        CHECK_CONTAINS(early.error, "shunt_mem_alloc()");
        expect_no_grant(&piece, i ? "does not offer process_vm_readv" : "ptrace_scope");
    }
    ops->revoke(sendq.bulk, &early.grant);
    CHECK_TEXT(move(&allocation, true), "shm_region");

    sendq.link.may_share = false;
    prepare(&piece, &allocation, true);
    expect_no_grant(&piece, "SHUNT_SHARE_MEMORY");
    piece.grant.from.allocation.device = SHUNT_CUDA(0);
    CHECK_STATUS(grant(&piece), SHUNT_UNIMPLEMENTED);
    release(&allocation);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(the_two_ends_segment_in_their_own_ways),
        TEST(a_fetch_that_overlaps_its_revocation_fails),
        TEST(fetches_take_turns_and_a_cancelled_one_stops),
        TEST(the_cache_is_bounded_and_one_region_too_many_costs_little),
        TEST(a_released_receiver_is_given_no_more_slots_than_it_has),
        TEST(one_ticket_names_many_regions_and_plain_memory),
        TEST(bad_ranges_in_many_regions_are_refused),
        TEST(a_huge_span_is_granted_in_parts_unless_it_is_to_be_mapped),
        TEST(a_view_outlives_its_region_and_its_lane),
        TEST(a_region_that_cannot_be_mapped_is_copied),
        TEST(bad_tickets_are_refused),
        TEST(a_denied_copy_says_why_and_is_not_tried_again),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
