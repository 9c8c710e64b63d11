#include "common/schemas/methods.h"

#include <err.h>
#include <stdlib.h>

#include "common/cli/fail.h"
#include "common/schemas/grpc_reflection.h"

/* Those of --proto, or those that have been fetched so far. */
static struct file_set *known_files(const struct method_source *source)
{
    static struct file_set set;

    if (!set.arena) {
        set.arena = must(shunt_arena_new());
        for (size_t i = 0; i < source->protos->descriptor_count; i++)
            file_set_add(&set, source->protos->descriptors[i]);
    }
    return &set;
}

static bool speaks_grpc(const struct method_source *source)
{
    return strcmp(shunt_channel_lane(source->channel), "grpc") == 0;
}

const char *methods_error(const struct method_source *source, shunt_status status)
{
    if (status != SHUNT_UNIMPLEMENTED)
        return shunt_call_error(source->call);
    return speaks_grpc(source)
               ? "the server offers no gRPC reflection; name its .proto files with --proto"
               : "the server has switched its reflection service off; see its SHUNT_SERVICES, or "
                 "name its .proto files with --proto";
}

void methods_check(const struct method_source *source, shunt_status status)
{
    if (status == SHUNT_UNIMPLEMENTED)
        fail_with_status(EXIT_STATUS_BASE + (int)status, status, methods_error(source, status));
    if (status != SHUNT_OK)
        fail_with_call(source->call, status);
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
static const shunt_admin_ListReply *list_by_grpc(const struct method_source *source,
                                                 const char *wanted)
{
    struct file_set *set = known_files(source);
    const grpc_reflection_v1_ListServiceResponse *services;
    size_t count = 0;

    methods_check(source, grpc_reflection_list(source->call, set->arena, &services));
    EACH (service, services->service) {
        if (wanted && strcmp(service->name.data, wanted) != 0)
            continue;
        methods_check(source, grpc_reflection_fetch_service(source->call, set, service->name.data));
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

const shunt_admin_ListReply *methods_list(const struct method_source *source, const char *service)
{
    const shunt_admin_ListReply *reply;

    if (source->protos->file_count > 0)
        return file_set_list(known_files(source));
    if (speaks_grpc(source))
        return list_by_grpc(source, service);
    methods_check(source,
                  shunt_admin_Reflection_List(source->call, &(shunt_admin_ListRequest){0}, &reply));
    return reply;
}

/* ---- Describing ---- */

static const shunt_admin_DescribeReply *describe_from_files(const struct method_source *source,
                                                            const char *method)
{
    shunt_admin_DescribeReply *reply = file_set_describe(known_files(source), method);

    if (!reply)
        fail(EXIT_USAGE,
             "the files that --proto names have no %.200s; `shunt list --proto FILE` names their "
             "methods",
             method);
    reply->bulk_fields.items = source->protos->bulk_fields;
    reply->bulk_fields.count = source->protos->bulk_field_count;
    return reply;
}

static shunt_status describe_by_grpc(const struct method_source *source, const char *method,
                                     const shunt_admin_DescribeReply **reply)
{
    struct file_set *set = known_files(source);
    const char *service = format_text(set->arena, "%.*s", (int)strcspn(method, "/"), method);
    shunt_status status = grpc_reflection_fetch_service(source->call, set, service);

    if (status == SHUNT_OK)
        status = grpc_reflection_fetch_imports(source->call, set);
    if (status != SHUNT_OK)
        return status;
    *reply = file_set_describe(set, method);
    return *reply ? SHUNT_OK : SHUNT_NOT_FOUND;
}

shunt_status methods_describe(const struct method_source *source, const char *method,
                              const shunt_admin_DescribeReply **reply)
{
    char *name = must(strdup(method + (*method == '/' || *method == '.')));
    char *dot = strchr(name, '/') ? NULL : strrchr(name, '.');
    shunt_status status = SHUNT_OK;

    if (dot)
        *dot = '/';
    if (source->protos->file_count > 0)
        *reply = describe_from_files(source, name);
    else if (speaks_grpc(source))
        status = describe_by_grpc(source, name, reply);
    else
        status = shunt_admin_Reflection_Describe(
            source->call, &(shunt_admin_DescribeRequest){.method = shunt_str_of(name)}, reply);
    free(name);
    return status;
}
