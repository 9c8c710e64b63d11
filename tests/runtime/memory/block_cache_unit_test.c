#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include "memory/block_cache.h"
#include "support/fixture.h"

static void a_block_is_reused_for_a_like_size_only(void)
{
    block_cache_add_user();

    void *block = block_cache_take(MIB + 1);
    block_cache_give(block, MIB + 1);

    void *smaller = block_cache_take(MIB), *alike = block_cache_take(MIB + MIB / 4);
    CHECK(smaller != block && alike == block && !block_cache_has_blocks());
    CHECK(malloc_usable_size(alike) >= MIB + MIB / 4);
    block_cache_give(smaller, MIB);
    block_cache_give(alike, MIB + MIB / 4);
    block_cache_remove_user();
    CHECK(!block_cache_has_blocks());
}

static size_t count_kept(size_t size)
{
    void *blocks[40];
    size_t kept = 0;

    for (size_t i = 0; i < 40; i++)
        blocks[i] = block_cache_take(size);
    for (size_t i = 0; i < 40; i++)
        block_cache_give(blocks[i], size);
    for (; block_cache_has_blocks(); kept++)
        free(block_cache_take(size));
    return kept;
}

static void what_is_kept_is_bounded(void)
{
    CHECK_EQUAL(count_kept(MIB), 0);
    block_cache_add_user();
    CHECK_EQUAL(count_kept(CACHED_BLOCK_MIN), 16);
    CHECK_EQUAL(count_kept(8 * MIB), 4);
    CHECK_EQUAL(count_kept(11 * MIB), 3);
    CHECK_EQUAL(count_kept(65 * MIB), 3);
    CHECK_EQUAL(count_kept(81 * MIB), 0);
}

static void a_forked_child_counts_only_its_own_workers_as_users(void)
{
    shunt_worker *inherited, *own;
    int status;

    CHECK_OK(shunt_worker_new(NULL, &inherited));
    block_cache_give(block_cache_take(MIB), MIB);
    if (fork() == 0) {
        CHECK_OK(shunt_worker_new(NULL, &own));
        block_cache_give(block_cache_take(2 * MIB), 2 * MIB);
        CHECK(block_cache_has_blocks());
        shunt_worker_free(own);
        _exit(block_cache_has_blocks());
    }
    CHECK(wait(&status) > 0 && status == 0);
    CHECK(block_cache_has_blocks());
    shunt_worker_free(inherited);
}

static void a_large_messages_memory_is_kept_and_then_given_up(void)
{
    begin();
    client_check_echo(&client, MIB);
    client_check_echo(&client, 1); /* the call holds its reply until then */
    CHECK(block_cache_has_blocks());
    AWAIT(client.worker, !block_cache_has_blocks());
    client_check_echo(&client, MIB);
    finish();
    CHECK(!block_cache_has_blocks());
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_block_is_reused_for_a_like_size_only),
        TEST(what_is_kept_is_bounded),
        TEST(a_forked_child_counts_only_its_own_workers_as_users),
        TEST(a_large_messages_memory_is_kept_and_then_given_up),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
