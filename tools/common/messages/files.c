#include "common/messages/files.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/cli/fail.h"

enum {
    PIECE = 8 << 20,
    PIPED_MAX = 1 << 30,
    DRAFTS_MAX = 64,
};

static bool is_file_at(const char *path, const struct stat *file)
{
    struct stat named;

    return stat(path, &named) == 0 && named.st_dev == file->st_dev && named.st_ino == file->st_ino;
}

/* Any number of users can share /dev/null. */
static bool names_descriptor(const char *path, int fd)
{
    struct stat file;

    return strcmp(path, "-") == 0 ||
           (fstat(fd, &file) == 0 && is_file_at(path, &file) && !is_file_at("/dev/null", &file));
}

void attachment_parse(struct attachment *attachment, const char *argument, int standard_fd)
{
    const char *equals = strchr(argument, '=');

    if (!equals || !equals[1])
        fail(EXIT_USAGE, "--in and --out take FIELD=PATH, not \"%s\"", argument);
    attachment->argument = argument;
    attachment->path = equals + 1;
    attachment->is_standard = names_descriptor(attachment->path, standard_fd);
}

bool attachments_share_field(const struct attachment *a, const struct attachment *b)
{
    for (size_t i = 0; i < a->depth; i++)
        if (a->fields[i] != b->fields[i])
            return false;
    return a->depth == b->depth;
}

static void find_fields(struct attachment *attachment, const struct type *type)
{
    const char *at = attachment->argument, *equals = attachment->path - 1;
    const struct field *field = NULL;

    for (size_t size; at < equals; at += size + 1, type = field->type) {
        char name[256];

        size = strcspn(at, ".=");
        snprintf(name, sizeof name, "%.*s", (int)size, at);
        field = type && attachment->depth < FIELD_PATH_MAX ? type_find(type, name) : NULL;
        if (!field)
            fail(EXIT_USAGE, "%s: there is no field %s in %s", attachment->argument, name,
                 type ? type->codec.name : "what is no message");
        attachment->fields[attachment->depth++] = field;
    }
    if (!field || (field->kind != SHUNT_KIND_BYTES && field->kind != SHUNT_KIND_BULK))
        fail(EXIT_USAGE, "%s: only a bytes field can be a file", attachment->argument);
}

/* ---- Inputs ---- */

static shunt_bytes read_whole(int fd, const char *path)
{
    uint8_t *data = mmap(NULL, PIPED_MAX + 1UL, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t size = 0;

    for (ssize_t more = 1; more > 0; size += (size_t)more) {
        if (size > PIPED_MAX)
            fail(EXIT_USAGE, "%s is no regular file and has more than 1 GiB; save it to one first",
                 path);
        if (data == MAP_FAILED || (more = read(fd, data + size, PIPED_MAX + 1UL - size)) < 0)
            fail_with_errno(EXIT_USAGE, "cannot read", path);
    }
    return shunt_bytes_of(data, size);
}

void input_file_open(struct attachment *input, const struct type *type)
{
    struct stat file;

    find_fields(input, type);

    int fd = input->is_standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                : open(input->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &file) != 0)
        fail_with_errno(EXIT_USAGE, "cannot read", input->path);

    void *data = S_ISREG(file.st_mode) && lseek(fd, 0, SEEK_CUR) == 0
                     ? mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, fd, 0)
                     : MAP_FAILED;
    input->contents = data == MAP_FAILED ? read_whole(fd, input->path)
                                         : shunt_bytes_of(data, (size_t)file.st_size);
    close(fd);
}

static void check_oneof(const struct attachment *input, const struct message *message,
                        const struct field *field)
{
    const struct field *rival = message_rival(message, field);

    if (rival && rival != field)
        fail(EXIT_USAGE, "%s: %s is given already, and it and %s are a oneof", input->argument,
             rival->name, field->name);
}

void input_file_attach(const struct attachment *input, shunt_arena *arena, struct message *message)
{
    const struct field *field = input->fields[input->depth - 1];

    for (size_t i = 0; i + 1 < input->depth; i++) {
        const struct field *outer = input->fields[i];

        check_oneof(input, message, outer);
        message = message_values(message, outer)->count
                      ? (struct message *)message_get(message, outer)
                      : message_add(arena, message, outer);
    }
    check_oneof(input, message, field);
    if (!field->is_repeated && message_values(message, field)->count > 0)
        fail(EXIT_USAGE, "%s: that field has a value already", input->argument);
    if (field->kind == SHUNT_KIND_BULK)
        *(shunt_bulk *)message_add(arena, message, field) =
            shunt_bulk_of(input->contents.data, input->contents.size);
    else
        *(shunt_bytes *)message_add(arena, message, field) = input->contents;
}

/* ---- Outputs ---- */

static char *volatile drafts[DRAFTS_MAX];
static size_t draft_count;
static int reserved_output = -1;

void reserve_standard_output(void)
{
    reserved_output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (reserved_output < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        fail_with_errno(EXIT_FAILURE, "cannot write", "standard output");
}

static void remove_drafts(void)
{
    for (size_t i = 0; i < DRAFTS_MAX; i++)
        if (drafts[i])
            unlink(drafts[i]);
}

static void remove_drafts_and_die(int number)
{
    remove_drafts();
    signal(number, SIG_DFL);
    raise(number);
}

static void open_draft(struct attachment *output, mode_t mode)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};

    output->target = realpath(output->path, NULL);
    if (!output->target)
        output->target = must(strdup(output->path));
    if (draft_count == DRAFTS_MAX || asprintf(&output->draft, "%s.XXXXXX", output->target) < 0)
        must(NULL);
    output->fd = mkostemp(output->draft, O_CLOEXEC);
    if (output->fd < 0)
        return;
    fchmod(output->fd, mode);
    drafts[draft_count++] = output->draft;
    atexit(remove_drafts);
    at_quick_exit(remove_drafts);
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        if (signal(endings[i], remove_drafts_and_die) == SIG_IGN)
            signal(endings[i], SIG_IGN);
}

void output_file_open(struct attachment *output, const struct type *type)
{
    struct stat file;
    mode_t mask = umask(0);

    umask(mask);
    find_fields(output, type);

    bool exists = stat(output->path, &file) == 0;
    if (output->is_standard)
        output->fd = fcntl(reserved_output, F_DUPFD_CLOEXEC, 0);
    else if (exists && !S_ISREG(file.st_mode))
        output->fd = open(output->path, O_WRONLY | O_CLOEXEC);
    else
        open_draft(output, exists ? file.st_mode & 0777 : 0666 & ~mask);
    if (output->fd < 0)
        fail_with_errno(EXIT_USAGE, "cannot write", output->path);
}

static void save(const struct attachment *output, const shunt_bulk *value)
{
    static uint8_t piece[PIECE];

    for (uint64_t at = 0, size; at < value->size; at += size) {
        size = value->size - at < PIECE ? value->size - at : PIECE;

        shunt_status status = shunt_bulk_read(value, at, shunt_bulk_of(piece, size));
        if (status != SHUNT_OK)
            fail_with_status(EXIT_STATUS_BASE + (int)status, status, shunt_last_error());
        for (ssize_t done = 0, more; done < (ssize_t)size; done += more)
            if ((more = write(output->fd, piece + done, size - (size_t)done)) < 0)
                fail_with_errno(EXIT_FAILURE, "cannot write", output->path);
    }
}

static void take_at(struct attachment *output, struct message *message, size_t level)
{
    const struct field *field = output->fields[level];
    struct values *values = &message->values[field - message->type->fields];

    /* Bytes without presence are not sent when they are empty, so their absence is a value. */
    if (values->count == 0 && (field->type || field->has_presence))
        output->was_missed = true;
    else if (!field->type)
        output->was_found = true;
    for (size_t i = 0; i < values->count; i++) {
        void *value = (void *)message_value(message, field, i);
        const shunt_bytes *bytes = value;

        if (field->type)
            take_at(output, value, level + 1);
        else if (field->kind == SHUNT_KIND_BULK)
            save(output, value);
        else
            save(output, &(shunt_bulk){.data = bytes->data, .size = bytes->size});
    }
    if (!field->type)
        *values = (struct values){.is_taken = true};
}

void output_file_take(struct attachment *output, struct message *message)
{
    take_at(output, message, 0);
}

void output_file_keep(struct attachment *output)
{
    if (output->was_missed && !output->was_found) {
        warnx("%s: no reply has that field, so nothing was written", output->argument);
        close(output->fd);
        return;
    }
    if (close(output->fd) != 0 || (output->draft && rename(output->draft, output->target) != 0))
        fail_with_errno(EXIT_FAILURE, "cannot write", output->path);
    for (size_t i = 0; i < draft_count; i++)
        drafts[i] = drafts[i] == output->draft ? NULL : drafts[i];
}
