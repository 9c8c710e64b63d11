/* The one table of SHUNT_* settings. Workers, channels and servers read it when they are made. */
#ifndef PROCESS_SETTINGS_H
#define PROCESS_SETTINGS_H

#include <shunt/settings.h>

enum setting {
    SETTING_LOG,
    SETTING_WAIT,
    SETTING_SPIN_TIME,
    SETTING_LANES,
    SETTING_WIREUP,
    SETTING_WIREUP_DELAY,
    SETTING_SOCKET_MODE,
    SETTING_PLUGIN_PATH,
    SETTING_CONNECT_TIMEOUT,
    SETTING_MIN_BACKOFF,
    SETTING_MAX_BACKOFF,
    SETTING_HANDSHAKE_TIMEOUT,
    SETTING_STALL_TIMEOUT,
    SETTING_KEEPALIVE,
    SETTING_MAX_MESSAGE,
    SETTING_STREAM_WINDOW,
    SETTING_MAX_CONNECTIONS,
    SETTING_MAX_HANDSHAKES,
    SETTING_MAX_CALLS,
    SETTING_MAX_CALLS_PER_CONNECTION,
    SETTING_MAX_BUFFERED,
    SETTING_MAX_BULK,
    SETTING_BULK_BUDGET,
    SETTING_BULK_WINDOW,
    SETTING_GPU_MAPPINGS,
    SETTING_GPU_IDLE_TIMEOUT,
    SETTING_SHARE_MEMORY,
    SETTING_PSK_FILE,
    SETTING_CERT_FILE,
    SETTING_KEY_FILE,
    SETTING_CA_FILE,
    SETTING_SERVER_NAME,
    SETTING_REQUIRE_ENCRYPTION,
    SETTING_SERVICES,
    SETTING_DEBUG_ACCESS,
    SETTING_SHM_RING,
    SETTING_DEVICES,
    SETTING_RDMA_GPU_CACHE,
    SETTING_RDMA_TIMEOUT,
    SETTING_RDMA_QPS,
    SETTING_RDMA_RELAXED_ORDERING,
    SETTING_RDMA_TRAFFIC_CLASS,
    SETTING_RDMA_SERVICE_LEVEL,
    SETTING_RDMA_GID_INDEX,
    SETTING_SYSFS,
    SETTING_OFI_PROVIDER,
    SETTING_OFI_DOMAIN,
    SETTING_COUNT,
};

/* SHUNT_SHARE_MEMORY */
enum sharing {
    SHARE_WITH_NOBODY,
    SHARE_WITH_SAME_USER,
    SHARE_WITH_ANYONE,
    SHARE_WITH_SAME_USER_IN_ANY_CONTAINER,
};

/* SHUNT_DEBUG_ACCESS */
enum debug_access {
    DEBUG_FOR_SAME_USER,
    DEBUG_FOR_SAME_USER_OR_PROXY,
    DEBUG_FOR_ANYONE,
};

/* SHUNT_REQUIRE_ENCRYPTION. An option that is true stands for the second. */
enum encryption {
    ENCRYPTION_NOT_REQUIRED,
    ENCRYPTION_REQUIRED,
    ENCRYPTION_AUTO,
};

/* Counts, bytes, nanoseconds, or the value of the enum that a choice stands for. */
struct settings {
    int64_t of[SETTING_COUNT];
};

shunt_status settings_load(struct settings *settings);

/* Refuses a blank or misspelt credential. Loading does not, since an option may replace them. */
shunt_status settings_check_credentials(void);

/* One member of an options struct. Zero leaves the setting as it is. */
struct setting_override {
    enum setting setting;
    uint64_t value;
};

/* Loads the settings and lays options over them, within the same limits. */
shunt_status settings_load_with(struct settings *settings, const struct setting_override *overrides,
                                size_t count);

/* The environment's text or else the default. Use it before the environment can change. */
const char *setting_text(enum setting setting);

/* Copies that text without the blanks around it, and returns `out`. */
const char *setting_trimmed(enum setting setting, char *out, size_t capacity);

/* SETTING_COUNT if there is none of that name. */
enum setting setting_named(const char *name);

/*
 * Copies a caller's options struct, which starts with its uint32_t size and may be NULL, older or
 * newer than `own`. Members that the caller lacks are zero.
 */
shunt_status options_copy(void *own, size_t own_size, const void *given, const char *type_name);

#endif
