/* shunt-bench under a real mpirun, and under Slurm's variables, in a network of the test's own. */
#include <limits.h>
#include <unistd.h>

#include "running.h"

#define MPIRUN \
    "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 mpirun.openmpi --oversubscribe "
#define SLURM "SLURM_JOB_ID=71 SLURM_STEP_ID=2 SLURM_STEP_NUM_TASKS=2 "

static void enter_cluster(void)
{
    char name[HOST_NAME_MAX + 1] = "", hosts[200];

    isolate();
    gethostname(name, sizeof name - 1);
    snprintf(hosts, sizeof hosts, "127.0.0.1 localhost %s\n", name);
    set_hosts(hosts);
    shell("mkdir %s/work", test_folder());
    CHECK(chdir(test_folder()) == 0 && chdir("work") == 0);
}

static int mpirun(const char *rest)
{
    if (shell_output(output, sizeof output, "command -v mpirun.openmpi") != 0)
        test_skip("Open MPI's mpirun is not installed");
    return shell_output(output, sizeof output, MPIRUN "%s", rest);
}

static void check_nothing_is_left(void)
{
    CHECK_EQUAL(shell_output(output, sizeof output, "ls -A"), 0);
    CHECK_TEXT(output, "");
}

static void rank_0_serves_and_the_others_give_one_report(void)
{
    enter_cluster();
    CHECK_EQUAL(mpirun("-n 4 " BENCH " --rate 1K --size 8,64 --seconds 0.1 --json"), 0);
    CHECK_EQUAL(count_of("{\"lane\": \"shm\""), 2);
    for (size_t row = 0; row < 2; row++) {
        CHECK_EQUAL(member_in_row(row, "clients"), 3);
        CHECK_EQUAL(member_in_row(row, "calls") + member_in_row(row, "unsent"), 3 * 100);
    }
    check_nothing_is_left();
}

static void a_whole_address_needs_no_shared_directory(void)
{
    enter_cluster();
    CHECK_EQUAL(mpirun("-n 2 --wdir /proc " BENCH " --at tcp://127.0.0.1:7100 --seconds 0.01"), 0);
    CHECK(count_of("work ") == 1 && count_of(" tcp ") == 7);
}

static void with_run_every_rank_is_a_client(void)
{
    char rest[300];
    pid_t pid;

    enter_cluster();

    FILE *serving = start_serving("--workers 2", &pid);
    snprintf(rest, sizeof rest, "-n 3 " BENCH " run %s --threads 2 --seconds 0.01 --json", address);
    CHECK_EQUAL(mpirun(rest), 0);
    CHECK(count_of("{\"lane\"") == 1 && member("clients") == 6);
    stop_serving(serving, pid);
}

static void one_ranks_failure_is_in_the_report(void)
{
    enter_cluster();
    CHECK(mpirun("-n 2 " BENCH " --size 1M --seconds 0.01 : "
                 "-n 1 env SHUNT_MAX_MESSAGE=64K " BENCH " --size 1M --seconds 0.01") != 0);
    CHECK_EQUAL(count_of("FAILED"), 1);
    CHECK_CONTAINS(output, "SHUNT_MAX_MESSAGE");
    check_nothing_is_left();
}

/* The client starts first, and finds the file of a job that was killed. */
static void slurms_variables_give_the_roles_too(void)
{
    enter_cluster();
    shell("echo 127.0.0.1:1 >.shunt-bench-71-2");
    CHECK_EQUAL(shell_output(output, sizeof output,
                             "{ " SLURM "SLURM_PROCID=1 " BENCH " --size 8 --seconds 0.01 --json & "
                             "sleep 0.2; " SLURM "SLURM_PROCID=0 " BENCH " && wait $!; }"),
                0);
    CHECK(count_of("\n") == 1 && member("calls") > 0);
    check_nothing_is_left();
    CHECK_EQUAL(shell_output(output, sizeof output, SLURM "SLURM_PROCID=2 " BENCH), 2);
    CHECK_CONTAINS(output, "SLURM_PROCID must be a number from 0 to 1");
    CHECK_EQUAL(shell_output(output, sizeof output, SLURM "SLURM_PROCID=1 " BENCH " --cpu 0"), 2);
    CHECK_CONTAINS(output, "let the launcher bind them");
}

static void a_job_does_not_take_the_file_of_one_that_is_running(void)
{
    pid_t pid;

    enter_cluster();

    FILE *serving = start_serving("", &pid);
    shell("echo %s >.shunt-bench-0-0", address);
    CHECK_EQUAL(shell_output(output, sizeof output, "PMI_RANK=0 PMI_SIZE=2 " BENCH), 1);
    CHECK_CONTAINS(output, "another job is using");
    shell("test -e .shunt-bench-0-0");
    stop_serving(serving, pid);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(rank_0_serves_and_the_others_give_one_report),
        TEST(a_whole_address_needs_no_shared_directory),
        TEST(with_run_every_rank_is_a_client),
        TEST(one_ranks_failure_is_in_the_report),
        TEST(slurms_variables_give_the_roles_too),
        TEST(a_job_does_not_take_the_file_of_one_that_is_running),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
