/* The services of shunt/admin.proto: health.c, reflection.c and statistics.c. */
#ifndef API_SERVICES_ADMIN_H
#define API_SERVICES_ADMIN_H

#include "admin.shunt.h"
#include "api/server.h"

/* Registers those that `names`, or else SHUNT_SERVICES, lists. */
shunt_status admin_register(shunt_server *server, const char *names);

/* Whether SHUNT_SERVICES has a good value. */
shunt_status admin_check_setting(void);

shunt_status health_register(shunt_server *server);
shunt_status reflection_register(shunt_server *server);
shunt_status statistics_register(shunt_server *server);

void health_release(struct health *health);

/* Answers with the lack of memory unless `arena` and `is_whole`; frees the arena either way. */
void admin_reply(shunt_request *rq, const shunt_method *method, const void *reply,
                 shunt_arena *arena, bool is_whole);

#endif
