/*
 * The plugin does not link libfabric, because libraries that come with it install signal handlers
 * from their constructors. Those would have run before the plugin could see what they replaced.
 */
#include "ofi/library.h"

#include <dlfcn.h>
#include <pthread.h>

struct ofi_library libfabric;

static char problem[300];

/* Another thread may install a handler of the program's meanwhile, and that one must stay. */
static bool is_providers_handler(const struct sigaction *action)
{
    static const char *const owners[] = {"libfabric", "libpsm", "libinfinipath", "-fi.so"};
    Dl_info found;

    if (!dladdr((void *)action->sa_handler, &found))
        return false;
    for (size_t i = 0; i < sizeof owners / sizeof *owners; i++)
        if (strstr(basename(found.dli_fname), owners[i]))
            return true;
    return false;
}

void ofi_signals_save(struct ofi_signals *saved)
{
    sigset_t all;

    *saved = (struct ofi_signals){0};
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &saved->mask);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &saved->actions[number]);
}

void ofi_signals_restore(const struct ofi_signals *saved)
{
    for (int number = 1; number < NSIG; number++) {
        const struct sigaction *before = &saved->actions[number];
        struct sigaction now;

        if (sigaction(number, NULL, &now) == 0 && now.sa_handler != before->sa_handler &&
            is_providers_handler(&now) && !is_providers_handler(before))
            sigaction(number, before, NULL);
    }
    pthread_sigmask(SIG_SETMASK, &saved->mask, NULL);
}

/* The versions are those of libfabric 1.9 and later, whose structures only ever grow at the end. */
static void load(void)
{
    struct ofi_signals signals;

    ofi_signals_save(&signals);
    void *handle = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!handle)
        snprintf(problem, sizeof problem, "%s", dlerror());
    ofi_signals_restore(&signals);
    if (!handle)
        return;
    libfabric = (struct ofi_library){
        .getinfo = dlvsym(handle, "fi_getinfo", "FABRIC_1.3"),
        .freeinfo = dlvsym(handle, "fi_freeinfo", "FABRIC_1.3"),
        .fabric = dlvsym(handle, "fi_fabric", "FABRIC_1.1"),
        .strerror = dlvsym(handle, "fi_strerror", "FABRIC_1.0"),
        .version = dlvsym(handle, "fi_version", "FABRIC_1.0"),
        .param_get = dlvsym(handle, "fi_param_get", "FABRIC_1.0"),
        .loader = getpid(),
    };
    if (!libfabric.getinfo || !libfabric.freeinfo || !libfabric.fabric || !libfabric.strerror ||
        !libfabric.version || !libfabric.param_get)
        snprintf(problem, sizeof problem, "it is older than version 1.9");
}

shunt_status ofi_library_load(shunt_host *host)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    if (*problem)
        return host->error(SHUNT_UNAVAILABLE, "libfabric does not load: %s", problem);
    return SHUNT_OK;
}

/*
 * Below 1.18, efa emulates reads on its first two generations of devices, and aborts on a later one
 * that cannot read. 1.18 adds nothing to the structures that the plugin passes.
 */
uint32_t ofi_api_version(void)
{
    return libfabric.version() >= FI_VERSION(1, 18) ? FI_VERSION(1, 18) : FI_VERSION(1, 9);
}

size_t ofi_universe_size(void)
{
    size_t size = 1024; /* libfabric's default */

    libfabric.param_get(NULL, "universe_size", &size);
    return size;
}

shunt_status ofi_error(shunt_host *host, const char *what, ssize_t result)
{
    host->error(SHUNT_UNAVAILABLE, "libfabric cannot %s: %s%s", what,
                libfabric.strerror((int)-result), result == -FI_ENOMEM ? " (see ulimit -l)" : "");
    return SHUNT_UNAVAILABLE;
}
