/*
 * What the verbs that call a server share: their arguments, their connection, and their failures.
 */
#ifndef SHUNT_TOOL_REMOTE_H
#define SHUNT_TOOL_REMOTE_H

#include "admin.shunt.h"
#include "shunt/cli/deadline.h"
#include "shunt/cli/fail.h"
#include "shunt/cli/metadata.h"
#include "shunt/cli/options.h"

struct remote {
    /*
     * The verb sets these. `options` may be NULL; it ends with zeros, and leaves h, j, t and H
     * free.
     */
    const char *verb, *usage;
    const struct option *options;
    const char *letters;
    void (*take_option)(int letter, const char *value);
    int least_operands, most_operands; /* after the address */
    shunt_time timeout;                /* of each call, unless --timeout bounds the command */

    const char *address;
    char **operands;
    int operand_count;
    bool json;
    struct header headers[64];
    size_t header_count;
    shunt_channel *channel;
    shunt_call *call;
};

/* Each of these ends the program on a failure. */
void remote_parse(struct remote *remote, int argc, char **argv);
void remote_connect(struct remote *remote, bool in_background);
void remote_check(const struct remote *remote, shunt_status status);

/*
 * The same for a call of the built-in service of that name, which the server may have switched off.
 */
void remote_check_built_in(const struct remote *remote, shunt_status status, const char *service);

/* Asks for the schema of `kv.Store/Put`, which may also be written `kv.Store.Put`. */
shunt_status remote_describe(const struct remote *remote, const char *method,
                             const shunt_admin_DescribeReply **reply);

/* Waits for the connection, and says whether it came before a failure and the deadline. */
bool remote_try_connect(struct remote *remote);

/* Closes the connection, and returns `exit_status`. */
int remote_finish(struct remote *remote, int exit_status);

#endif
