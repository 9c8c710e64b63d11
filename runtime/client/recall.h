/* Takes calls back from a connection whose server cannot have seen them, to send them elsewhere. */
#ifndef CLIENT_RECALL_H
#define CLIENT_RECALL_H

struct client_conn;

/*
 * Has the call_queue queue each call whose CALL frame has not wholly left. No callback runs inside.
 */
void recall_unsent(struct client_conn *conn);

#endif
