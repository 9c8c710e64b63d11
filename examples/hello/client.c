/* The smallest client: client [ADDRESS [NAME]] */
#include <err.h>
#include <stdio.h>

#include "hello.shunt.h"

int main(int argc, char **argv)
{
    const char *address = argc > 1 ? argv[1] : "127.0.0.1:7100";
    shunt_channel *channel;

    if (shunt_connect(address, NULL, &channel) != SHUNT_OK)
        errx(1, "%s", shunt_last_error());

    shunt_call *call = shunt_call_new(channel);
    if (!call)
        errx(1, "out of memory");
    shunt_call_set_timeout(call, 10 * SHUNT_SECOND);

    hello_GreetRequest request = {.name = shunt_str_of(argc > 2 ? argv[2] : "world")};
    const hello_GreetReply *reply;
    shunt_status status = hello_Greeter_Greet(call, &request, &reply);

    if (status == SHUNT_OK)
        printf("%s (over %s)\n", reply->text.data, shunt_channel_lane(channel));
    else
        warnx("%s: %s", shunt_status_name(status), shunt_call_error(call));

    shunt_call_free(call);
    shunt_channel_close(channel);
    return status != SHUNT_OK;
}
