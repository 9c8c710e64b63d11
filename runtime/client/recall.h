/* Takes calls back from a connection whose server cannot have seen them, to send them elsewhere. */
#ifndef CLIENT_RECALL_H
#define CLIENT_RECALL_H

#include "wire/frame_buf.h"

struct client_conn;

/*
 * Has the call_queue queue each call whose CALL frame has not wholly left. No callback runs inside.
 */
void recall_unsent(struct client_conn *conn);

/*
 * The same for one call that the lane has taken, but that the server has not acted on. It has used
 * an attempt only if it `has_left` this host. `frames` are all that
 * it has sent, none of which has earned credit or is a stream's message with bulk. False if the
 * call stays in its slot. Some of the frames may be left for the caller to free.
 */
bool recall_refused(struct client_conn *conn, uint32_t slot, struct frame_queue *frames,
                    bool has_left);

#endif
