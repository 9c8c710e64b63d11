/* The verbs shim itself: a profile that enforced nothing would let every other test pass. */
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rdma/profiles.h"
#include "rdma/resources.h"
#include "rdma/shim/shim.h"
#include "support/fixture.h"

enum {
    SLOTS = 4,
    PAGE = 4096,
    IOVA = 1 << 30
};

static struct ibv_context *verbs;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct shim_counts *counts;

static void use_profile(void)
{
    use_test_profile();
    counts = &shim_of(0)->counts;
}

static void open_device(void)
{
    use_profile();

    struct ibv_device **list = ibv_get_device_list(NULL), **device = list;
    while (strcmp(ibv_get_device_name(*device), "rxe0") != 0)
        device++;
    CHECK((verbs = ibv_open_device(*device)));
    CHECK((pd = ibv_alloc_pd(verbs)));
    CHECK((cq = ibv_create_cq(verbs, 16, NULL, NULL, 0)));
    ibv_free_device_list(list);
}

static struct ibv_qp *make_qp(uint32_t inline_size, uint32_t pieces, bool signals_all)
{
    return ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq,
                                                        .recv_cq = cq,
                                                        .cap = {SLOTS, 1, pieces, 1, inline_size},
                                                        .qp_type = IBV_QPT_RC,
                                                        .sq_sig_all = signals_all});
}

/* Connects a QP to itself, and returns the first error. */
static int connect_qp(struct ibv_qp *qp, enum ibv_mtu mtu, uint8_t depth)
{
    struct ibv_qp_attr to = {
        .qp_state = IBV_QPS_INIT,
        .path_mtu = mtu,
        .dest_qp_num = qp->qp_num,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
        .ah_attr = {.grh = {.sgid_index = 1, .hop_limit = 1}, .is_global = 1, .port_num = 1},
        .max_rd_atomic = depth,
        .max_dest_rd_atomic = depth,
        .port_num = 1,
        .timeout = 16,
        .retry_cnt = 6};

    CHECK_EQUAL(ibv_query_gid(verbs, 1, 1, &to.ah_attr.grh.dgid), 0);
    CHECK_EQUAL(ibv_modify_qp(qp, &to,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
                0);
    to.qp_state = IBV_QPS_RTR;

    int error = ibv_modify_qp(qp, &to,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    to.qp_state = IBV_QPS_RTS;
    return error ? error
                 : ibv_modify_qp(qp, &to,
                                 IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                     IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
}

static struct ibv_qp *looped_qp(bool signals_all)
{
    struct ibv_qp *qp = make_qp(0, 1, signals_all);

    CHECK(qp);
    CHECK_EQUAL(connect_qp(qp, IBV_MTU_1024, 1), 0);
    return qp;
}

static int post(struct ibv_qp *qp, struct ibv_send_wr request)
{
    struct ibv_send_wr *refused;

    request.send_flags |= IBV_SEND_SIGNALED;
    return ibv_post_send(qp, &request, &refused);
}

static uint64_t await_completion(void)
{
    struct ibv_wc completion;

    AWAIT(NULL, ibv_poll_cq(cq, 1, &completion) == 1);
    CHECK_EQUAL(completion.status, IBV_WC_SUCCESS);
    return completion.wr_id;
}

static bool aborts(void (*action)(void))
{
    int status = 0;

    if (fork() == 0) {
        CHECK(freopen("/dev/null", "w", stderr));
        action();
        _exit(EXIT_SUCCESS);
    }
    CHECK(wait(&status) > 0 && (WIFSIGNALED(status) ? WTERMSIG(status) == SIGABRT : status == 0));
    return status != 0;
}

static void queues_and_windows_have_the_nics_limits(void)
{
    struct ibv_device_attr limits;

    open_device();
    CHECK_EQUAL(ibv_query_device(verbs, &limits), 0);
    CHECK_EQUAL(limits.vendor_id, is_profile("mlx5")    ? 0x2c9
                                  : is_profile("irdma") ? 0x8086
                                                        : 0x14e4);
    CHECK_EQUAL(limits.max_srq == 0, is_profile("irdma"));
    CHECK_EQUAL(!ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {16, 1, 0}}),
                is_profile("irdma"));
    CHECK_EQUAL(!(limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B), is_profile("irdma"));
    CHECK_EQUAL(!ibv_alloc_mw(pd, IBV_MW_TYPE_2), is_profile("bnxt_re"));
    CHECK(make_qp(96, (uint32_t)limits.max_sge, false));
    CHECK(!make_qp(0, (uint32_t)limits.max_sge + 1, false));
    CHECK_EQUAL(!make_qp(97, 1, false), is_profile("bnxt_re"));
    CHECK_EQUAL(!make_qp(102, 1, false), !is_profile("mlx5"));
    CHECK_EQUAL(connect_qp(make_qp(0, 1, false), IBV_MTU_1024, 17),
                is_profile("mlx5") ? EINVAL : 0);
    CHECK_EQUAL(connect_qp(make_qp(0, 1, false), IBV_MTU_4096, 1),
                is_profile("bnxt_re") ? EINVAL : 0);
}

static void only_a_poll_frees_a_slot_and_completions_go_with_their_qp(void)
{
    struct ibv_wc completion;

    open_device();

    struct ibv_qp *qp = looped_qp(false), *other = looped_qp(false);
    for (uint64_t i = 0; i < SLOTS; i++)
        CHECK_EQUAL(post(qp, (struct ibv_send_wr){.wr_id = 70 + i, .opcode = IBV_WR_RDMA_WRITE}),
                    0);
    usleep(100000);
    CHECK_EQUAL(post(qp, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE}), ENOMEM);
    CHECK_EQUAL(await_completion(), 70);
    CHECK_EQUAL(post(qp, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE}), 0);
    CHECK_EQUAL(post(other, (struct ibv_send_wr){.wr_id = 9, .opcode = IBV_WR_RDMA_WRITE}), 0);
    CHECK_EQUAL(ibv_destroy_qp(qp), 0);
    CHECK_EQUAL(await_completion(), 9);
    CHECK_EQUAL(ibv_poll_cq(cq, 1, &completion), 0);
    CHECK_EQUAL(counts->writes, SLOTS + 2);
}

static void queues_count_against_memlock(void)
{
    open_device();
    CHECK_EQUAL(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){256 * KIB, 256 * KIB}), 0);
    CHECK_EQUAL(setuid(65534), 0);
    CHECK(!ibv_create_cq(verbs, 16383, NULL, NULL, 0) && errno == ENOMEM);
    for (int i = 0; i < 10; i++) {
        struct ibv_cq *passing = ibv_create_cq(verbs, 2047, NULL, NULL, 0);

        CHECK(passing && ibv_destroy_cq(passing) == 0);
    }
}

static void resize(void)
{
    open_device();
    CHECK_EQUAL(ibv_resize_cq(cq, 100), 0);
}

/* Reads the start of a dma-buf's first page into its second. */
static void read_in_dmabuf(bool signals_all)
{
    int fd = memfd_create("dma-buf", 0), access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
    char text[6] = "";

    open_device();
    CHECK(ftruncate(fd, 3L * PAGE) == 0 && pwrite(fd, "value", 5, PAGE + 8) == 5);
    CHECK_EQUAL(lseek(fd, PAGE, SEEK_SET), PAGE);
    CHECK(!ibv_reg_dmabuf_mr(pd, 0, PAGE, 0, -1, access) && errno == EBADF);
    CHECK(!ibv_reg_dmabuf_mr(pd, 8, PAGE, IOVA, fd, access) && errno == EINVAL);
    CHECK(!ibv_reg_dmabuf_mr(pd, 0, PAGE, 0, fd, access | IBV_ACCESS_MW_BIND) && errno == EINVAL);

    struct ibv_mr *mr = ibv_reg_dmabuf_mr(pd, 8, PAGE, IOVA + 8, fd, access);
    CHECK(mr);
    CHECK_EQUAL(post(looped_qp(signals_all),
                     (struct ibv_send_wr){.sg_list = &(struct ibv_sge){IOVA + PAGE, 5, mr->lkey},
                                          .num_sge = 1,
                                          .opcode = IBV_WR_RDMA_READ,
                                          .wr.rdma = {IOVA + 8, mr->rkey}}),
                0);
    CHECK_EQUAL(counts->devices[0].read_bytes_outstanding, 5);
    await_completion();
    CHECK_EQUAL(pread(fd, text, 5, 2L * PAGE), 5);
    CHECK_TEXT(text, "value");
    CHECK_EQUAL(ibv_dereg_mr(mr), 0);
}

static void a_dmabuf_is_registered_without_windows(void)
{
    read_in_dmabuf(false);
    CHECK(counts->dmabuf_registrations == 1 && counts->deregistrations == 1);
    CHECK_EQUAL(shim_registrations_with(counts, IBV_ACCESS_REMOTE_READ), 1);
    CHECK_EQUAL(counts->devices[0].read_bytes_outstanding, 0);
    CHECK_EQUAL(counts->devices[0].most_read_bytes_outstanding, 5);
}

static void read_with_all_signalled(void)
{
    read_in_dmabuf(true);
}

static void what_would_crash_the_driver_aborts(void)
{
    use_profile();
    CHECK_EQUAL(aborts(resize), is_profile("bnxt_re"));
    CHECK_EQUAL(aborts(read_with_all_signalled), is_profile("mlx5"));
}

static void a_delayed_bind_holds_up_what_follows_it(void)
{
    static char memory[PAGE];
    struct ibv_wc completion;

    open_device();

    struct ibv_qp *qp = looped_qp(false);
    struct ibv_mr *mr = ibv_reg_mr(pd, memory, PAGE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
    if (!window)
        test_skip("this NIC has no windows");
    shim_of(0)->settings.window_delay_ms = 1000000;
    CHECK_EQUAL(post(qp, (struct ibv_send_wr){.wr_id = 1,
                                              .opcode = IBV_WR_BIND_MW,
                                              .bind_mw = {window,
                                                          ibv_inc_rkey(window->rkey),
                                                          {mr, (uintptr_t)memory, PAGE,
                                                           IBV_ACCESS_REMOTE_READ}}}),
                0);
    CHECK_EQUAL(post(qp, (struct ibv_send_wr){.wr_id = 2, .opcode = IBV_WR_RDMA_WRITE}), 0);
    usleep(100000);
    CHECK_EQUAL(ibv_poll_cq(cq, 1, &completion), 0);
    CHECK(counts->delayed == 2 && counts->binds == 1);
    shim_of(0)->settings.window_delay_ms = 0;
    CHECK_EQUAL(await_completion(), 1);
    CHECK_EQUAL(await_completion(), 2);
}

static void ece_options_are_those_that_both_ends_have(void)
{
    struct ibv_ece ece;

    open_device();

    struct ibv_qp *qp = make_qp(0, 1, false);
    CHECK_EQUAL(ibv_query_ece(qp, &ece), is_profile("mlx5") ? 0 : EOPNOTSUPP);
    if (!is_profile("mlx5"))
        return;
    ece.options = 0x13;
    CHECK_EQUAL(ibv_set_ece(qp, &ece), 0);
    CHECK_EQUAL(connect_qp(qp, IBV_MTU_1024, 1), 0);
    CHECK(ibv_query_ece(qp, &ece) == 0 && ece.options == 3 && counts->ece.last_agreed == 3);
}

static void a_port_has_the_link_layer_and_speed_that_were_set(void)
{
    struct ibv_port_attr port;

    shim_of(0)->settings.is_infiniband = true;
    shim_of(0)->settings.gbps[0] = 400;
    open_device();
    CHECK_EQUAL(ibv_query_port(verbs, 1, &port), 0);
    CHECK_EQUAL(port.link_layer, IBV_LINK_LAYER_INFINIBAND);
    CHECK(port.active_width == 2 && port.active_speed == 128);
}

static void share_a_port_with_tcp(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    struct rdma_cm_id *id;

    CHECK(listen(fd, 1) == 0 &&
          getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
    CHECK_EQUAL(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), 0);
    CHECK_EQUAL(rdma_bind_addr(id, (struct sockaddr *)&address), 0);
}

static void as_iwarp_it_connects_but_shares_no_port_with_tcp(void)
{
    use_profile();
    CHECK(!aborts(share_a_port_with_tcp));
    shim_of(0)->settings.is_iwarp = true;
    CHECK(aborts(share_a_port_with_tcp));
    server = server_start(&(struct server_spec){.address = "rdma://10.77.0.1:0"});
    client = client_open(server.address, NULL);
    client_check_echo(&client, 10);
    CHECK(shim_of(server.pid)->counts.sends > 0);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(queues_and_windows_have_the_nics_limits),
        TEST(only_a_poll_frees_a_slot_and_completions_go_with_their_qp),
        TEST(queues_count_against_memlock),
        TEST(a_dmabuf_is_registered_without_windows),
        TEST(what_would_crash_the_driver_aborts),
        TEST(a_delayed_bind_holds_up_what_follows_it),
        TEST(ece_options_are_those_that_both_ends_have),
        TEST(a_port_has_the_link_layer_and_speed_that_were_set),
        TEST(as_iwarp_it_connects_but_shares_no_port_with_tcp),
    };

    return is_in_rig("one") ? RUN_TESTS(argc, argv, tests, PROFILES) : EXIT_FAILURE;
}
