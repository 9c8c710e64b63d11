/* Objects as the files of one folder. Any thread. On failure shunt_last_error() says why. */
#ifndef EXAMPLES_OBJSTORE_FOLDER_H
#define EXAMPLES_OBJSTORE_FOLDER_H

#include <shunt/status.h>

/*
 * Opens a file with no name, which vanishes unless it is published, even if the process is killed.
 */
shunt_status folder_begin(int folder, shunt_str name, int *file);
shunt_status folder_publish(int folder, shunt_str name, int file);

shunt_status folder_open(int folder, shunt_str name, int *file);

shunt_status file_write(int file, const void *data, size_t size);
/* `*size` is the room at `data`, and then what was read: 0 at the end. */
shunt_status file_read(int file, void *data, size_t *size);
/* Waits until the disk has what was written. */
shunt_status file_sync(int file);

#endif
