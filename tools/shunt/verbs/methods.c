#include "shunt/verbs/methods.h"

#include <err.h>
#include <stdlib.h>

#include "shunt/schemas/grpc_reflection.h"

/* Those of --proto, or those that have been fetched so far. */
static struct file_set *known_files(const struct remote *remote)
{
    static struct file_set set;

    if (!set.arena) {
        set.arena = must(shunt_arena_new());
        for (size_t i = 0; i < remote->protos.descriptor_count; i++)
            file_set_add(&set, remote->protos.descriptors[i]);
    }
    return &set;
}

void methods_check(const struct remote *remote, shunt_status status)
{
    if (status == SHUNT_OK)
        return;
    remote_check_built_in(remote, status,
                          remote_speaks_grpc(remote)
                              ? "the server offers no gRPC reflection; name its .proto files with "
                                "--proto"
                              : "the server has switched its reflection service off; see its "
                                "SHUNT_SERVICES, or name its .proto files with --proto");
}

/* ---- Listing ---- */

static bool is_offered(const grpc_reflection_v1_ListServiceResponse *services, const char *method)
{
    EACH (service, services->service)
        if (strncmp(method, service->name.data, service->name.size) == 0 &&
            strcspn(method, "/") == service->name.size)
            return true;
    return false;
}

/* A file may also declare services that this server does not offer. */
static const shunt_admin_ListReply *list_by_grpc(const struct remote *remote, const char *wanted)
{
    struct file_set *set = known_files(remote);
    const grpc_reflection_v1_ListServiceResponse *services;
    size_t count = 0;

    methods_check(remote, grpc_reflection_list(remote->call, set->arena, &services));
    EACH (service, services->service) {
        if (wanted && strcmp(service->name.data, wanted) != 0)
            continue;
        methods_check(remote, grpc_reflection_fetch_service(remote->call, set, service->name.data));
        if (!file_set_has_service(set, service->name.data))
            warnx("the server has no schema for its service %s", printable(service->name));
    }

    shunt_admin_ListReply *list = file_set_list(set);
    shunt_admin_Method *kept = allocate_in(set->arena, list->methods.count + 1, sizeof *kept);
    EACH (method, list->methods)
        if (is_offered(services, method->name.data))
            kept[count++] = *method;
    list->methods.items = kept;
    list->methods.count = count;
    return list;
}

const shunt_admin_ListReply *methods_list(const struct remote *remote, const char *service)
{
    const shunt_admin_ListReply *reply;

    if (remote->protos.file_count > 0)
        return file_set_list(known_files(remote));
    if (remote_speaks_grpc(remote))
        return list_by_grpc(remote, service);
    methods_check(remote,
                  shunt_admin_Reflection_List(remote->call, &(shunt_admin_ListRequest){0}, &reply));
    return reply;
}

/* ---- Describing ---- */

static const shunt_admin_DescribeReply *describe_from_files(const struct remote *remote,
                                                            const char *method)
{
    shunt_admin_DescribeReply *reply = file_set_describe(known_files(remote), method);

    if (!reply)
        fail(EXIT_USAGE,
             "the files that --proto names have no %.200s; `shunt list --proto FILE` names their "
             "methods",
             method);
    reply->bulk_fields.items = remote->protos.bulk_fields;
    reply->bulk_fields.count = remote->protos.bulk_field_count;
    return reply;
}

static shunt_status describe_by_grpc(const struct remote *remote, const char *method,
                                     const shunt_admin_DescribeReply **reply)
{
    struct file_set *set = known_files(remote);
    const char *service = format_text(set->arena, "%.*s", (int)strcspn(method, "/"), method);
    shunt_status status = grpc_reflection_fetch_service(remote->call, set, service);

    if (status == SHUNT_OK)
        status = grpc_reflection_fetch_imports(remote->call, set);
    if (status != SHUNT_OK)
        return status;
    *reply = file_set_describe(set, method);
    return *reply ? SHUNT_OK : SHUNT_NOT_FOUND;
}

shunt_status methods_describe(const struct remote *remote, const char *method,
                              const shunt_admin_DescribeReply **reply)
{
    char *name = must(strdup(method + (*method == '/' || *method == '.')));
    char *dot = strchr(name, '/') ? NULL : strrchr(name, '.');
    shunt_status status = SHUNT_OK;

    if (dot)
        *dot = '/';
    if (remote->protos.file_count > 0)
        *reply = describe_from_files(remote, name);
    else if (remote_speaks_grpc(remote))
        status = describe_by_grpc(remote, name, reply);
    else
        status = shunt_admin_Reflection_Describe(
            remote->call, &(shunt_admin_DescribeRequest){.method = shunt_str_of(name)}, reply);
    free(name);
    return status;
}
