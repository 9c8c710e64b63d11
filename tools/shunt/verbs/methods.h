/* A server's methods, from the files of --proto or else from the reflection that its lane has. */
#ifndef SHUNT_TOOL_METHODS_H
#define SHUNT_TOOL_METHODS_H

#include "admin.shunt.h"
#include "shunt/verbs/remote.h"

/* At least the methods of `service`, or with NULL all. A failure ends the program. */
const shunt_admin_ListReply *methods_list(const struct remote *remote, const char *service);

/*
 * The schema of `kv.Store/Put`, which may also be written `kv.Store.Put`. NOT_FOUND if the server
 * has no such method. That the files of --proto have none ends the program.
 */
shunt_status methods_describe(const struct remote *remote, const char *method,
                              const shunt_admin_DescribeReply **reply);

/* Ends the program on any other failure of that. */
void methods_check(const struct remote *remote, shunt_status status);

#endif
