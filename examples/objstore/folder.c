#include "folder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static shunt_status disk_error(const char *action)
{
    shunt_status status = errno == ENOSPC || errno == EDQUOT ? SHUNT_RESOURCE_EXHAUSTED
                          : errno == EEXIST                  ? SHUNT_ALREADY_EXISTS
                                                             : SHUNT_INTERNAL;

    return shunt_error(status, "cannot %s: %s", action, strerror(errno));
}

/* A file is called by its object's name in hexadecimal, so that no name can act as a path. */
static shunt_status name_file(shunt_str name, char file_name[NAME_MAX + 1])
{
    if (name.size == 0 || name.size > NAME_MAX / 2)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "a name has 1 to %d bytes", NAME_MAX / 2);
    for (size_t i = 0; i < name.size; i++)
        snprintf(file_name + 2 * i, 3, "%02x", (unsigned char)name.data[i]);
    return SHUNT_OK;
}

shunt_status folder_begin(int folder, shunt_str name, int *file)
{
    char file_name[NAME_MAX + 1];
    shunt_status status = name_file(name, file_name);

    if (status != SHUNT_OK)
        return status;
    if (faccessat(folder, file_name, F_OK, 0) == 0) /* spares the transfer; the link decides */
        return shunt_error(SHUNT_ALREADY_EXISTS, "there is an object '%s' already", name.data);
    *file = openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    return *file < 0 ? disk_error("make a file with O_TMPFILE") : SHUNT_OK;
}

shunt_status folder_publish(int folder, shunt_str name, int file)
{
    char file_name[NAME_MAX + 1], nameless[32];
    shunt_status status = name_file(name, file_name);

    if (status != SHUNT_OK)
        return status;
    snprintf(nameless, sizeof nameless, "/proc/self/fd/%d", file);
    if (linkat(AT_FDCWD, nameless, folder, file_name, AT_SYMLINK_FOLLOW) != 0)
        return disk_error("name the object");
    return file_sync(folder);
}

shunt_status folder_open(int folder, shunt_str name, int *file)
{
    char file_name[NAME_MAX + 1];
    shunt_status status = name_file(name, file_name);

    if (status != SHUNT_OK)
        return status;
    *file = openat(folder, file_name, O_RDONLY | O_CLOEXEC);
    if (*file < 0 && errno == ENOENT)
        return shunt_error(SHUNT_NOT_FOUND, "there is no object '%s'", name.data);
    return *file < 0 ? disk_error("open the object") : SHUNT_OK;
}

shunt_status file_write(int file, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t more = write(file, (const char *)data + done, size - done);

        if (more < 0)
            return disk_error("write");
        done += (size_t)more;
    }
    return SHUNT_OK;
}

shunt_status file_read(int file, void *data, size_t *size)
{
    ssize_t got = read(file, data, *size);

    if (got < 0)
        return disk_error("read");
    *size = (size_t)got;
    return SHUNT_OK;
}

shunt_status file_sync(int file)
{
    return fsync(file) != 0 ? disk_error("write to the disk") : SHUNT_OK;
}
