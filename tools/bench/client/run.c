#include "bench/client/run.h"

#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "bench/client/idle.h"
#include "bench/client/trial.h"
#include "bench/common/cpus.h"
#include "bench/common/full.h"
#include "bench/common/meeting.h"
#include "bench/report/report.h"

struct party {
    const struct arguments *arguments;
    struct thread_group *group;
    struct team team;
    unsigned thread_number;
    bool is_last; /* of the times that the team meets */
    bool has_failed, has_failed_calls;
    pthread_t thread;
    shunt_call *gathering; /* NULL but in the first thread of a process that has others */
};

/* `outcome` becomes the team's. Without the others there is no going on, so a failure exits. */
static void gather_processes(struct outcome *outcome, void *arg)
{
    const struct party *party = arg;
    struct outcome_parts parts;
    shunt_bench_Outcome own = outcome_message(outcome, &parts);
    const shunt_bench_Outcome *sum;

    if (!party->gathering)
        return;

    shunt_bench_Arrival arrival = {.team = shunt_str_of(party->team.name),
                                   .parties = party->team.processes,
                                   .is_last = party->is_last,
                                   .outcome = &own};
    if (shunt_bench_Bench_Gather(party->gathering, &arrival, &sum) != SHUNT_OK)
        errx(EXIT_FAILURE, "cannot meet the other clients: %s", shunt_call_error(party->gathering));
    *outcome = (struct outcome){0};
    outcome_add(outcome, sum);
}

static void await_others(void *arg)
{
    struct party *party = arg;

    thread_group_wait(party->group);
    gather_processes(&(struct outcome){0}, party);
    thread_group_wait(party->group);
}

static void measure(struct party *party, size_t index)
{
    const struct arguments *arguments = party->arguments;
    struct trial trial = {.arguments = arguments,
                          .workload = &arguments->workloads[index],
                          .group = party->group,
                          .is_first_thread = party->thread_number == 0,
                          .party = party->team.process * arguments->threads + party->thread_number,
                          .parties = party->team.processes * arguments->threads};

    if (trial.party == 0)
        report_progress(arguments, index);
    trial_run(&trial, await_others, party);
    party->is_last = index + 1 == arguments->workload_count;
    thread_group_add_up(party->group, trial.is_first_thread, &trial.outcome, gather_processes,
                        party);
    party->has_failed = trial.outcome.errors > 0;
    party->has_failed_calls |= outcome_failures(&trial.outcome) > 0 || trial.outcome.unfinished > 0;
    if (trial.party == 0)
        report(arguments, index, trial.parties, &trial.outcome);
}

static shunt_channel *join_team(struct party *party)
{
    const struct arguments *arguments = party->arguments;
    const char *meeting = arguments->meeting_address;
    shunt_channel *channel;

    if (meeting_connect(meeting ? meeting : arguments->address, meeting != NULL, &channel) !=
        SHUNT_OK)
        errx(EXIT_FAILURE, "%s", shunt_last_error());
    party->gathering = or_exit(shunt_call_new(channel));
    shunt_call_set_timeout(party->gathering, team_patience(arguments));
    if (arguments->is_full)
        full_add_token(party->gathering);
    return channel;
}

static void *take_part(void *arg)
{
    struct party *party = arg;
    const struct arguments *arguments = party->arguments;
    shunt_channel *channel =
        party->team.name && party->thread_number == 0 ? join_team(party) : NULL;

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
        parties[i] = (struct party){
            .arguments = arguments, .group = &group, .team = team, .thread_number = i};
        if (i > 0 && (errno = pthread_create(&parties[i].thread, NULL, take_part, &parties[i])))
            err(EXIT_FAILURE, "cannot start a thread");
    }
    take_part(&parties[0]);
    for (unsigned i = 1; i < arguments->threads; i++)
        pthread_join(parties[i].thread, NULL);

    bool is_good = !parties[0].has_failed && !parties[0].has_failed_calls;
    thread_group_release(&group);
    free(parties);
    return is_good;
}

int run(const struct arguments *arguments, struct team team)
{
    struct idlers idlers;
    bool is_good = false;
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
