/* The built-in services: Shunt's own, and gRPC's for health and reflection. */
#ifndef API_SERVICES_ADMIN_H
#define API_SERVICES_ADMIN_H

#include "admin.shunt.h"
#include "api/server.h"
#include "debug.shunt.h"

/* Registers those that `names`, or else SHUNT_SERVICES, lists. The server has no others yet. */
shunt_status admin_register(shunt_server *server, const char *names);

/* Whether SHUNT_SERVICES has a good value. */
shunt_status admin_check_setting(void);

/* Whether the method is one of the library's own, and not a program's of the same name. */
bool admin_owns(const shunt_method *method);

/* Takes out the built-in service of gRPC's, if any, of which the program brings this method. */
void admin_give_way(struct method_table *table, const shunt_method *method);

shunt_status health_register(shunt_server *server);
shunt_status reflection_register(shunt_server *server);
shunt_status grpc_reflection_register(shunt_server *server);
shunt_status debug_register(shunt_server *server);
shunt_status statistics_register(shunt_server *server);

void admin_fail_for_memory(shunt_request *rq);

/* Answers with the lack of memory unless `arena` and `is_whole`; frees the arena either way. */
void admin_reply(shunt_request *rq, const shunt_method *method, const void *reply,
                 shunt_arena *arena, bool is_whole);

#endif
