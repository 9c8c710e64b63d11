/* Tells whether credential files have changed, by their contents alone. */
#ifndef KEYRING_CREDENTIAL_FILES_H
#define KEYRING_CREDENTIAL_FILES_H

#include <shunt/security.h>

enum credential {
    CREDENTIAL_PSK,
    CREDENTIAL_CERT,
    CREDENTIAL_KEY,
    CREDENTIAL_CA,
    CREDENTIAL_COUNT
};

/* Zeroed for a credential that has no file. */
struct file_state {
    int error; /* an errno, if it could not be read */
    uint64_t size, hash;
    uint64_t last_line_size; /* of the last that is not empty, without its end */
    uint64_t key_sizes;      /* a bit for each size of pre-shared key that some line has */
    bool lacks_newline;      /* at its end */
    bool ends_amid_marker;   /* such as "-----BEGIN CERT" */
};

struct snapshot {
    struct file_state of[CREDENTIAL_COUNT];
};

/* False for a pipe, a device, or the path of a descriptor, whose number may be reused. */
bool credential_file_can_be_reread(const char *path);

/* `paths` may have NULLs. Allocates nothing. */
void snapshot_take(struct snapshot *snapshot, char *const paths[CREDENTIAL_COUNT]);

bool snapshots_equal(const struct snapshot *one, const struct snapshot *other);
bool snapshot_has_shrunk(const struct snapshot *before, const struct snapshot *after);

/* Refuses a file that could not be read, or that is cut short in a way that would still parse. */
shunt_status snapshot_check(const struct snapshot *before, const struct snapshot *after,
                            char *const paths[CREDENTIAL_COUNT]);

#endif
