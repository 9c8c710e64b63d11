#include "bench/client/run.h"

#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "bench/client/idle.h"
#include "bench/client/report.h"
#include "bench/client/trial.h"
#include "bench/common/cpus.h"
#include "bench/common/full.h"

struct party {
    const struct arguments *arguments;
    struct thread_group *group;
    const char *team;
    unsigned thread_number, parties;
    bool reports, has_failed;
    pthread_t thread;
    shunt_call *gathering; /* NULL for a team of one */
};

/* `outcome` becomes the team's. Without the others there is no going on, so a failure exits. */
static void gather_with(struct party *party, struct outcome *outcome, bool is_last)
{
    shunt_bench_Receipt path;
    shunt_bench_Outcome own = outcome_message(outcome, &path);
    shunt_bench_Arrival arrival = {.team = shunt_str_of(party->team),
                                   .parties = party->parties,
                                   .is_last = is_last,
                                   .outcome = &own};
    const shunt_bench_Outcome *sum;

    if (!party->gathering)
        return;
    if (shunt_bench_Bench_Gather(party->gathering, &arrival, &sum) != SHUNT_OK)
        errx(EXIT_FAILURE, "cannot meet the other clients: %s", shunt_call_error(party->gathering));
    *outcome = (struct outcome){0};
    outcome_add(outcome, sum);
}

static void await_others(void *party)
{
    gather_with(party, &(struct outcome){0}, false);
}

static void measure(struct party *party, size_t index)
{
    const struct arguments *arguments = party->arguments;
    struct trial trial = {.arguments = arguments,
                          .workload = &arguments->workloads[index],
                          .group = party->group,
                          .is_first_thread = party->thread_number == 0};

    if (party->reports)
        report_progress(arguments, index);
    trial_run(&trial, await_others, party);
    gather_with(party, &trial.outcome, index + 1 == arguments->workload_count);
    party->has_failed = trial.outcome.errors > 0;
    if (party->reports)
        report(arguments, index, party->parties, &trial.outcome);
}

static shunt_channel *join_team(struct party *party)
{
    shunt_channel *channel;

    if (shunt_connect(party->arguments->address, SHUNT_CHANNEL_OPTIONS(.wait = SHUNT_WAIT_SLEEP),
                      &channel) != SHUNT_OK)
        errx(EXIT_FAILURE, "%s", shunt_last_error());
    party->gathering = or_exit(shunt_call_new(channel));
    shunt_call_set_timeout(party->gathering, team_patience(party->arguments));
    if (party->arguments->is_full)
        full_add_token(party->gathering);
    return channel;
}

static void *take_part(void *arg)
{
    struct party *party = arg;
    const struct arguments *arguments = party->arguments;
    shunt_channel *channel = party->team ? join_team(party) : NULL;

    if (arguments->cpu >= 0)
        pin_to_cpu(cpu_after(arguments->cpu, party->thread_number));
    for (size_t i = 0; i < arguments->workload_count && !party->has_failed; i++)
        measure(party, i);
    shunt_call_free(party->gathering);
    shunt_channel_close(channel);
    return NULL;
}

static bool run_threads(const struct arguments *arguments, struct team team)
{
    struct party *parties = or_exit(calloc(arguments->threads, sizeof *parties));
    struct thread_group group;

    thread_group_init(&group, arguments->threads);
    for (unsigned i = arguments->threads; i-- > 0;) {
        parties[i] = (struct party){.arguments = arguments,
                                    .group = &group,
                                    .team = team.name,
                                    .thread_number = i,
                                    .parties = team.processes * arguments->threads,
                                    .reports = team.process == 0 && i == 0};
        if (i > 0 && (errno = pthread_create(&parties[i].thread, NULL, take_part, &parties[i])))
            err(EXIT_FAILURE, "cannot start a thread");
    }
    take_part(&parties[0]);
    for (unsigned i = 1; i < arguments->threads; i++)
        pthread_join(parties[i].thread, NULL);

    bool is_good = !parties[0].has_failed;
    thread_group_release(&group);
    free(parties);
    return is_good;
}

static const char *unique_name(void)
{
    static char name[17];
    unsigned long long number;

    if (getrandom(&number, sizeof number, 0) != sizeof number)
        err(EXIT_FAILURE, "getrandom");
    snprintf(name, sizeof name, "%llx", number);
    return name;
}

int run(const struct arguments *arguments, struct team team)
{
    struct idlers idlers;
    bool is_good = false;

    if (!team.name && arguments->threads > 1)
        team.name = unique_name();

    shunt_status status = idlers_open(&idlers, arguments);
    if (status == SHUNT_OK)
        is_good = run_threads(arguments, team);
    if (is_good && !team.name) /* a team's server may have finished with it */
        status = idlers_check(&idlers);
    if (status != SHUNT_OK)
        warnx("%s", shunt_last_error());
    idlers_release(&idlers);
    return is_good && status == SHUNT_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
