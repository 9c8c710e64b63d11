#include "wireup/hello.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint64_t namespace_id(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 ? status.st_ino : 0;
}

void host_identity_find(struct host_identity *here)
{
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);

    if (fd < 0 || read(fd, here->boot_id, sizeof here->boot_id) != sizeof here->boot_id)
        memset(here->boot_id, 0, sizeof here->boot_id);
    if (fd >= 0)
        close(fd);
    here->pid_namespace = namespace_id("/proc/thread-self/ns/pid");
    here->net_namespace = namespace_id("/proc/thread-self/ns/net");
    here->time_namespace = namespace_id("/proc/thread-self/ns/time");
}

static void add_if_known(struct fields *fields, enum field_tag tag, uint64_t value)
{
    if (value)
        fields_add_number(fields, tag, value);
}

void hello_compose(struct fields *fields, enum frame_type type, const struct wireup_config *config,
                   const struct host_identity *here)
{
    fields_start(fields, type);
    fields_add_number(fields, FIELD_OLDEST_VERSION, PROTOCOL_OLDEST);
    fields_add_number(fields, FIELD_NEWEST_VERSION, PROTOCOL_NEWEST);
    fields_add_number(fields, FIELD_MAX_MESSAGE, config->max_message);
    fields_add_number(fields, FIELD_STREAM_WINDOW, config->stream_window);
    if (type == FRAME_WELCOME)
        fields_add_number(fields, FIELD_MAX_CALLS, config->max_calls);
    else
        fields_add_number(fields, FIELD_CLOCK, (uint64_t)shunt_now());
    if (here->boot_id[0])
        fields_add(fields, FIELD_BOOT_ID, here->boot_id, sizeof here->boot_id);
    fields_add_number(fields, FIELD_PID, (uint64_t)getpid());
    add_if_known(fields, FIELD_PID_NAMESPACE, here->pid_namespace);
    add_if_known(fields, FIELD_NET_NAMESPACE, here->net_namespace);
    add_if_known(fields, FIELD_TIME_NAMESPACE, here->time_namespace);
    if (wireup_config_stance(config) != TLS_CANNOT_KEEP)
        fields_add_number(fields, FIELD_KEEPS_TLS, wireup_config_stance(config) == TLS_KEEPS);
}

enum tls_stance hello_stance(const struct fields *fields)
{
    uint64_t insists;

    if (!fields_get_number(fields, FIELD_KEEPS_TLS, &insists))
        return TLS_CANNOT_KEEP;
    return insists ? TLS_KEEPS : TLS_KEEPS_IF_ASKED;
}

static shunt_match match_host(const struct fields *fields, const struct host_identity *here)
{
    shunt_bytes theirs = fields_get(fields, FIELD_BOOT_ID);

    if (theirs.size != sizeof here->boot_id || !here->boot_id[0])
        return SHUNT_MATCH_UNKNOWN;
    return memcmp(theirs.data, here->boot_id, theirs.size) == 0 ? SHUNT_MATCH_SAME
                                                                : SHUNT_MATCH_DIFFERENT;
}

/* A namespace's id means something only within one boot of one host. */
static shunt_match match_namespace(const struct fields *fields, enum field_tag tag, uint64_t ours,
                                   shunt_match host)
{
    uint64_t theirs;

    if (host != SHUNT_MATCH_SAME)
        return host;
    if (!ours || !fields_get_number(fields, tag, &theirs))
        return SHUNT_MATCH_UNKNOWN;
    return theirs == ours ? SHUNT_MATCH_SAME : SHUNT_MATCH_DIFFERENT;
}

static shunt_status check_versions(const struct fields *fields)
{
    bool is_client = fields->type == FRAME_WELCOME;
    uint64_t oldest, newest;

    if (!fields_get_number(fields, FIELD_OLDEST_VERSION, &oldest) ||
        !fields_get_number(fields, FIELD_NEWEST_VERSION, &newest))
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the hello names no protocol version");
    if (oldest <= PROTOCOL_NEWEST && newest >= PROTOCOL_OLDEST)
        return SHUNT_OK;
    return shunt_error(SHUNT_FAILED_PRECONDITION,
                       "the %s speaks protocol version %" PRIu64 " to %" PRIu64
                       " and the %s version %d to %d; upgrade the older one",
                       is_client ? "server" : "client", oldest, newest,
                       is_client ? "client" : "server", PROTOCOL_OLDEST, PROTOCOL_NEWEST);
}

static shunt_status settle_limits(const struct fields *fields, const struct wireup_config *config,
                                  struct conn_params *params)
{
    bool is_client = fields->type == FRAME_WELCOME;
    uint64_t max_message, window, max_calls = config->max_calls, clock = 0;

    if (!fields_get_number(fields, FIELD_MAX_MESSAGE, &max_message) ||
        !fields_get_number(fields, FIELD_STREAM_WINDOW, &window) ||
        !(is_client ? fields_get_number(fields, FIELD_MAX_CALLS, &max_calls)
                    : fields_get_number(fields, FIELD_CLOCK, &clock)) ||
        window < STREAM_MIN_WINDOW || max_calls == 0)
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "the hello lacks a limit, or has one too low");
    params->max_message = min_size(max_message, config->max_message);
    params->stream_window = (uint32_t)min_size(window, config->stream_window);
    params->max_calls = (uint32_t)min_size(max_calls, UINT32_MAX / 4);
    params->peer_clock_offset = time_subtract(shunt_now(), (shunt_time)clock);
    return SHUNT_OK;
}

shunt_status hello_settle(const struct fields *fields, const struct wireup_config *config,
                          const struct host_identity *here, struct conn_params *params,
                          shunt_peer *peer)
{
    shunt_status status = check_versions(fields);
    shunt_match host = match_host(fields, here);
    uint64_t pid = 0;

    if (status == SHUNT_OK)
        status = settle_limits(fields, config, params);
    fields_get_number(fields, FIELD_PID, &pid);
    *peer = (shunt_peer){
        .size = sizeof *peer,
        .host = host,
        .net_namespace = match_namespace(fields, FIELD_NET_NAMESPACE, here->net_namespace, host),
        .pid_namespace = match_namespace(fields, FIELD_PID_NAMESPACE, here->pid_namespace, host),
        .pid = pid <= INT32_MAX ? (uint32_t)pid : 0,
        .has_tls = wireup_config_requires_encryption(config, hello_stance(fields)),
    };
    params->host_identity = *peer;
    params->same_clock = match_namespace(fields, FIELD_TIME_NAMESPACE, here->time_namespace,
                                         host) == SHUNT_MATCH_SAME;
    return status;
}

/* ---- The peer's PID namespace, as the kernel reports it ---- */

/* How many namespaces number the process, from that of /proc down to its own. 0 if unknown. */
static unsigned read_depth(const char *path)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t capacity = 0;
    unsigned depth = 0;

    if (!file)
        return 0;
    while (depth == 0 && getline(&line, &capacity, file) > 0)
        if (strncmp(line, "NSpid:", 6) == 0)
            for (char *at = line + 6; strtol(at, &at, 10) > 0;)
                depth++;
    free(line);
    fclose(file);
    return depth;
}

/* For when /proc is an outer namespace's, where the same number is another process. */
static unsigned depth_by_pidfd(pid_t pid)
{
    int fd = (int)syscall(SYS_pidfd_open, pid, 0);
    char path[48];

    if (fd < 0)
        return 0;
    snprintf(path, sizeof path, "/proc/thread-self/fdinfo/%d", fd);

    unsigned depth = read_depth(path);
    close(fd);
    return depth;
}

/* A process sees the pids of its own namespace and of those below it, so equal depth settles it. */
static shunt_match match_pid(pid_t pid)
{
    if (pid == 0)
        return SHUNT_MATCH_DIFFERENT;
    if (pid == getpid())
        return SHUNT_MATCH_SAME;

    char path[48];
    snprintf(path, sizeof path, "/proc/%d/status", (int)pid);

    unsigned own = read_depth("/proc/thread-self/status");
    unsigned theirs = own == 1 ? read_depth(path) : depth_by_pidfd(pid);
    if (own == 0 || theirs == 0)
        return SHUNT_MATCH_UNKNOWN;
    return theirs == own ? SHUNT_MATCH_SAME : SHUNT_MATCH_DIFFERENT;
}

void pid_namespace_verify(shunt_peer *peer, const shunt_lane *lane)
{
    if (lane->has_peer_uid && peer->pid_namespace != SHUNT_MATCH_DIFFERENT)
        peer->pid_namespace = match_pid((pid_t)lane->peer_pid);
}
