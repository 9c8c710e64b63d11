/* A server's methods, from the files of --proto or else from the reflection that its lane has. */
#ifndef SHUNT_TOOL_METHODS_H
#define SHUNT_TOOL_METHODS_H

#include "admin.shunt.h"
#include "common/schemas/compile.h"

struct method_source {
    const struct proto_options *protos; /* compiled */
    shunt_channel *channel;             /* connected, unless `protos` has files */
    shunt_call *call;
};

/* At least the methods of `service`, or with NULL all. A failure ends the program. */
const shunt_admin_ListReply *methods_list(const struct method_source *source, const char *service);

/*
 * The schema of `kv.Store/Put`, which may also be written `kv.Store.Put`. NOT_FOUND if the server
 * has no such method. That the files of --proto have none ends the program.
 */
shunt_status methods_describe(const struct method_source *source, const char *method,
                              const shunt_admin_DescribeReply **reply);

/* The cause and the remedy of a failure of that, other than NOT_FOUND. */
const char *methods_error(const struct method_source *source, shunt_status status);

/* Ends the program on such a failure. */
void methods_check(const struct method_source *source, shunt_status status);

#endif
