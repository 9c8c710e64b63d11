#include "common/common.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static shunt_server *running_server;

void check(shunt_status status)
{
    if (status != SHUNT_OK)
        errx(1, "%s", shunt_last_error());
}

uint64_t parse_number(const char *text, uint64_t min, uint64_t max)
{
    char *end;

    errno = 0;
    uint64_t number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || number < min || number > max)
        errx(2, "'%s' is not a number from %" PRIu64 " to %" PRIu64, text, min, max);
    return number;
}

static void drain(int number)
{
    (void)number;
    shunt_server_drain(running_server, 5 * SHUNT_SECOND);
}

static void handle_signals(void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};

    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

void serve(shunt_server *server, const char *address)
{
    check(shunt_server_listen(server, address));
    running_server = server;
    handle_signals(drain);
    printf("listening on %s\n", shunt_server_address(server, 0));
    fflush(stdout);
    check(shunt_server_run(server));
    handle_signals(SIG_IGN); /* the caller is about to free the server */
    running_server = NULL;
}
