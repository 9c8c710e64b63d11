/*
 * The rdma bulk table by itself, with both ends on one worker. The test carries the wishes, tickets
 * and notes, so it can keep or alter them as a faulty peer would.
 */
#include <sys/mman.h>

#include "rdma/bulk_ends.h"
#include "rdma/gpus.h"
#include "rdma/provider.h"
#include "rdma/resources.h"

static void check_each_kind_of_key(void (*check)(struct end *sender, uint64_t region))
{
    struct piece piece;

    connect_ends();
    for (unsigned kind = 0; kind < 2 * (LARGER_REGION + 1); kind++) {
        struct end *sender = kind % 2 ? &server_end : &client_end;

        check_carries(&piece, sender, 0);
        check(sender, kind / 2);
    }
    close_ends();
}

/* Soft-iWARP ends the connection instead, and tells only the kernel's log why. */
static void check_cause_is_the_key(const struct piece *piece)
{
    if (!is_on_iwarp())
        CHECK_CONTAINS(piece->error, "remote access error");
}

/* On plain Soft-RoCE the plugin uses a window only for a whole registration. */
static bool should_be_windows(const struct piece *piece, uint64_t region)
{
    return rc_device_has_windows(inner_grant(piece)->qp->device) &&
           (region == EXACT_REGION || is_on_profile("mlx5"));
}

static void check_revoking(struct end *sender, uint64_t region)
{
    struct piece old, other;

    check_carries(&old, sender, region);
    grant(&other, sender, region); /* of the same bytes, and perhaps through the same window */
    CHECK_EQUAL(inner_grant(&other)->kind == KEYS_WINDOWS, should_be_windows(&other, region));
    CHECK_OK(start_fetch(&old));
    CHECK_OK(start_fetch(&other));
    CHECK_STATUS(await_fetch(&old), SHUNT_ABORTED);
    check_cause_is_the_key(&old);
    CHECK_STATUS(await_fetch(&other), SHUNT_ABORTED);
    CHECK(is_blank(sink, sizeof sink));
    end_grant(&other);
    check_carries(&other, sender, region);

    grant(&old, sender, region);
    revoke_grant(&old);
    CHECK_STATUS(fetch(&old), SHUNT_ABORTED);
    CHECK(is_blank(sink, sizeof sink));
}

static void a_revoked_key_reads_nothing_and_the_qp_is_dialled_again(void)
{
    check_each_kind_of_key(check_revoking);
}

static void check_bounds(struct end *sender, uint64_t region)
{
    struct piece piece;

    for (int shift = -1; shift <= 1; shift += 2) {
        grant(&piece, sender, region);
        piece.ticket.ranges[0].address += (uint64_t)shift;
        CHECK_STATUS(fetch(&piece), SHUNT_ABORTED);
        check_cause_is_the_key(&piece);
        end_grant(&piece);
        check_carries(&piece, sender, region);
    }
}

static void a_key_covers_not_a_byte_more(void)
{
    if (is_on_profile("mlx5"))
        test_skip("the profile's windows are Soft-RoCE's, which does not enforce their bounds");
    check_each_kind_of_key(check_bounds);
}

static const struct rc_bulk_qp *receivers_qp(const struct piece *piece)
{
    struct rc_bulk_qp *const *qp = piece->receiver->bulk->qps;

    while (!*qp || (*qp)->serial != piece->ticket.serial)
        qp++;
    return *qp;
}

/* The peer's own QP and protection domain, used as no receiver would. */
static void check_writing(struct end *sender, uint64_t region)
{
    struct piece piece;
    struct ibv_send_wr *refused;
    struct ibv_wc completion;

    grant(&piece, sender, region);

    const struct rc_bulk_qp *qp = receivers_qp(&piece);
    struct ibv_mr *mr = ibv_reg_mr(qp->device->pd, sink, 1, 0);
    CHECK(mr);

    struct ibv_send_wr write = {
        .sg_list = &(struct ibv_sge){(uintptr_t)sink, 1, mr->lkey},
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {piece.ticket.ranges[0].address, piece.ticket.ranges[0].key}};
    sink[0] = 0;
    CHECK_EQUAL(ibv_post_send(qp->verbs, &write, &refused), 0);
    AWAIT(NULL, ibv_poll_cq(qp->cq, 1, &completion) == 1);
    if (!is_on_iwarp()) /* where a WRITE is done as soon as TCP has it */
        CHECK_EQUAL(completion.status, IBV_WC_REM_ACCESS_ERR);
    ibv_dereg_mr(mr);
    CHECK_STATUS(fetch(&piece), SHUNT_ABORTED); /* the QP is dead */
    CHECK(source[MARGIN] != 0);
    end_grant(&piece);
}

static void a_key_allows_no_write(void)
{
    check_each_kind_of_key(check_writing);
}

static void a_region_stays_registered_until_it_is_forgotten(void)
{
    struct piece piece;

    needs_roce("soft-iWARP has no memory windows, so it registers each piece");
    connect_ends();
    check_carries(&piece, &client_end, NO_REGION); /* makes the bounce buffers */

    long before = resource_count("mr");
    for (int i = 0; i < 300; i++) /* more than a window has keys */
        check_carries(&piece, &client_end, i % 100 == 50 ? 0 : 7);
    CHECK_EQUAL(resource_count("mr"), before + 1);
    check_carries(&piece, &client_end, 8); /* another region at the same address */
    CHECK_EQUAL(resource_count("mr"), before + 2);
    ops->forget(client_end.bulk, &piece.grant.from.allocation);
    CHECK_EQUAL(resource_count("mr"), before + 1);

    grant(&piece, &client_end, 7);
    ops->forget(client_end.bulk, &piece.grant.from.allocation);
    CHECK_OK(fetch(&piece));
    end_grant(&piece);
    CHECK_EQUAL(resource_count("mr"), before);
    close_ends();
}

static void released_peers_share_one_qp_and_get_no_window_or_lasting_key(void)
{
    struct piece up, down;

    connect_ends();
    client_end.is_released_peer = server_end.is_released_peer = true;
    client_end.link.may_share = true;

    long before = resource_count("qp");
    grant(&up, &client_end, EXACT_REGION);
    grant(&down, &server_end, EXACT_REGION);
    CHECK(inner_grant(&up)->kind == KEYS_REGISTERED && inner_grant(&down)->kind == KEYS_REGISTERED);
    CHECK(up.ticket.serial == 0 && down.ticket.serial == 0);
    CHECK_OK(start_fetch(&up));
    CHECK_OK(start_fetch(&down));
    CHECK_OK(await_fetch(&up));
    CHECK_OK(await_fetch(&down));
    CHECK_EQUAL(resource_count("qp"), before + 2);
    end_grant(&up);
    end_grant(&down);
    close_ends();
}

static void a_lasting_key_reads_nothing_once_its_grant_is_taken_back(void)
{
    struct piece piece;

    connect_ends();
    server_end.link.may_share = true;
    grant(&piece, &server_end,
          EXACT_REGION); /* as one of Shunt's own buffers, it is not shareable */
    CHECK(inner_grant(&piece)->kind != KEYS_LASTING);
    end_grant(&piece);
    check_carries(&piece, &server_end, LARGER_REGION);

    struct rc_ticket first = piece.ticket;
    grant(&piece, &server_end, LARGER_REGION);
    CHECK(piece.ticket.serial == first.serial && piece.ticket.ranges->key == first.ranges->key);
    revoke_grant(&piece);
    CHECK_OK(start_fetch(&piece)); /* before the note of the QP's end has come */
    CHECK_STATUS(await_fetch(&piece), SHUNT_ABORTED);
    check_carries(&(struct piece){0}, &server_end, LARGER_REGION);
    CHECK_STATUS(fetch(&piece), SHUNT_ABORTED); /* nor on the next QP */
    CHECK(is_blank(sink, sizeof sink));
    close_ends();
}

static void a_rail_whose_fresh_keys_keep_failing_is_left_for_another(void)
{
    struct piece piece;

    needs_roce("on soft-iWARP a refused key looks like any other lost connection");
    connect_ends();
    for (int i = 0; i < 3; i++) {
        grant(&piece, &client_end, NO_REGION);
        CHECK(rc_rail_equals(&piece.ticket.rail, &client_end.bulk->message_rail));
        piece.ticket.ranges->key ^= 1;
        CHECK_STATUS(fetch(&piece), SHUNT_ABORTED);
        deliver_notes();
        end_grant(&piece);
    }
    CHECK_CONTAINS(client_end.told, "remote access error");
    check_carries(&piece, &client_end, NO_REGION); /* by the port's IPv6 address */
    CHECK(!rc_rail_equals(&piece.ticket.rail, &client_end.bulk->message_rail));
    close_ends();
}

/* The sender of one direction is the only one to try that direction's QPs again. */
static void a_rail_that_went_down_under_uploads_returns_for_downloads(void)
{
    struct piece piece;

    connect_ends();
    check_carries(&piece, &client_end, NO_REGION);

    struct rc_note closed = {NOTE_CLOSED, BULK_QP_BROKEN, .rail = client_end.bulk->message_rail,
                             .why = "it was cut"};
    ops->note(server_end.bulk, (const uint8_t *)&closed, sizeof closed, -1);
    CHECK_EQUAL(server_end.bulk->rails[0]->state, SHUNT_RAIL_DOWN);
    AWAIT(worker, (check_carries(&piece, &server_end, NO_REGION),
                   rc_rail_equals(&piece.ticket.rail, &server_end.bulk->message_rail)));
    close_ends();
}

/* Whether the QP of a ticket outlives its revoke, after so many other grants there. */
static bool keeps_qp_after(unsigned others)
{
    struct piece held, other;

    grant(&held, &client_end, EXACT_REGION);
    for (unsigned i = 0; i < others; i++)
        check_carries(&other, &client_end, EXACT_REGION);
    revoke_grant(&held);
    check_carries(&other, &client_end, EXACT_REGION);
    return other.ticket.serial == held.ticket.serial;
}

/* A device may hand out a freed window again at once, and here its next key would be the same. */
static void a_ticket_held_until_its_key_comes_round_is_revoked_with_its_qp(void)
{
    needs_roce("soft-iWARP has no memory windows");
    connect_ends();
    CHECK(keeps_qp_after(3));
    CHECK(!keeps_qp_after(127));
    close_ends();
}

/* As when a cancelled value's stale READs have killed a QP on each of its rails. */
static void qps_that_die_together_do_not_turn_windows_off(void)
{
    struct piece pieces[RC_QPS_PER_DIRECTION_MAX], next;

    needs_roce("soft-iWARP has no memory windows");
    connect_ends();
    client_end.bulk->qps_per_direction = RC_QPS_PER_DIRECTION_MAX;
    AWAIT(worker, (check_carries(&next, &client_end, EXACT_REGION),
                   next.ticket.serial == RC_QPS_PER_DIRECTION_MAX));
    for (size_t i = 0; i < RC_QPS_PER_DIRECTION_MAX; i++)
        AWAIT(worker, (deliver_notes(), client_end.bulk->qps[i]->is_open));
    for (size_t i = 0; i < RC_QPS_PER_DIRECTION_MAX; i++)
        grant(&pieces[i], &client_end, EXACT_REGION);
    for (size_t i = 0; i < RC_QPS_PER_DIRECTION_MAX; i++) {
        CHECK_EQUAL(ibv_modify_qp(inner_grant(&pieces[i])->qp->verbs,
                                  &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE),
                    0);
        end_grant(&pieces[i]);
    }
    grant(&next, &client_end, EXACT_REGION);
    CHECK_EQUAL(inner_grant(&next)->kind, KEYS_WINDOWS);
    end_grant(&next);
    close_ends();
}

static void a_large_region_stays_registered_under_a_small_memlock_limit(void)
{
    shunt_allocation region = {calloc(256, 1 << 20), 256 << 20, 9, .is_shareable = true};
    struct piece piece;

    CHECK(region.base);
    connect_ends();
    server_end.link.may_share = true;
    server_end.bulk->memlock = 64 << 20;
    prepare(&piece, &server_end, NO_REGION);
    piece.source.data = (uint8_t *)region.base + (200 << 20);
    piece.grant.from.allocation = region;
    CHECK_OK(wish_and_grant(&piece));
    CHECK_EQUAL(inner_grant(&piece)->kind, KEYS_LASTING);
    end_grant(&piece);

    long before = resource_count("mr");
    ops->forget(server_end.bulk, &region);
    CHECK_EQUAL(resource_count("mr"), before - 1);
    close_ends();
    free(region.base);
}

/* Soft-RoCE takes far longer for these READs than a cancel waits, but either way must do. */
static void nothing_is_written_after_a_cancel_and_a_bystander_is_whole_or_aborted(void)
{
    uint8_t *from = malloc(RC_PIECE_MAX), *into = calloc(1, RC_PIECE_MAX);
    struct piece large, bystander;

    CHECK(from && into);
    memset(from, 1, RC_PIECE_MAX);
    connect_ends();
    check_carries(&bystander, &server_end, NO_REGION);
    prepare(&large, &server_end, NO_REGION);
    large.source = (shunt_segment){from, large.grant.from.size = RC_PIECE_MAX};
    large.sink = (shunt_segment){into, large.fetch.into.size = RC_PIECE_MAX};
    CHECK_OK(wish_and_grant(&large));
    grant(&bystander, &server_end, NO_REGION);
    CHECK_OK(start_fetch(&large));
    CHECK_OK(start_fetch(&bystander));
    AWAIT(NULL, *(volatile uint8_t *)into);

    ops->cancel(client_end.bulk, &large.fetch);
    memset(into, 0, RC_PIECE_MAX);
    CHECK_EQUAL(bystander.ends, 0);
    if (await_fetch(&bystander) == SHUNT_OK)
        CHECK(memcmp(sink + MARGIN, source + MARGIN, SIZE) == 0);
    else
        CHECK_STATUS(bystander.status, SHUNT_ABORTED);
    end_grant(&bystander);
    check_carries(&bystander, &server_end, NO_REGION);
    CHECK(large.ends == 0 && is_blank(into, RC_PIECE_MAX));
    end_grant(&large);
    close_ends();
    free(from);
    free(into);
}

static void malformed_tickets_are_refused(void)
{
    struct piece piece;

    connect_ends();
    grant(&piece, &client_end, 0);

    const struct piece good = piece;
    for (int fault = 0; fault < 5; fault++) {
        piece = good;
        piece.ticket_size -= fault == 0;
        piece.ticket.count += fault == 1;
        piece.ticket.ranges[0].size += fault == 2;
        piece.ticket.ranges[0].size -= fault == 3;
        piece.ticket_size *= fault != 4;
        CHECK_STATUS(start_fetch(&piece), SHUNT_INVALID_ARGUMENT);
    }
    piece = good;
    piece.ticket.serial++;
    CHECK_STATUS(fetch(&piece), SHUNT_ABORTED);
    CHECK_CONTAINS(piece.error, "the QP that its keys were for has closed");
    piece.ticket.serial = 0;
    piece.ticket.rail.peer.s6_addr[15]++;
    CHECK_STATUS(fetch(&piece), SHUNT_ABORTED);
    CHECK_CONTAINS(piece.error, "no usable RDMA port has that address");
    end_grant(&piece);
    close_ends();
}

/* Only on the rail of the message lane, which has the port's IPv4 address. */
static bool is_offer_to_poison(const struct rc_note *note)
{
    return note->kind == NOTE_OFFER && IN6_IS_ADDR_V4MAPPED(&note->rail.own);
}

static void poison_clients_secret(struct rc_note *note)
{
    note->secrets.client[RC_TOKEN_SIZE - 1] ^= is_offer_to_poison(note);
}

static void poison_servers_secret(struct rc_note *note)
{
    note->secrets.server[RC_TOKEN_SIZE - 1] ^= is_offer_to_poison(note);
}

static void check_secret(void (*alter)(struct rc_note *note), const char *reason)
{
    struct piece piece;

    connect_ends();
    tamper = alter;
    check_carries(&piece, &server_end, 0);
    CHECK(!IN6_IS_ADDR_V4MAPPED(&piece.ticket.rail.own));
    CHECK_CONTAINS(client_end.bulk->why_down, "no bulk QP from 10.77.0.1 to 10.77.0.1");
    CHECK_CONTAINS(client_end.bulk->why_down, reason);
    close_ends();
}

static void a_client_without_its_secret_gets_no_qp_and_another_rail_is_tried(void)
{
    check_secret(poison_clients_secret, "its request was rejected");
}

static void a_server_without_its_secret_is_not_read_from(void)
{
    check_secret(poison_servers_secret, "whoever answered is not this connection's server");
}

static void a_peer_that_names_many_pairs_gets_few_qps(void)
{
    struct piece piece;

    connect_ends();
    grant(&piece, &client_end, 0);
    end_grant(&piece);

    long before = resource_count("cm_id");
    for (unsigned i = 1; i <= 2 * RC_BULK_QPS_MAX; i++) {
        struct rc_note offer = {NOTE_OFFER, .port = htons(9), i, piece.ticket.rail};

        offer.rail.own.s6_addr[15] += (uint8_t)i; /* on the guest's dummy link */
        ops->note(client_end.bulk, (const uint8_t *)&offer, sizeof offer, -1);
    }
    CHECK_EQUAL(resource_count("cm_id"), before + RC_BULK_QPS_MAX - 1); /* it had one */
    close_ends();
}

static void bulk_qps_leave_some_of_the_memlock_limit_to_new_connections(void)
{
    struct piece piece;

    connect_ends();
    client_end.bulk->memlock = 64 << 10;
    prepare(&piece, &client_end, NO_REGION);
    CHECK_STATUS(wish_and_grant(&piece), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(client_end.told, "leave room for new connections");
    close_ends();
}

/* ---- GPU memory, on the stand-in ---- */

static shunt_allocation gpu_region(uint32_t gpu, uint64_t region)
{
    return (shunt_allocation){woven_on(SHUNT_CUDA(gpu), SIZE, 1), SIZE, region,
                              .device = SHUNT_CUDA(gpu)};
}

static void a_grant_registers_few_of_a_gpus_segments(void)
{
    shunt_segment pages[40];
    struct piece piece;

    gpus_open_or_skip(true);
    connect_ends();

    shunt_allocation allocation = gpu_region(0, NO_REGION);
    for (size_t i = 0; i < 40; i++)
        pages[i] = (shunt_segment){(uint8_t *)allocation.base + i * 200, 100};
    prepare(&piece, &client_end, NO_REGION);
    piece.grant.from = (shunt_span){pages, 40, 4000, allocation};
    CHECK_OK(wish_and_grant(&piece));
    CHECK_EQUAL(piece.ticket.count, RC_GPU_MRS_PER_TURN);
    CHECK_EQUAL(piece.grant.size, 100 * RC_GPU_MRS_PER_TURN);
    end_grant(&piece);
    shunt_mem_free(allocation.base);
    close_ends();
}

static shunt_status fetch_into(const shunt_allocation *allocation)
{
    struct piece piece;

    prepare(&piece, &server_end, NO_REGION);
    CHECK_OK(wish_and_grant(&piece)); /* for host memory, so that one NIC serves all */
    piece.sink.data = allocation->base;
    piece.fetch.into.allocation = *allocation;

    shunt_status status = fetch(&piece);
    end_grant(&piece);
    return status;
}

static void a_gpu_keeps_to_its_budget_and_a_bad_buffer_empties_only_its_cache_once(void)
{
    needs_roce("on iWARP no registration of a destination is kept");
    setenv("SHUNT_RDMA_GPU_CACHE", "40000", 1);
    gpus_open_or_skip(true);
    connect_ends();

    shunt_allocation regions[] = {gpu_region(0, 10), gpu_region(0, 11), gpu_region(0, 12),
                                  gpu_region(1, 13)};
    shunt_allocation bad = gpu_region(0, 14), host = {sink, sizeof sink, .region = 15};
    CHECK_EQUAL(mprotect(bad.base, SIZE, PROT_NONE), 0);
    CHECK_OK(fetch_into(&host));

    long before = resource_count("mr");
    for (size_t i = 0; i < 4; i++)
        CHECK_OK(fetch_into(&regions[i]));
    CHECK_EQUAL(resource_count("mr"), before + 3);
    CHECK_STATUS(fetch_into(&bad), SHUNT_UNAVAILABLE);
    CHECK_EQUAL(resource_count("mr"), before + 1);
    CHECK_OK(fetch_into(&regions[0]));
    CHECK_STATUS(fetch_into(&bad), SHUNT_UNAVAILABLE);
    CHECK_EQUAL(resource_count("mr"), before + 2);
    close_ends();
    for (size_t i = 0; i < 4; i++)
        shunt_mem_free(regions[i].base);
    shunt_mem_free(bad.base);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_revoked_key_reads_nothing_and_the_qp_is_dialled_again),
        TEST(a_key_covers_not_a_byte_more),
        TEST(a_key_allows_no_write),
        TEST(a_region_stays_registered_until_it_is_forgotten),
        TEST(released_peers_share_one_qp_and_get_no_window_or_lasting_key),
        TEST(a_lasting_key_reads_nothing_once_its_grant_is_taken_back),
        TEST(a_rail_whose_fresh_keys_keep_failing_is_left_for_another),
        TEST(a_rail_that_went_down_under_uploads_returns_for_downloads),
        TEST(a_ticket_held_until_its_key_comes_round_is_revoked_with_its_qp),
        TEST(qps_that_die_together_do_not_turn_windows_off),
        TEST(a_large_region_stays_registered_under_a_small_memlock_limit),
        TEST(nothing_is_written_after_a_cancel_and_a_bystander_is_whole_or_aborted),
        TEST(malformed_tickets_are_refused),
        TEST(a_client_without_its_secret_gets_no_qp_and_another_rail_is_tried),
        TEST(a_server_without_its_secret_is_not_read_from),
        TEST(a_peer_that_names_many_pairs_gets_few_qps),
        TEST(bulk_qps_leave_some_of_the_memlock_limit_to_new_connections),
        TEST(a_grant_registers_few_of_a_gpus_segments),
        TEST(a_gpu_keeps_to_its_budget_and_a_bad_buffer_empties_only_its_cache_once),
    };

    setenv("SHUNT_PLUGIN_PATH", BUILD_FOLDER "/lib/shunt", 1); /* the library is linked in */
    return is_in_rig("one") ? RUN_TESTS(argc, argv, tests, NULL) : EXIT_FAILURE;
}
