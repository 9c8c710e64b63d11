/*
 * All that a transport sees of Shunt, whether it is built in or a plugin.
 *
 * A transport is a few optional tables. Each worker opens its own context of it, and calls that
 * context, with its listeners and lanes, from one thread at a time. A plugin links nothing of
 * Shunt: it gets what it needs from the host table.
 *
 * Tables carry their size and grow at the end. A function that fails returns host->error(). Members
 * called `host_state` are Shunt's, and must start out as zero.
 */
#ifndef SHUNT_TRANSPORT_H
#define SHUNT_TRANSPORT_H

#include <sys/socket.h>

#include <shunt/log.h>
#include <shunt/status.h>
#include <shunt/transport_bulk.h>
#include <shunt/transport_grpc.h>
#include <shunt/transport_memory.h>
#include <shunt/transport_tls.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Changes only when a table changes in a way that its size cannot express. */
#define SHUNT_TRANSPORT_ABI 1

/** Every lane carries frames of at least this size. */
#define SHUNT_LANE_MIN_FRAME 2048
/** The most that an offer may hold. */
#define SHUNT_OFFER_MAX 1024

/* ---- Services of the host ---- */

/** A descriptor to watch. A forked child closes its copy of every watched descriptor. */
typedef struct shunt_watch {
    int fd;
    void (*ready)(struct shunt_watch *watch, uint32_t epoll_events);
    uint64_t host_state[2];
} shunt_watch;

typedef struct shunt_alarm {
    void (*ring)(struct shunt_alarm *alarm);
    uint64_t host_state[7];
} shunt_alarm;

/**
 * A source of work that the worker polls, such as a ring or a completion queue. The worker polls
 * an active poller in every round. When the poller has long been idle, or the worker wants to
 * sleep, the worker arms it and stops polling it until the transport activates it again.
 */
typedef struct shunt_poller {
    /** Does a bounded amount of work, and says how much. It may deactivate only itself. */
    unsigned (*poll)(struct shunt_poller *poller);
    /** Arranges for new work to make a watch ready. False if there is work already. */
    bool (*arm)(struct shunt_poller *poller);
    uint64_t host_state[4];
} shunt_poller;

/** One worker's services. It outlives the contexts that were opened with it. */
typedef struct shunt_host shunt_host;
struct shunt_host {
    uint32_t size;

    /** shunt_error() and shunt_last_error(). Any thread. */
    shunt_status (*error)(shunt_status status, const char *format, ...) SHUNT_PRINTF(2, 3);
    const char *(*last_error)(void);
    /** Sets the last error to the text, a colon and errno `number`'s meaning. Any thread. */
    shunt_status (*system_error)(int number, const char *format, ...) SHUNT_PRINTF(2, 3);
    /** Any thread. */
    void (*log)(shunt_log_level level, const char *format, ...) SHUNT_PRINTF(2, 3);

    /** The text of a SHUNT_* setting. SHUNT_PLUGIN_* names are free, and NULL when unset. */
    const char *(*setting)(const char *name);
    /** The checked value of one of Shunt's own settings: a count, bytes or nanoseconds. */
    int64_t (*setting_number)(shunt_host *host, const char *name);

    /** Starts a level-triggered watch or changes its events. With 0, it reports no errors. */
    shunt_status (*watch)(shunt_host *host, shunt_watch *watch, uint32_t epoll_events);
    /** Ends a watch, if it was started. Call it before closing the descriptor. */
    void (*unwatch)(shunt_host *host, shunt_watch *watch);
    /**
     * A busy worker checks its descriptors only every 50 to 100 microseconds. Call this when
     * watches are carrying messages, to have it check in every round for the next millisecond.
     */
    void (*watch_closely)(shunt_host *host);

    /** Calls the alarm's `ring` once, after `delay`. Replaces an earlier start. */
    void (*alarm_start)(shunt_host *host, shunt_alarm *alarm, shunt_time delay);
    void (*alarm_stop)(shunt_host *host, shunt_alarm *alarm);

    /** Both do nothing to a poller that is in that state already. */
    void (*activate)(shunt_host *host, shunt_poller *poller);
    void (*deactivate)(shunt_host *host, shunt_poller *poller);

    /** The table of a SHUNT_MEMORY_* kind, or NULL with the last error. Any thread. */
    const shunt_memory_ops *(*memory_kind)(uint32_t kind);

    /**
     * Fills the places of closed standard streams, so that no new descriptor takes one. Shunt does
     * so before `open`, `listen`, `adopt`, `connect`, `offer` and `join`; call it before making a
     * descriptor at any other time. Any thread. Absent where `size` ends before it.
     */
    void (*reserve_standard_streams)(void);

    /**
     * A fork() on another thread waits while any thread is between these two, as it does during
     * `open` and `close`. Put them around calls that take a process-wide lock, such as dlopen().
     * They nest. Any thread. Absent where `size` ends before them.
     */
    void (*block_forks)(void);
    void (*unblock_forks)(void);

    /**
     * As `alarm_start`, for an alarm that gives up on a peer. Time in which this worker was held up
     * or was not progressed does not count. Absent where `size` ends before it.
     */
    void (*timeout_start)(shunt_host *host, shunt_alarm *alarm, shunt_time delay);
};

/* ---- Message lanes ---- */

typedef struct shunt_lane shunt_lane;

/**
 * How a lane reports to its owner. Raise events only from a watch, an alarm or a poller, never
 * from one of the lane's own functions. An event's handler may call any of the lane's functions but
 * `close`. It may also replace `lane->events`, so read that member afresh each time.
 */
typedef struct shunt_lane_events {
    uint32_t size;

    /** The next frame. `data` is needed only until this returns, and may be peer-writable. */
    void (*frame)(shunt_lane *lane, const void *data, size_t size);
    /** A `reserve` that failed may now succeed. A lane that has just connected raises it too. */
    void (*writable)(shunt_lane *lane);
    /**
     * The last event, after the frames that did arrive. The text `why` calls the peer "it". `fault`
     * is true for a misbehaving peer or a broken path, which deserves a warning, and false for a
     * peer that has simply left.
     */
    void (*failed)(shunt_lane *lane, const char *why, bool fault);

    /**
     * Returns memory for the next `*size` bytes of a payload, or NULL to discard them. It may lower
     * `*size`, but not to 0. The memory is valid only until the next event. An owner that takes no
     * payloads leaves `place` and `placed` NULL, and a payload then fails the lane.
     */
    void *(*place)(shunt_lane *lane, uint32_t tag, size_t *size);
    /** The lane has written `size` bytes where `place` said, or has discarded them. */
    void (*placed)(shunt_lane *lane, uint32_t tag, size_t size);

    /**
     * Only for an upgrade's lane whose peer `takes_notes`, and NULL once it has been chosen or
     * given up: sends up to SHUNT_OFFER_MAX bytes to the peer's `note`, over the first lane. The
     * lane must not carry frames both ways until each note has been taken: a TLS session moves
     * over from the first lane, and a note still under way there would fail the connection.
     */
    void (*note)(shunt_lane *lane, const void *data, size_t size);

    /**
     * Optional, and only for a lane that has `carry_bytes`: the peer's first bytes are not Shunt's.
     * If the handler calls `carry_bytes`, they come again as a `frame`. Otherwise the lane fails.
     */
    void (*foreign)(shunt_lane *lane, const void *data, size_t size);
} shunt_lane_events;

/** A reliable, ordered, two-way path for frames. */
typedef struct shunt_lane_ops {
    uint32_t size;

    /**
     * Gives memory for the next frame: `*room` bytes, at least `size` and at most `max_frame`. NULL
     * while the lane is full, still connecting or broken. A reservation needs no `commit`.
     */
    void *(*reserve)(shunt_lane *lane, size_t size, size_t *room);
    /** Sends the first `size` bytes of the last reservation, at the latest at the next `flush`. */
    void (*commit)(shunt_lane *lane, size_t size);
    /** Ends a batch. What cannot leave now, the lane sends later by itself. */
    void (*flush)(shunt_lane *lane);
    /** Optional: whether every flushed frame would reach the peer if the lane were closed now. */
    bool (*drained)(shunt_lane *lane);
    /**
     * Optional: whether flushed frames wait in the lane, and leave only as the worker progresses.
     */
    bool (*holds_frames)(shunt_lane *lane);
    /** Frees the lane at once. The peer's lane fails. */
    void (*close)(shunt_lane *lane);

    /**
     * Optional: passes a descriptor, which the lane then owns, no later than the next frame. False
     * if it cannot, and the caller keeps it.
     */
    bool (*send_fd)(shunt_lane *lane, int fd);
    /** Optional: the oldest descriptor that the peer passed, which the caller then owns, or -1. */
    int (*take_fd)(shunt_lane *lane);

    /**
     * Optional: sends the start of up to SHUNT_SPAN_MAX host segments, in order with the frames and
     * without copying them where it can, to the peer's `place`. Returns how many bytes it took,
     * which the caller may then reuse. Returns 0 while the lane is full, and `writable` follows.
     */
    size_t (*send_payload)(shunt_lane *lane, uint32_t tag, const shunt_segment *segments,
                           size_t count);

    /**
     * Optional, for an upgrade that has no other way to notice that its peer has gone: a copy of
     * the lane's socket, which the caller owns, or -1 with the last error. The socket then outlives
     * the lane, with its keepalive. The caller neither reads nor writes it before `chosen`.
     */
    int (*share_socket)(shunt_lane *lane);

    /**
     * Optional: the handshake has settled on this lane, and this end has given up any other. The
     * client is told before the server.
     */
    void (*chosen)(shunt_lane *lane);

    /**
     * Optional: asks the lane to read no further batch of frames, or lets it again, while its owner
     * works through earlier ones. The worker does not sleep meanwhile, so a watch may stay ready.
     */
    void (*pause)(shunt_lane *lane, bool paused);

    /**
     * Optional, for a joined lane that has just failed: whether another offer could be joined by a
     * path that may work. Shunt then asks for one, twice at most, before it tries the next lane.
     */
    bool (*has_other_path)(shunt_lane *lane);

    /**
     * Only tcp has this. Before anything has been sent, it turns the lane into a plain stream of
     * bytes for another protocol: a "frame" is then any stretch of those.
     */
    shunt_status (*carry_bytes)(shunt_lane *lane);
} shunt_lane_ops;

/** A transport embeds this in its own lane, and fills in all that is not the owner's to set. */
struct shunt_lane {
    const shunt_lane_ops *ops;
    const shunt_lane_events *events; /**< the owner sets this and the next */
    void *owner;
    size_t max_frame; /**< the largest that this end may send */
    const char *name; /**< static; the transport's, if that has a bulk table */
    char detail[64];  /**< optional, for people: the device in use, say */
    /** Where the peer is, on a lane from a connection manager. */
    struct sockaddr_storage peer_address;
    bool has_peer_uid; /**< only if the kernel vouches for it */
    uint32_t peer_uid;
    uint32_t peer_pid;        /**< likewise, and as this process sees it; else 0 */
    bool passes_descriptors;  /**< `send_fd` can work on this lane */
    bool refuses_descriptors; /**< while the owner sets it, an arriving descriptor fails the lane */
    uint64_t reserved[8];     /**< zero; for later members */
    uint64_t host_state[8];
};

/* ---- Connection managers: the first lane to an address ---- */

/** A transport embeds this in its own listener, and fills in `address` and `detail`. */
typedef struct shunt_listener {
    /**
     * The owner sets it. It passes `incoming` to `adopt` or `reject`, perhaps on another thread.
     */
    void (*arrived)(struct shunt_listener *listener, void *incoming);
    void *owner;
    struct sockaddr_storage address; /**< with the real port */
    char detail[64];                 /**< optional, for people */
    uint64_t reserved[4];            /**< zero; for later members */
    uint64_t host_state[4];
} shunt_listener;

typedef struct shunt_cm_ops {
    uint32_t size;

    /** ALREADY_EXISTS if the address is in use. An IPv6 wildcard covers IPv4 too. */
    shunt_status (*listen)(void *context, const struct sockaddr *address, socklen_t length,
                           shunt_listener **listener);
    /** Optional: holds arrivals back, or lets them come again. `arrived` may call it. */
    void (*pause)(shunt_listener *listener, bool paused);
    void (*unlisten)(shunt_listener *listener);
    /** Makes an arrival a lane of `context`, which need not be the listener's. Consumes it. */
    shunt_status (*adopt)(void *context, void *incoming, shunt_lane **lane);
    /** Drops an arrival. Any thread, and possibly after `unlisten`. */
    void (*reject)(void *incoming);

    /** Begins to connect, without blocking. The lane later raises `writable` or `failed`. */
    shunt_status (*connect)(void *context, const struct sockaddr *address, socklen_t length,
                            shunt_lane **lane);

    /**
     * Optional: whether to listen on this address, or to connect to it, would use TCP's port of
     * that number. Where tcp is allowed too, a server then leaves the port to it, and a client
     * tries it first.
     */
    bool (*uses_tcp_port)(void *context, const struct sockaddr *address, bool is_server);

    /**
     * Optional: whether no client could connect to a listener on this address, though the upgrade
     * could give it a lane. A server whose address demands this transport then listens by tcp.
     */
    bool (*needs_upgrade)(void *context, const struct sockaddr *address);
} shunt_cm_ops;

/* ---- Upgrades: a better lane for a connection that has one ---- */

/** Whether the two ends share something. An end that did not say gives UNKNOWN, never SAME. */
typedef enum shunt_match {
    SHUNT_MATCH_UNKNOWN = 0,
    SHUNT_MATCH_SAME = 1,
    SHUNT_MATCH_DIFFERENT = 2,
} shunt_match;

/** What the hello said of the peer: hints, not proof. Shunt owns it and may add members. */
typedef struct shunt_peer {
    uint32_t size;
    shunt_match host;
    shunt_match net_namespace;
    shunt_match pid_namespace;
    uint32_t pid;           /**< in its own namespace; 0 if it did not say */
    bool last_choice;       /**< client: nothing follows this lane, so do not give up early */
    bool has_tls;           /**< so a lane must not be open to whoever could relay its secrets */
    shunt_lane *first_lane; /**< only for descriptors, and for its `peer_address` */
    bool takes_notes; /**< both ends' upgrades have `note`. Absent where `size` ends before it. */
    /**
     * Server: another process made the socket that it listens on, so the kernel names that process
     * to a unix socket's clients as their peer. Absent where `size` ends before it.
     */
    bool listener_is_inherited;
} shunt_peer;

/**
 * Only the client dials. Before Shunt uses the new lane, each end must send on it a secret that
 * was exchanged on the first lane. If a function here fails, Shunt tries the next lane, and reports
 * the error's text as the reason. With credentials, the frames after those secrets are TLS records
 * and the transport's bulk table is not used, unless the ends agree to go without TLS.
 */
typedef struct shunt_upgrade_ops {
    uint32_t size;

    /** Server: makes a lane that waits for this client, and says in `offer` how to reach it. */
    shunt_status (*offer)(void *context, const shunt_peer *peer, uint8_t offer[SHUNT_OFFER_MAX],
                          size_t *offer_size, shunt_lane **lane);
    /** Client: takes up an offer, which is untrusted. The lane may be writable at once. */
    shunt_status (*join)(void *context, const shunt_peer *peer, const uint8_t *offer,
                         size_t offer_size, shunt_lane **lane);
    /**
     * Optional, for a lane that needs more than an offer to connect: takes what the peer's lane
     * raised as a `note`. That is untrusted, and may have been meant for an earlier lane.
     */
    void (*note)(shunt_lane *lane, const shunt_peer *peer, const void *data, size_t size);
} shunt_upgrade_ops;

/* ---- The transport ---- */

/** Takes facts for `shunt info`. A topic is one word, such as "port"; a subject names the thing. */
typedef struct shunt_report {
    uint32_t size;
    void (*add)(struct shunt_report *report, const char *topic, const char *subject,
                const char *format, ...) SHUNT_PRINTF(4, 5);
} shunt_report;

/** The head of an HTTP/1 request. Its texts last until the parser is closed. */
typedef struct shunt_http_request {
    const char *method; /**< "GET" */
    const char *path;   /**< without its scheme, host and query */
    unsigned refusal;   /**< 0, or the HTTP status that a bad request deserves */
    const char *why;    /**< with that */
} shunt_http_request;

/**
 * The table of the `http` plugin, which keeps llhttp out of libshunt. It reads the head of one
 * request, for a server's GET /metrics, and does no I/O. No other transport needs this.
 */
typedef struct shunt_http_ops {
    uint32_t size;

    /** NULL when out of memory. */
    void *(*open)(void);
    void (*close)(void *parser);
    /** Takes the next bytes. NULL asks for more; after anything else only `close` may follow. */
    const shunt_http_request *(*parse)(void *parser, const void *data, size_t size);
} shunt_http_ops;

typedef struct shunt_transport {
    uint32_t size;
    uint32_t abi;     /**< SHUNT_TRANSPORT_ABI */
    const char *name; /**< as in NAME:// and libshunt-NAME.so */

    /** Makes one worker's context. A failure says why the transport is of no use here. */
    shunt_status (*open)(shunt_host *host, void **context);
    /** Comes after its last lane and listener have been closed. */
    void (*close)(void *context);

    const shunt_cm_ops *cm;
    const shunt_upgrade_ops *upgrade;
    const shunt_bulk_ops *bulk;
    const shunt_memory_ops *memory;
    const shunt_tls_ops *tls;

    /**
     * Optional: reports its devices, and fails if it is of no use here. `context` is NULL if `open`
     * failed.
     */
    shunt_status (*describe)(shunt_host *host, void *context, shunt_report *report);

    const shunt_grpc_ops *grpc;
    const shunt_http_ops *http;
} shunt_transport;

/** The one symbol that a plugin exports. A plugin is never unloaded. */
SHUNT_API extern const shunt_transport shunt_plugin;

#ifdef __cplusplus
}
#endif
#endif
