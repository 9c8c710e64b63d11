/* The smallest server: server [ADDRESS] */
#include <err.h>
#include <signal.h>
#include <stdio.h>

#include "hello.shunt.h"

static shunt_server *server;

static void greet(shunt_request *rq, const hello_GreetRequest *request, void *state)
{
    char text[100];

    (void)state;
    if (snprintf(text, sizeof text, "Hello, %s!", request->name.data) >= (int)sizeof text)
        shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT, "that name is too long");
    else
        hello_Greeter_Greet_reply(rq, &(hello_GreetReply){.text = shunt_str_of(text)});
}

static void drain(int number)
{
    (void)number;
    shunt_server_drain(server, 5 * SHUNT_SECOND);
}

static void handle_signals(void (*handler)(int))
{
    sigaction(SIGINT, &(struct sigaction){.sa_handler = handler}, NULL);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = handler}, NULL);
}

int main(int argc, char **argv)
{
    const char *address = argc > 1 ? argv[1] : "127.0.0.1:7100";
    hello_Greeter_handlers handlers = {.Greet = greet};

    if (shunt_server_new(NULL, &server) != SHUNT_OK ||
        hello_Greeter_register(server, &handlers, NULL) != SHUNT_OK ||
        shunt_server_listen(server, address) != SHUNT_OK)
        errx(1, "%s", shunt_last_error());

    handle_signals(drain);
    printf("listening on %s\n", shunt_server_address(server, 0));
    fflush(stdout);
    if (shunt_server_run(server) != SHUNT_OK)
        errx(1, "%s", shunt_last_error());

    handle_signals(SIG_IGN); /* a late signal must not reach a freed server */
    shunt_server_free(server);
    return 0;
}
