/*
 * Each NIC's limits. A path that starts with hw/ or core/ is under drivers/infiniband in Linux
 * 6.12, and one that starts with providers/ is in rdma-core.
 */
#include <sys/param.h>

#include "internal.h"

const struct profile *profile;

static size_t power_of_two(size_t least)
{
    size_t power = 1;

    while (power < least)
        power *= 2;
    return power;
}

/* ---- ConnectX ---- */

enum {
    MLX5_WQE_OVERHEAD = 192, /* of an RC QP: the control segment, and room for a bind */
    MLX5_INLINE_HEADER = 4,
};

/* providers/mlx5/verbs.c */
static size_t mlx5_cq_bytes(size_t entries)
{
    return 64 * power_of_two(entries + 1);
}

/* providers/mlx5/srq.c: as many entries again are kept in reserve. */
static size_t mlx5_srq_bytes(size_t entries)
{
    return 32 * power_of_two(2 * entries + 1);
}

/* providers/mlx5/verbs.c: the inline size becomes whatever the rounded WQE has room for. */
static size_t mlx5_qp_bytes(struct ibv_qp_cap *cap)
{
    size_t payload = MAX(cap->max_inline_data + MLX5_INLINE_HEADER, 16 * cap->max_send_sge);
    size_t wqe = roundup(MLX5_WQE_OVERHEAD + payload, 64UL);

    cap->max_inline_data = (uint32_t)(wqe - MLX5_WQE_OVERHEAD - MLX5_INLINE_HEADER);
    return power_of_two(wqe * cap->max_send_wr) +
           power_of_two(cap->max_recv_wr) * power_of_two(16UL * cap->max_recv_sge);
}

static const struct profile mlx5 = {
    .name = "mlx5",
    .vendor_id = 0x02c9, /* firmware's, as are the part, the depths and the message size */
    .part_id = 4129,
    .max_inline = 1024 - MLX5_WQE_OVERHEAD - MLX5_INLINE_HEADER, /* providers/mlx5/verbs.c */
    .max_sge = 30,                                               /* hw/mlx5/main.c */
    .max_sge_rd = 30,                                            /* hw/mlx5/main.c */
    .max_qp_wr = 32768,
    .max_message = 1U << 30,
    .reads_served = 16, /* hw/mlx5/qp.c refuses more than firmware's */
    .reads_issued = 16,
    .has_srq = true,
    .reports_type_2b = true, /* hw/mlx5/main.c */
    .allocates_windows = true,
    .has_ece = true,                /* providers/mlx5/verbs.c */
    .scatters_to_cqe = true,        /* hw/mlx5/qp.c, providers/mlx5/cq.c */
    .oversized_post_error = ENOMEM, /* providers/mlx5/qp.c */
    .cq_bytes = mlx5_cq_bytes,
    .srq_bytes = mlx5_srq_bytes,
    .qp_bytes = mlx5_qp_bytes,
};

/* ---- Intel E810 ---- */

/* hw/irdma/verbs.c: twice the entries asked for, of 32 bytes. */
static size_t irdma_cq_bytes(size_t entries)
{
    return 64 * (entries + 1);
}

/* hw/irdma/uk.c: quanta of 32 bytes, several to a WQE, with 258 in reserve. */
static size_t irdma_qp_bytes(struct ibv_qp_cap *cap)
{
    size_t quanta = cap->max_send_sge >= 8                                ? 8
                    : cap->max_send_sge >= 4 || cap->max_inline_data > 39 ? 4
                    : cap->max_send_sge > 1 || cap->max_inline_data > 8   ? 2
                                                                          : 1;

    return 32 *
           (power_of_two(quanta * cap->max_send_wr + 258) + power_of_two(cap->max_recv_wr + 1));
}

static const struct profile irdma = {
    .name = "irdma",
    .vendor_id = 0x8086,
    .part_id = 0x1592,
    .max_inline = 101,        /* hw/irdma/user.h */
    .max_sge = 13,            /* hw/irdma/user.h */
    .max_sge_rd = 13,         /* hw/irdma/user.h */
    .max_qp_wr = 4063,        /* hw/irdma/defs.h */
    .max_message = INT32_MAX, /* hw/irdma/user.h */
    .reads_served = 127,      /* hw/irdma/icrdma_hw.h */
    .reads_issued = 255,      /* hw/irdma/icrdma_hw.h */
    .has_srq = false,         /* hw/irdma/verbs.c */
    .reports_type_2b = false, /* hw/irdma/verbs.c, though it has windows */
    .allocates_windows = true,
    .oversized_post_error = EINVAL, /* hw/irdma/uk.c */
    .cq_bytes = irdma_cq_bytes,
    .qp_bytes = irdma_qp_bytes,
};

/* ---- Broadcom NetXtreme-E, with WQEs of fixed size ---- */

/* hw/bnxt_re/ib_verbs.c, as are the next two. */
static size_t bnxt_re_cq_bytes(size_t entries)
{
    return 32 * power_of_two(entries + 1);
}

static size_t bnxt_re_srq_bytes(size_t entries)
{
    return 128 * power_of_two(entries + 1);
}

/* A send queue has 128 WQEs in reserve, and a PSN entry of 16 bytes for each. */
static size_t bnxt_re_qp_bytes(struct ibv_qp_cap *cap)
{
    return (128 + 16) * power_of_two(cap->max_send_wr + 128 + 1) +
           128 * power_of_two(cap->max_recv_wr + 1);
}

static const struct profile bnxt_re = {
    .name = "bnxt_re",
    .vendor_id = 0x14e4, /* providers/bnxt_re/main.c */
    .part_id = 0x16d7,
    .max_inline = 96,               /* hw/bnxt_re/qplib_sp.c */
    .max_sge = 6,                   /* hw/bnxt_re/qplib_sp.c */
    .max_sge_rd = 6,                /* hw/bnxt_re/ib_verbs.c */
    .max_qp_wr = 4351,              /* hw/bnxt_re/qplib_sp.c, the least of its modes */
    .max_message = 1U << 30,        /* hw/bnxt_re/bnxt_re.h */
    .reads_served = 126,            /* hw/bnxt_re/qplib_sp.h */
    .reads_issued = 126,            /* hw/bnxt_re/qplib_sp.h */
    .has_srq = true,                /* hw/bnxt_re/ib_verbs.c */
    .reports_type_2b = true,        /* hw/bnxt_re/ib_verbs.c */
    .allocates_windows = false,     /* providers/bnxt_re/main.c has no such function */
    .checks_mtu = true,             /* hw/bnxt_re/ib_verbs.c */
    .forbids_resize = true,         /* providers/bnxt_re/verbs.c may spin for 2 s, and then fail */
    .oversized_post_error = ENOMEM, /* providers/bnxt_re/verbs.c */
    .cq_bytes = bnxt_re_cq_bytes,
    .srq_bytes = bnxt_re_srq_bytes,
    .qp_bytes = bnxt_re_qp_bytes,
};

void shim_use(const char *name)
{
    static const struct profile *const profiles[] = {&mlx5, &irdma, &bnxt_re};

    profile = NULL;
    for (size_t i = 0; i < sizeof profiles / sizeof(struct profile *); i++)
        if (strcmp(name, profiles[i]->name) == 0)
            profile = profiles[i];
    if (!profile && strcmp(name, "rxe") != 0)
        breach("there is no profile \"%s\"; there are mlx5, irdma, bnxt_re and rxe", name);
}
