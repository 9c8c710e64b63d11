/* What keeps a stream from moving, for people. */
#ifndef RPC_STREAM_WAIT_H
#define RPC_STREAM_WAIT_H

#include "rpc/stream.h"

enum stream_wait {
    STREAM_WAITS_FOR_NOTHING,
    STREAM_WAITS_FOR_QUOTA,  /* to fetch a message's bulk */
    STREAM_WAITS_FOR_COPIES, /* to come back, since their budget is tight */
    STREAM_WAITS_FOR_BULK,
    STREAM_WAITS_FOR_READER,
    STREAM_WAITS_FOR_SENDER,
};

/* On the worker. */
enum stream_wait stream_find_wait(struct stream *stream);

#endif
