#include "process/settings.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/quantity.h"
#include "base/text.h"
#include "process/log.h"

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)
#define GIB ((int64_t)1 << 30)
#define DAY (86400 * SHUNT_SECOND)

enum kind {
    TEXT,
    CHOICE,
    NUMBER
};

struct definition {
    shunt_setting about;
    enum kind kind;
    enum quantity quantity;
    int64_t least, most;        /* a choice's first word stands for `least` */
    const char *const *choices; /* ends with NULL */
    bool has_auto;              /* a number may also be that word, which reads as -1 */
};

#define TEXT_SETTING .kind = TEXT
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define CHOICE_OF(first, ...) \
    .kind = CHOICE, .choices = WORDS(__VA_ARGS__), .least = (first), \
    .most = (first) + COUNT_OF(WORDS(__VA_ARGS__)) - 2
#define BETWEEN(unit, low, high) .kind = NUMBER, .quantity = (unit), .least = (low), .most = (high)

static const struct definition definitions[SETTING_COUNT] = {
    [SETTING_LOG] = {{"SHUNT_LOG", "warn", "what to log: off, error, warn, info or debug"},
                     CHOICE_OF(0, "off", "error", "warn", "info", "debug")},
    [SETTING_WAIT] = {{"SHUNT_WAIT", "adaptive", "how workers wait: adaptive, spin or sleep"},
                      CHOICE_OF(1, "adaptive", "spin", "sleep")},
    [SETTING_SPIN_TIME] = {{"SHUNT_SPIN_TIME", "200us", "the longest spin of an adaptive worker"},
                           BETWEEN(DURATION, SHUNT_US, 60 * SHUNT_SECOND)},
    [SETTING_LANES] = {{"SHUNT_LANES", "shm,rdma,tcp,grpc",
                        "the lanes that may carry calls, best first"},
                       TEXT_SETTING},
    [SETTING_WIREUP] = {{"SHUNT_WIREUP", "rdma,tcp",
                         "the connection managers to listen on, and to try in this order"},
                        TEXT_SETTING},
    [SETTING_WIREUP_DELAY] = {{"SHUNT_WIREUP_DELAY", "250ms",
                               "the head start of one connection manager or address on the next"},
                              BETWEEN(DURATION, SHUNT_MS, DAY)},
    [SETTING_SOCKET_MODE] = {{"SHUNT_SOCKET_MODE", "",
                              "the octal mode of a server's unix sockets; if empty, by the umask"},
                             TEXT_SETTING},
    [SETTING_PLUGIN_PATH] = {{"SHUNT_PLUGIN_PATH", "",
                              "folders to search for plugins first, separated by colons"},
                             TEXT_SETTING},
    [SETTING_CONNECT_TIMEOUT] = {{"SHUNT_CONNECT_TIMEOUT", "5s",
                                  "how long a client gives a name lookup, and each address"},
                                 BETWEEN(DURATION, SHUNT_MS, DAY)},
    [SETTING_MIN_BACKOFF] = {{"SHUNT_MIN_BACKOFF", "50ms", "the first pause before reconnecting"},
                             BETWEEN(DURATION, SHUNT_MS, DAY)},
    [SETTING_MAX_BACKOFF] = {{"SHUNT_MAX_BACKOFF", "5s", "the longest pause before reconnecting"},
                             BETWEEN(DURATION, SHUNT_MS, DAY)},
    [SETTING_HANDSHAKE_TIMEOUT] = {{"SHUNT_HANDSHAKE_TIMEOUT", "10s",
                                    "how long a server gives a client to finish its handshake"},
                                   BETWEEN(DURATION, SHUNT_MS, DAY)},
    [SETTING_STALL_TIMEOUT] = {{"SHUNT_STALL_TIMEOUT", "60s",
                                "how long a server keeps a client that stops amid a transfer"},
                               BETWEEN(DURATION, SHUNT_MS, DAY)},
    [SETTING_KEEPALIVE] = {{"SHUNT_KEEPALIVE", "30s", "how soon a vanished peer is noticed"},
                           BETWEEN(DURATION, 2 * SHUNT_SECOND, 7200 * SHUNT_SECOND)},
    [SETTING_MAX_MESSAGE] = {{"SHUNT_MAX_MESSAGE", "64M",
                              "the largest encoded message, sent or received"},
                             BETWEEN(BYTES, 1, GIB)},
    [SETTING_STREAM_WINDOW] = {{"SHUNT_STREAM_WINDOW", "256K",
                                "how far a stream's sender may run ahead of this reader"},
                               BETWEEN(BYTES, 64 * KIB, GIB)},
    [SETTING_MAX_CONNECTIONS] = {{"SHUNT_MAX_CONNECTIONS", "16384", "connections of a server"},
                                 BETWEEN(COUNT, 1, 16 * MIB)},
    [SETTING_MAX_HANDSHAKES] = {{"SHUNT_MAX_HANDSHAKES", "256",
                                 "unfinished handshakes of a server; more clients wait"},
                                BETWEEN(COUNT, 1, 16 * MIB)},
    [SETTING_MAX_CALLS] = {{"SHUNT_MAX_CALLS", "65536",
                            "unanswered requests of a server; more calls wait"},
                           BETWEEN(COUNT, 1, GIB)},
    [SETTING_MAX_CALLS_PER_CONNECTION] = {{"SHUNT_MAX_CALLS_PER_CONNECTION", "1024",
                                           "calls in flight from one client; more wait there"},
                                          BETWEEN(COUNT, 1, MIB)},
    [SETTING_MAX_BUFFERED] = {{"SHUNT_MAX_BUFFERED", "1G",
                               "bytes of messages held by a server; more calls wait"},
                              BETWEEN(BYTES, 64 * KIB, 1024 * KIB * GIB)},
    [SETTING_MAX_BULK] = {{"SHUNT_MAX_BULK", "1G",
                           "the bulk of one message that is delivered in Shunt's own memory"},
                          BETWEEN(BYTES, 1, 1024 * KIB * GIB)},
    [SETTING_BULK_BUDGET] =
        {{"SHUNT_BULK_BUDGET", "2G",
          "fetched bulk and retained messages held by a server; more bulk waits"},
         BETWEEN(BYTES, 64 * KIB, 1024 * KIB * GIB)},
    [SETTING_BULK_WINDOW] = {{"SHUNT_BULK_WINDOW", "2M",
                              "bulk that may be on its way through a message lane, ahead of calls"},
                             BETWEEN(BYTES, 64 * KIB, GIB)},
    [SETTING_GPU_MAPPINGS] = {{"SHUNT_GPU_MAPPINGS", "131072",
                               "the GPU allocations that one peer is asked to keep mapped"},
                              BETWEEN(COUNT, 256, 128 * KIB)},
    [SETTING_GPU_IDLE_TIMEOUT] = {{"SHUNT_GPU_IDLE_TIMEOUT", "5s",
                                   "how long a peer's GPU memory stays mapped without word of it"},
                                  BETWEEN(DURATION, 100 * SHUNT_MS, DAY)},
    [SETTING_SHARE_MEMORY] =
        {{"SHUNT_SHARE_MEMORY", "same-user",
          "who may map allocations: nobody, same-user, same-user-any-container or anyone"},
         CHOICE_OF(0, "nobody", "same-user", "anyone", "same-user-any-container")},
    [SETTING_PSK_FILE] = {{"SHUNT_PSK_FILE", "",
                           "turns TLS on, with the pre-shared key in this file"},
                          TEXT_SETTING},
    [SETTING_CERT_FILE] = {{"SHUNT_CERT_FILE", "",
                            "turns TLS on, with this end's certificate chain in this file"},
                           TEXT_SETTING},
    [SETTING_KEY_FILE] = {{"SHUNT_KEY_FILE", "",
                           "the certificate's private key, if in another file"},
                          TEXT_SETTING},
    [SETTING_CA_FILE] = {{"SHUNT_CA_FILE", "",
                          "turns TLS on, and admits only peers that these authorities certify"},
                         TEXT_SETTING},
    [SETTING_SERVER_NAME] = {{"SHUNT_SERVER_NAME", "",
                              "what a server's certificate must name, if not the address's host"},
                             TEXT_SETTING},
    [SETTING_REQUIRE_ENCRYPTION] =
        {{"SHUNT_REQUIRE_ENCRYPTION", "auto",
          "no lets an end with credentials use unencrypted lanes; yes demands credentials"},
         CHOICE_OF(0, "no", "yes", "auto")},
    [SETTING_SERVICES] = {{"SHUNT_SERVICES", "health,reflection,stats,debug",
                           "the built-in services of a server, or none"},
                          TEXT_SETTING},
    [SETTING_DEBUG_ACCESS] =
        {{"SHUNT_DEBUG_ACCESS", "same-user",
          "who may use shunt conns, calls and log: same-user, same-user-or-proxy or anyone"},
         CHOICE_OF(0, "same-user", "same-user-or-proxy", "anyone")},
    [SETTING_SHM_RING] = {{"SHUNT_SHM_RING", "128K",
                           "a client's shm ring, each way; rounded up to a power of two"},
                          BETWEEN(BYTES, 16 * KIB, 16 * MIB)},
    [SETTING_DEVICES] =
        {{"SHUNT_DEVICES", "",
          "the RDMA devices to use, best first, as NAME or NAME:PORT; all if empty"},
         TEXT_SETTING},
    [SETTING_RDMA_GPU_CACHE] = {{"SHUNT_RDMA_GPU_CACHE", "1024G",
                                 "how much of a GPU's memory a worker keeps registered on a NIC"},
                                BETWEEN(BYTES, 0, 1024 * GIB)},
    [SETTING_RDMA_TIMEOUT] = {{"SHUNT_RDMA_TIMEOUT", "400ms",
                               "how long a client waits for an RC lane before it falls back"},
                              BETWEEN(DURATION, SHUNT_MS, DAY)},
    [SETTING_RDMA_QPS] = {{"SHUNT_RDMA_QPS", "0",
                           "bulk QPs for each rail and direction; 0 goes by the port's speed"},
                          BETWEEN(COUNT, 0, 4)},
    [SETTING_RDMA_RELAXED_ORDERING] =
        {{"SHUNT_RDMA_RELAXED_ORDERING", "yes",
          "whether a NIC may reorder its PCIe accesses to bulk memory"},
         CHOICE_OF(0, "no", "yes")},
    [SETTING_RDMA_TRAFFIC_CLASS] =
        {{"SHUNT_RDMA_TRAFFIC_CLASS", "auto",
          "the traffic class of RDMA packets: four times the DSCP, plus ECN"},
         BETWEEN(COUNT, 0, 255),
         .has_auto = true},
    [SETTING_RDMA_SERVICE_LEVEL] = {{"SHUNT_RDMA_SERVICE_LEVEL", "auto",
                                     "the service level of RDMA packets"},
                                    BETWEEN(COUNT, 0, 15),
                                    .has_auto = true},
    [SETTING_RDMA_GID_INDEX] = {{"SHUNT_RDMA_GID_INDEX", "auto",
                                 "the GID of each port to use; setting it turns rdma_cm off"},
                                BETWEEN(COUNT, 0, 255),
                                .has_auto = true},
    [SETTING_SYSFS] = {{"SHUNT_SYSFS", "/sys",
                        "where to read which NIC is near which GPU, and whether there is peermem"},
                       TEXT_SETTING},
    [SETTING_OFI_PROVIDER] =
        {{"SHUNT_OFI_PROVIDER", "",
          "libfabric providers to use, best first; if empty, any but sockets, psm2 and psm3"},
         TEXT_SETTING},
    [SETTING_OFI_DOMAIN] = {{"SHUNT_OFI_DOMAIN", "", "libfabric domains to use; all if empty"},
                            TEXT_SETTING},
};

const char *shunt_version(void)
{
    return SHUNT_BUILD_VERSION;
}

const shunt_setting *shunt_setting_at(size_t index)
{
    return index < SETTING_COUNT ? &definitions[index].about : NULL;
}

enum setting setting_named(const char *name)
{
    enum setting setting = 0;

    while (setting < SETTING_COUNT && strcmp(definitions[setting].about.name, name) != 0)
        setting++;
    return setting;
}

/* An empty value counts as unset, as `export SHUNT_LOG=` intends; but see refuse_blank(). */
const char *setting_text(enum setting setting)
{
    const char *text = secure_getenv(definitions[setting].about.name);

    return text && *text ? text : definitions[setting].about.default_value;
}

/* Ignores the blanks and the carriage return that an environment file can leave around a value. */
const char *setting_trimmed(enum setting setting, char *out, size_t capacity)
{
    const char *text = setting_text(setting);

    while (isspace((unsigned char)*text))
        text++;
    snprintf(out, capacity, "%s", text);
    for (size_t size = strlen(out); size > 0 && isspace((unsigned char)out[size - 1]); size--)
        out[size - 1] = '\0';
    return out;
}

static bool parse(const struct definition *definition, const char *text, int64_t *value)
{
    if (definition->has_auto && strcasecmp(text, "auto") == 0) {
        *value = -1;
        return true;
    }
    if (definition->kind == NUMBER)
        return quantity_parse(definition->quantity, text, value) && *value >= definition->least &&
               *value <= definition->most;
    for (int64_t i = 0; definition->choices[i]; i++) {
        *value = definition->least + i;
        if (strcasecmp(text, definition->choices[i]) == 0)
            return true;
    }
    return false;
}

static shunt_status refuse(const struct definition *definition, const char *prefix,
                           const char *text)
{
    char shown[100], wanted[160] = "";

    text_escape(shown, sizeof shown, text, strlen(text));
    if (definition->kind == NUMBER)
        text_append(wanted, sizeof wanted, "%s from %s to %s", quantity_name(definition->quantity),
                    quantity_text(definition->quantity, definition->least).text,
                    quantity_text(definition->quantity, definition->most).text);
    if (definition->has_auto)
        text_append(wanted, sizeof wanted, ", or auto");
    for (size_t i = 0; definition->kind == CHOICE && definition->choices[i]; i++)
        text_append(wanted, sizeof wanted, "%s%s", i ? ", " : "one of ", definition->choices[i]);
    return shunt_error(SHUNT_INVALID_ARGUMENT, "%s%s is \"%s\", but must be %s", prefix,
                       definition->about.name, shown, wanted);
}

/* SHUNT_PSK or SHUNT_PSK_PATH, for SHUNT_PSK_FILE. */
static bool has_other_suffix(const char *name, const char *right)
{
    const char *suffix = strstr(right, "_FILE");
    size_t stem = suffix ? (size_t)(suffix - right) : 0;

    return suffix && strncmp(name, right, stem) == 0 &&
           (!name[stem] || strcmp(name + stem, "_PATH") == 0);
}

static void warn_if_unknown(const char *entry)
{
    const char *nearest = NULL;
    unsigned best = UINT32_MAX;
    char name[64];

    snprintf(name, sizeof name, "%.*s", (int)strcspn(entry, "="), entry);
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        const char *right = definitions[i].about.name;
        unsigned distance = has_other_suffix(name, right) ? 1 : text_distance(name, right);

        if (distance < best) {
            best = distance;
            nearest = right;
        }
    }

    bool belongs_to_plugin = strncmp(name, "SHUNT_PLUGIN_", 13) == 0 && best > 2;
    if (setting_named(name) == SETTING_COUNT && !belongs_to_plugin)
        log_line(SHUNT_LOG_WARN, "unknown setting %s is ignored; did you mean %s?", name, nearest);
}

/* Once for each set of SHUNT_* names, however many objects are made. */
static void warn_of_unknown_names(void)
{
    static _Atomic uint64_t warned_of;
    uint64_t names = 0;

    for (char **entry = environ; entry && *entry; entry++)
        if (strncmp(*entry, "SHUNT_", 6) == 0)
            for (const char *at = *entry; *at && *at != '='; at++)
                names = names * 131 + (unsigned char)*at;
    if (atomic_exchange(&warned_of, names) == names)
        return;
    for (char **entry = environ; entry && *entry; entry++)
        if (strncmp(*entry, "SHUNT_", 6) == 0)
            warn_if_unknown(*entry);
}

/* `SHUNT_PSK_FILE=$UNSET` must not mean "no key". */
static shunt_status refuse_blank(enum setting setting)
{
    const char *name = definitions[setting].about.name, *text = secure_getenv(name);

    if (!text || !text_is_blank(text))
        return SHUNT_OK;
    return shunt_error(SHUNT_INVALID_ARGUMENT,
                       "%s is set but empty, which could turn protection off by mistake; "
                       "give it a value, or unset it",
                       name);
}

static bool has_two_letters_swapped(const char *name, const char *right)
{
    for (; *name && *name == *right; name++)
        right++;
    return name[0] && right[0] && name[0] == right[1] && name[1] == right[0] &&
           strcmp(name + 2, right + 2) == 0;
}

/* One edit for six letters, so that a script's own SHUNT_PID_FILE passes. */
static bool is_misspelling(const char *name, const char *right)
{
    return text_distance(name, right) <= (strlen(right) - strlen("SHUNT_")) / 6 ||
           has_two_letters_swapped(name, right) || has_other_suffix(name, right);
}

static shunt_status refuse_misspelt(enum setting setting)
{
    const char *right = definitions[setting].about.name;
    char name[64], shown[100];

    if (getenv(right) || getauxval(AT_SECURE))
        return SHUNT_OK;
    for (char **entry = environ; entry && *entry; entry++) {
        if (strncasecmp(*entry, "SHUNT", 5) != 0)
            continue;
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        if (!is_misspelling(name, right))
            continue;
        text_escape(shown, sizeof shown, name, strlen(name));
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "there is no setting %s, and ignoring it could turn protection off; "
                           "call it %s, or unset it",
                           shown, right);
    }
    return SHUNT_OK;
}

static shunt_status check_protective(const enum setting *settings, size_t count)
{
    shunt_status status = SHUNT_OK;

    for (size_t i = 0; i < count && status == SHUNT_OK; i++) {
        status = refuse_blank(settings[i]);
        if (status == SHUNT_OK)
            status = refuse_misspelt(settings[i]);
    }
    return status;
}

shunt_status settings_check_credentials(void)
{
    static const enum setting credentials[] = {SETTING_PSK_FILE, SETTING_CERT_FILE,
                                               SETTING_KEY_FILE, SETTING_CA_FILE,
                                               SETTING_SERVER_NAME};

    return check_protective(credentials, COUNT_OF(credentials));
}

/* SHUNT_SERVICE is too likely to be a script's own to count as a misspelling. */
static shunt_status check_policies(void)
{
    static const enum setting policies[] = {SETTING_REQUIRE_ENCRYPTION, SETTING_SHARE_MEMORY};
    shunt_status status = check_protective(policies, COUNT_OF(policies));

    return status != SHUNT_OK ? status : refuse_blank(SETTING_SERVICES);
}

static shunt_status load_one(enum setting setting, int64_t *value)
{
    const struct definition *definition = &definitions[setting];
    char text[128];
    int64_t parsed;

    if (!parse(definition, setting_trimmed(setting, text, sizeof text), &parsed))
        return refuse(definition, "", text);
    *value = parsed;
    return SHUNT_OK;
}

shunt_status shunt_setting_number(const char *name, int64_t *value)
{
    enum setting setting = setting_named(name);
    char shown[100];

    if (setting != SETTING_COUNT && definitions[setting].kind == NUMBER)
        return load_one(setting, value);
    text_escape(shown, sizeof shown, name, strlen(name));
    return shunt_error(SHUNT_NOT_FOUND, "%s is not a setting whose value is a number", shown);
}

shunt_status settings_load(struct settings *settings)
{
    shunt_status status = check_policies();

    *settings = (struct settings){0};
    for (enum setting setting = 0; setting < SETTING_COUNT && status == SHUNT_OK; setting++)
        if (definitions[setting].kind != TEXT)
            status = load_one(setting, &settings->of[setting]);
    if (status != SHUNT_OK)
        return status;
    log_set_default_level((shunt_log_level)settings->of[SETTING_LOG]);
    warn_of_unknown_names();
    return SHUNT_OK;
}

shunt_status shunt_settings_check(void)
{
    struct settings settings;
    shunt_status status = settings_load(&settings);

    return status != SHUNT_OK ? status : settings_check_credentials();
}

shunt_status settings_load_with(struct settings *settings, const struct setting_override *overrides,
                                size_t count)
{
    shunt_status status = settings_load(settings);

    for (size_t i = 0; i < count && status == SHUNT_OK; i++) {
        const struct definition *definition = &definitions[overrides[i].setting];
        int64_t value = (int64_t)overrides[i].value;
        bool is_endless = definition->quantity == DURATION && value == SHUNT_FOREVER;

        if (value == 0)
            continue;
        if (!is_endless && (value < definition->least || value > definition->most))
            return refuse(definition, "the option that overrides ",
                          quantity_text(definition->quantity, value).text);
        settings->of[overrides[i].setting] = value;
    }
    return status;
}

shunt_status options_copy(void *own, size_t own_size, const void *given, const char *type_name)
{
    uint32_t size;

    memset(own, 0, own_size);
    if (!given)
        return SHUNT_OK;
    memcpy(&size, given, sizeof size);
    if (size < sizeof size || size > 4096)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "the options' size is %u; set it to sizeof(%s)",
                           size, type_name);
    for (size_t at = own_size; at < size; at++)
        if (((const uint8_t *)given)[at] != 0)
            return shunt_error(SHUNT_UNIMPLEMENTED,
                               "a member of %s is set that libshunt %s does not know; "
                               "use the library that the program was built with",
                               type_name, shunt_version());
    memcpy(own, given, size < own_size ? size : own_size);
    return SHUNT_OK;
}
