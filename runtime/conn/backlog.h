/*
 * The frames that a server has received and has had no time for. A lane delivers all that it has
 * read, so once the worker's turn is over the rest is copied here, and waits in a fair queue.
 */
#ifndef CONN_BACKLOG_H
#define CONN_BACKLOG_H

#include "sched/fair_queue.h"
#include "wire/frame_buf.h"

struct connection;

struct backlog {
    struct fair_queue queue;
    size_t bytes;
    bool is_paused;
    bool was_paused;       /* since it was last empty, so frames may lie unread in the lane */
    shunt_time arrived_at; /* of the frame that is being delivered from here, else 0 */
};

/* True if it took the frame, or if the connection has gone. Else the caller delivers it. */
bool backlog_take_frame(struct connection *connection, const void *data, size_t size);

/* The same for a large frame that is whole, which it then owns. */
bool backlog_take_large(struct connection *connection, struct frame_buf *buf);

/* Likewise for the lane's failure, which must come after its frames. */
bool backlog_take_failure(struct connection *connection, const char *why, bool fault);

/* For a task that is about to call the program back. True if it must return, to be run again. */
bool backlog_take_task(struct connection *connection, struct task *task);

void backlog_close(struct connection *connection);

#endif
