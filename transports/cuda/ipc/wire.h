/* What the two ends of a cuda_ipc lane tell each other. Numbers are little-endian. */
#ifndef CUDA_IPC_WIRE_H
#define CUDA_IPC_WIRE_H

#include <cuda.h>

#include <shunt/transport.h>

enum {
    WIRE_VERSION = 1,
    HANDLE_SIZE = 64,
    REFUSALS_MAX = 16,
    RANGES_MAX = 117,
    LIST_VERSION = 2,
    LISTED_MAX = 142,
    /* The allocations that a receiver is asked to keep open for one connection, */
    EXPORTS_MAX = 131072,
    /* or one whose wishes lack WISH_TAKES_LISTS. */
    UNLISTED_EXPORTS_MAX = 1024,
};

/* Random. Pids would not do: they repeat across hosts, containers and time. */
struct process_id {
    uint8_t bytes[16];
};

/* A way that has failed for memory of one of the sender's GPUs. */
struct refusal {
    uint8_t way;
    CUuuid gpu;
};

enum {
    WISH_SHARES = 1,
    WISH_HAS_FABRIC_ATTRIBUTE = 2,
    WISH_HAS_IMEX_CHANNEL = 4,
    WISH_TAKES_LISTS = 8, /* and NOTE_EXPORT and the notes after it */
};

/* It ends after its last refusal. */
struct wish {
    uint8_t version;
    uint8_t flags;
    struct process_id process;
    struct refusal refusals[REFUSALS_MAX];
};

struct range {
    uint64_t offset, size;
};

/* It ends after its last range. WAY_POINTER has none, and only a local grant's key in `handle`. */
struct ticket {
    uint8_t version;
    uint8_t way;
    uint8_t reserved[6];
    struct process_id process;
    CUuuid gpu;
    uint64_t buffer_id;
    uint64_t base, size; /* at the sender */
    uint8_t handle[HANDLE_SIZE];
    struct range ranges[RANGES_MAX];
};

/* At the sender, and within one allocation that a NOTE_EXPORT has described. */
struct listed_range {
    uint8_t address[8], size[6];
};

/* A ticket for ranges in many allocations. It ends after its last range. */
struct list_ticket {
    uint8_t version; /* LIST_VERSION */
    uint8_t reserved;
    struct listed_range ranges[LISTED_MAX];
};

/* Between ends that use lists, FORGET and UNOPENED concern all that overlaps `base` and `size`. */
enum note_kind {
    NOTE_DESCRIPTOR = 1, /* comes with one, ahead of the first ticket that needs it */
    NOTE_FORGET = 2,
    NOTE_UNOPENED = 3, /* from the receiver; the sender answers with NOTE_FORGET */
    NOTE_EXPORT = 4,   /* an export_note, ahead of the first list that needs it */
    NOTE_TAKEN = 5,    /* answers each NOTE_EXPORT of WAY_DESCRIPTOR */
    NOTE_ALIVE = 6,    /* the sender is watching its exports, and withdraws those that are freed */
    NOTE_HEARD = 7,    /* answers that; no further one comes before it */
};

struct note {
    uint8_t version;
    uint8_t kind;
    uint8_t reserved[6];
    uint64_t buffer_id;
    uint64_t base, size; /* at the sender */
};

struct export_note {
    struct note note;
    uint8_t way;
    uint8_t reserved[7];
    struct process_id process;
    CUuuid gpu;
    uint8_t handle[HANDLE_SIZE]; /* or a descriptor comes with it */
};

_Static_assert(sizeof(struct list_ticket) == 1990 && LISTED_MAX >= SHUNT_SPAN_MAX, "no padding");
_Static_assert(sizeof(struct export_note) == 136, "no padding");
_Static_assert(sizeof(struct wish) == 290 && sizeof(struct wish) <= SHUNT_WISH_MAX, "no padding");
_Static_assert(sizeof(struct ticket) == SHUNT_TICKET_MAX, "no padding");
_Static_assert(sizeof(CUipcMemHandle) == HANDLE_SIZE && sizeof(CUmemFabricHandle) == HANDLE_SIZE,
               "either handle fills the ticket's");

#endif
