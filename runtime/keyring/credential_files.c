#include "keyring/credential_files.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/error.h"
#include "process/standard_streams.h"

#define FNV_PRIME 0x100000001b3U

bool credential_file_can_be_reread(const char *path)
{
    static const char *const descriptors[] = {"/dev/stdin", "/dev/fd/*", "/proc/*/fd/*"};
    struct stat file;

    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        if (fnmatch(descriptors[i], path, FNM_PATHNAME) == 0)
            return false;
    return stat(path, &file) != 0 || S_ISREG(file.st_mode);
}

struct line {
    uint64_t size, dashes;
    bool is_marker;
};

/* A key has an even number of digits, up to 128. */
static uint64_t key_size_bit(uint64_t digits)
{
    return digits > 0 && digits <= 128 && digits % 2 == 0 ? (uint64_t)1 << (digits / 2 - 1) : 0;
}

/* The hash need not resist an attacker: it compares only the contents of one path. */
static void add_byte(struct file_state *state, struct line *line, uint8_t byte)
{
    state->hash = (state->hash ^ byte) * FNV_PRIME;
    state->size++;
    if (byte == '\n') {
        state->key_sizes |= key_size_bit(line->size);
        *line = (struct line){0};
    } else if (byte > ' ' && byte <= '~') { /* so not a byte order mark */
        line->is_marker |= line->size == 0 && byte == '-';
        line->dashes += byte == '-';
        state->last_line_size = ++line->size;
    }
}

/* Returns an errno, or 0. */
static int read_contents(int fd, struct file_state *state)
{
    struct line line = {0};
    uint8_t bytes[4096];
    struct stat file;
    ssize_t size;

    if (fstat(fd, &file) != 0)
        return errno;
    if (!S_ISREG(file.st_mode))
        return S_ISDIR(file.st_mode) ? EISDIR : ESPIPE;
    while ((size = read(fd, bytes, sizeof bytes)) > 0)
        for (ssize_t i = 0; i < size; i++)
            add_byte(state, &line, bytes[i]);
    explicit_bzero(bytes, sizeof bytes);
    state->key_sizes |= key_size_bit(line.size);
    state->lacks_newline = line.size > 0;
    state->ends_amid_marker = line.is_marker && line.dashes < 2 * strlen("-----");
    return size < 0 ? errno : 0;
}

static struct file_state state_of(const char *path)
{
    struct file_state state = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    if (fd < 0)
        return (struct file_state){.error = errno};
    state.error = read_contents(fd, &state);
    close(fd);
    return state;
}

void snapshot_take(struct snapshot *snapshot, char *const paths[CREDENTIAL_COUNT])
{
    reserve_standard_streams();
    for (size_t i = 0; i < CREDENTIAL_COUNT; i++)
        snapshot->of[i] = paths[i] ? state_of(paths[i]) : (struct file_state){0};
}

bool snapshots_equal(const struct snapshot *one, const struct snapshot *other)
{
    for (size_t i = 0; i < CREDENTIAL_COUNT; i++)
        if (one->of[i].error != other->of[i].error || one->of[i].size != other->of[i].size ||
            one->of[i].hash != other->of[i].hash)
            return false;
    return true;
}

bool snapshot_has_shrunk(const struct snapshot *before, const struct snapshot *after)
{
    for (size_t i = 0; i < CREDENTIAL_COUNT; i++)
        if (after->of[i].size < before->of[i].size)
            return true;
    return false;
}

/*
 * PEM's reader passes over half a BEGIN line, and half a pre-shared key is a shorter key. A
 * rotation changes the order of keys, which may differ in size.
 */
static bool is_cut_short(enum credential kind, const struct file_state *before,
                         const struct file_state *after)
{
    if (kind == CREDENTIAL_PSK)
        return after->lacks_newline && after->last_line_size < before->last_line_size &&
               !(before->key_sizes & key_size_bit(after->last_line_size));
    return after->ends_amid_marker && after->hash != before->hash;
}

shunt_status snapshot_check(const struct snapshot *before, const struct snapshot *after,
                            char *const paths[CREDENTIAL_COUNT])
{
    for (enum credential kind = 0; kind < CREDENTIAL_COUNT; kind++) {
        if (after->of[kind].error)
            return shunt_error(SHUNT_INVALID_ARGUMENT, "cannot read %.600s: %s", paths[kind],
                               errno_text(after->of[kind].error));
        if (is_cut_short(kind, &before->of[kind], &after->of[kind]))
            return shunt_error(SHUNT_INVALID_ARGUMENT,
                               "%.600s stops in the middle of a line, as if half written; if it "
                               "is whole, end it with a newline",
                               paths[kind]);
    }
    return SHUNT_OK;
}
