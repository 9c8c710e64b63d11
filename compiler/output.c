#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/table.h"

struct output *output_add(output_list *outputs, const char *path)
{
    struct output *output = NEW(struct output);

    output->path = path;
    list_add(*outputs, output);
    return output;
}

/* These return 0 or an errno. */

static int make_folders(const char *path, string_list *made)
{
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        const char *folder = copy_text(path, (size_t)(slash - path));

        if (mkdir(folder, 0777) == 0)
            list_add(*made, folder);
        else if (errno != EEXIST)
            return errno;
    }
    return 0;
}

static int write_file(const char *path, int flags, const struct text *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC | flags, 0666), error = 0;

    if (fd < 0)
        return errno;
    for (size_t done = 0; done < text->size && !error;) {
        ssize_t size = write(fd, text->data + done, text->size - done);

        if (size >= 0)
            done += (size_t)size;
        else if (errno != EINTR)
            error = errno;
    }
    return close(fd) && !error ? errno : error;
}

/* Writes the file under a temporary name. A device, a pipe or a link waits for the commit. */
static int stage(struct output *output, size_t index, string_list *made)
{
    struct stat status;
    const char *slash = strrchr(output->path, '/');
    int error = make_folders(output->path, made);

    if (error)
        return error;
    if (stat(output->path, &status) == 0 && S_ISDIR(status.st_mode))
        return EISDIR;
    if (lstat(output->path, &status) == 0) {
        if (!S_ISREG(status.st_mode))
            return 0;
    } else if (errno != ENOENT) {
        return errno;
    }
    output->temporary = format("%.*s.shuntc-%ld-%zu", slash ? (int)(slash + 1 - output->path) : 0,
                               output->path, (long)getpid(), index);
    unlink(output->temporary);
    return write_file(output->temporary, O_CREAT | O_EXCL, &output->text);
}

static int commit(const struct output *output)
{
    if (!output->temporary)
        return write_file(output->path, O_CREAT | O_TRUNC, &output->text);
    return rename(output->temporary, output->path) ? errno : 0;
}

static bool succeeded(struct report *report, const struct output *output, int error)
{
    if (error)
        report_error(report, NOWHERE, "cannot write %s: %s", output->path, strerror(error));
    return !error;
}

static bool write_all(struct report *report, output_list outputs, string_list *made)
{
    for (size_t i = 0; i < outputs.count; i++) {
        if (!succeeded(report, outputs.items[i], stage(outputs.items[i], i, made)))
            return false;
    }
    /* Those that were not staged can still fail, so they go before any rename. */
    for (int staged = 0; staged <= 1; staged++) {
        list_for_each (output, outputs) {
            if ((output->temporary != NULL) == staged && !succeeded(report, output, commit(output)))
                return false;
        }
    }
    return true;
}

bool output_write(struct report *report, output_list outputs)
{
    output_list wanted = {0};
    string_list made = {0};
    struct table paths = {0};
    struct stat status;

    list_for_each (output, outputs) {
        if (table_add(&paths, NULL, output->path, output)) {
            report_error(report, NOWHERE, "two outputs would both be %s", output->path);
            return false;
        }
        if (output->keep_existing && lstat(output->path, &status) == 0)
            report_note(report, NOWHERE, "%s exists, and is left as it is", output->path);
        else
            list_add(wanted, output);
    }
    if (write_all(report, wanted, &made))
        return true;
    list_for_each (output, wanted) {
        if (output->temporary)
            unlink(output->temporary);
    }
    while (made.count)
        rmdir(made.items[--made.count]);
    return false;
}
