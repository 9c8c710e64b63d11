/*
 * Asks a server by grpc.reflection.v1, or else v1alpha. Each function gives the status of a call
 * that failed, which is UNIMPLEMENTED if the server has neither. An odd answer ends the program.
 */
#ifndef SHUNT_TOOL_GRPC_REFLECTION_H
#define SHUNT_TOOL_GRPC_REFLECTION_H

#include "common/schemas/file_set.h"
#include "grpc/reflection/v1/reflection.shunt.h"

/* `*list` lasts as long as the arena. */
shunt_status grpc_reflection_list(shunt_call *call, shunt_arena *arena,
                                  const grpc_reflection_v1_ListServiceResponse **list);

/* Adds the service's file to the set, if the server has that. */
shunt_status grpc_reflection_fetch_service(shunt_call *call, struct file_set *set,
                                           const char *service);

/* Adds the imports that the set lacks, as far as the server has them. */
shunt_status grpc_reflection_fetch_imports(shunt_call *call, struct file_set *set);

#endif
