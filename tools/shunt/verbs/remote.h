/*
 * What the verbs that call a server share: their arguments, their connection, and their failures.
 */
#ifndef SHUNT_TOOL_REMOTE_H
#define SHUNT_TOOL_REMOTE_H

#include "common/cli/fail.h"
#include "common/cli/metadata.h"
#include "common/schemas/methods.h"
#include "shunt/cli/deadline.h"
#include "shunt/cli/options.h"
#include "shunt/cli/verbs.h"

struct remote {
    /*
     * The verb sets these. `options` may be NULL; it ends with zeros, and leaves h, j, t, H, I
     * and P free.
     */
    const char *verb, *usage;
    const struct option *options;
    const char *letters;
    void (*take_option)(int letter, const char *value);
    int least_operands, most_operands; /* after the address */
    shunt_time timeout;                /* of each call, unless --timeout bounds the command */
    bool needs_only_schemas;           /* so with --proto the address may be left out */

    const char *address;
    char **operands;
    int operand_count;
    bool json;
    struct header headers[64];
    size_t header_count;
    struct proto_options protos;
    shunt_channel *channel;
    shunt_call *call;
};

/* Each of these ends the program on a failure. */
void remote_parse(struct remote *remote, int argc, char **argv);
void remote_connect(struct remote *remote, bool in_background);
void remote_check(const struct remote *remote, shunt_status status);

/* The same for a built-in service. `if_absent` is the reason to give for UNIMPLEMENTED. */
void remote_check_built_in(const struct remote *remote, shunt_status status, const char *if_absent);

/* Whether the connection's lane is gRPC, so that the server may be any gRPC server. */
bool remote_speaks_grpc(const struct remote *remote);

static inline struct method_source remote_methods(const struct remote *remote)
{
    return (struct method_source){&remote->protos, remote->channel, remote->call};
}

/* Asks the health service that the lane calls for. */
shunt_status remote_ask_health(const struct remote *remote, const char *service, bool *is_serving);

/* Waits for the connection, and says whether it came before a failure and the deadline. */
bool remote_try_connect(struct remote *remote);

/* Keeps the connection going for that long, or until the deadline. */
void remote_pause(const struct remote *remote, shunt_time time);

/* Closes the connection, and returns `exit_status`. */
int remote_finish(struct remote *remote, int exit_status);

#endif
