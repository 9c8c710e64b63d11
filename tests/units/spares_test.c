#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include "memory/spares.h"
#include "support/fixture.h"

static void a_block_is_reused_for_a_like_size_only(void)
{
    spares_add_keeper();

    void *block = spare_take(MIB + 1);
    spare_give(block, MIB + 1);

    void *smaller = spare_take(MIB), *alike = spare_take(MIB + MIB / 4);
    CHECK(smaller != block && alike == block && !spares_exist());
    CHECK(malloc_usable_size(alike) >= MIB + MIB / 4);
    spare_give(smaller, MIB);
    spare_give(alike, MIB + MIB / 4);
    spares_remove_keeper();
    CHECK(!spares_exist());
}

static size_t count_kept(size_t size)
{
    void *blocks[40];
    size_t kept = 0;

    for (size_t i = 0; i < 40; i++)
        blocks[i] = spare_take(size);
    for (size_t i = 0; i < 40; i++)
        spare_give(blocks[i], size);
    for (; spares_exist(); kept++)
        free(spare_take(size));
    return kept;
}

static void what_is_kept_is_bounded(void)
{
    CHECK_EQUAL(count_kept(MIB), 0);
    spares_add_keeper();
    CHECK_EQUAL(count_kept(SPARE_MIN), 16);
    CHECK_EQUAL(count_kept(8 * MIB), 4);
    CHECK_EQUAL(count_kept(11 * MIB), 0);
}

static void a_forked_child_has_no_keeper_but_its_own(void)
{
    shunt_worker *inherited, *own;
    int status;

    CHECK_OK(shunt_worker_new(NULL, &inherited));
    spare_give(spare_take(MIB), MIB);
    if (fork() == 0) {
        CHECK_OK(shunt_worker_new(NULL, &own));
        spare_give(spare_take(2 * MIB), 2 * MIB);
        CHECK(spares_exist());
        shunt_worker_free(own);
        _exit(spares_exist());
    }
    CHECK(wait(&status) > 0 && status == 0);
    CHECK(spares_exist());
    shunt_worker_free(inherited);
}

static void a_large_messages_memory_is_kept_and_then_given_up(void)
{
    begin();
    client_check_echo(&client, MIB);
    client_check_echo(&client, 1); /* the call holds its reply until then */
    CHECK(spares_exist());
    AWAIT(client.worker, !spares_exist());
    client_check_echo(&client, MIB);
    finish();
    CHECK(!spares_exist());
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_block_is_reused_for_a_like_size_only),
        TEST(what_is_kept_is_bounded),
        TEST(a_forked_child_has_no_keeper_but_its_own),
        TEST(a_large_messages_memory_is_kept_and_then_given_up),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
