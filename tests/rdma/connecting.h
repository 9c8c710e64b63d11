/* What the tests of connecting share. */
#ifndef TESTS_RDMA_CONNECTING_H
#define TESTS_RDMA_CONNECTING_H

#include <sched.h>
#include <unistd.h>

#include "rdma/provider.h"
#include "rdma/resources.h"
#include "support/services/bulk_service.h"

/* As in a container that was given only the verbs devices. It holds for this process's children. */
static inline void hide_rdma_cm(void)
{
    CHECK_EQUAL(unshare(CLONE_NEWNS), 0);
    shell("mount --make-rprivate / 2>/dev/null; copy=$(mktemp -d -p /dev) && "
          "cp -a /dev/infiniband/uverbs* $copy && mount --bind $copy /dev/infiniband");
    CHECK(access("/dev/infiniband/rdma_cm", F_OK) != 0);
}

/* Messages of many packets, and bulk by READs, both ways. */
static inline void check_rdma_carries_all(const struct client *by)
{
    shunt_bytes bytes = pattern_new(3, 100 * KIB);
    bulk_Load load = {.data = shunt_bulk_of(bytes.data, bytes.size)};

    CHECK_TEXT(shunt_channel_lane(by->channel), "rdma");
    client_check_echo(by, 30 * KIB);
    CHECK_TEXT(check_inspect(by->call, &load)->way.data, "rdma_read");
    CHECK_TEXT(
        shunt_bulk_get_path(&check_make(by->call, &(bulk_Order){.size = bytes.size})->data).way,
        "rdma_read");
    pattern_free(bytes);
}

#endif
