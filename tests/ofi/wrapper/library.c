/* The exported functions, and what each provider is like. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "hooks.h"

#define REAL(function, version) ((__typeof__(function) *)dlvsym(real_library(), #function, version))

struct fi_provider;
int fi_param_get(struct fi_provider *provider, const char *name, void *value);

static const struct profile profiles[] = {
    {"efa-direct", "efa", FI_MR_LOCAL, .max_send = 8928, .is_efa = true},
    {"efa", "efa", FI_MR_LOCAL, .is_efa = true, .numbers_messages = true},
    {"opx", "opx", .refuses_event_queue = true, .ignores_removal = true},
    {"psm2", "psm2", .aborts_on_connect = true},
    {"psm3", "psm3", .aborts_on_connect = true},
    {"cxi", "cxi", FI_MR_ENDPOINT, .has_wait_fd = true},
};

static struct wrapper_state own_state;
struct wrapper_state *wrapper_state = &own_state;
const struct profile *profile;
uint32_t api_version;
struct fi_info *real_info;

static void *handle;

static void load(void)
{
    const char *path = getenv("OFI_WRAPPER_REAL");

    handle = dlopen(path ? path : REAL_LIBFABRIC, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!handle) {
        fprintf(stderr, "wrapper: %s\n", dlerror());
        abort();
    }
}

static void *real_library(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return handle;
}

static const struct profile *profile_named(const char *name, size_t size)
{
    for (size_t i = 0; i < sizeof profiles / sizeof *profiles; i++)
        if (strncmp(profiles[i].fabric, name, size) == 0 && !profiles[i].fabric[size])
            return &profiles[i];
    abort();
}

uint32_t fi_version(void)
{
    const char *minor = getenv("OFI_WRAPPER_MINOR");

    return FI_VERSION(1, minor ? (uint32_t)strtoul(minor, NULL, 10) : 22);
}

static int find_real_info(const struct fi_info *hints)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct fi_info own = *hints;

    own.addr_format = FI_SOCKADDR_IN;
    own.fabric_attr = &(struct fi_fabric_attr){.prov_name = (char[]){"tcp;ofi_rxm"}};
    pthread_mutex_lock(&lock);
    int result = real_info ? 0
                           : REAL(fi_getinfo, "FABRIC_1.3")(FI_VERSION(1, 9), "127.0.0.1", NULL,
                                                            FI_SOURCE, &own, &real_info);
    pthread_mutex_unlock(&lock);
    return result;
}

static struct fi_info *info_for(const struct profile *each)
{
    struct fi_info *info = REAL(fi_dupinfo, "FABRIC_1.3")(real_info);

    free(info->fabric_attr->name);
    free(info->fabric_attr->prov_name);
    info->fabric_attr->name = strdup(each->fabric);
    info->fabric_attr->prov_name = strdup(each->provider);
    info->domain_attr->mr_mode |= each->mr_mode;
    info->domain_attr->data_progress = each->is_efa ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
    return info;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info)
{
    const char *list = getenv("OFI_WRAPPER_PROVIDERS");
    int result = version > fi_version() ? -FI_ENOSYS : !list ? -FI_ENODATA : find_real_info(hints);

    (void)node, (void)service, (void)flags;
    if (result != 0)
        return result;
    api_version = version;
    for (size_t size; (size = strcspn(list, ",")); list += size + (list[size] == ',')) {
        *info = info_for(profile_named(list, size));
        info = &(*info)->next;
    }
    return 0;
}

void fi_freeinfo(struct fi_info *info)
{
    REAL(fi_freeinfo, "FABRIC_1.3")(info);
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    int result = REAL(fi_fabric, "FABRIC_1.1")(real_info->fabric_attr, fabric, context);

    profile = profile_named(attr->name, strlen(attr->name));
    if (result == 0)
        hook_fabric(*fabric);
    return result;
}

const char *fi_strerror(int errnum)
{
    return REAL(fi_strerror, "FABRIC_1.0")(errnum);
}

int fi_param_get(struct fi_provider *provider, const char *name, void *value)
{
    return REAL(fi_param_get, "FABRIC_1.0")(provider, name, value);
}
