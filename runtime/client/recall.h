/* Takes calls back from a connection whose server cannot have seen them, to send them elsewhere. */
#ifndef CLIENT_RECALL_H
#define CLIENT_RECALL_H

struct requester;

/* Has the router queue each call whose CALL frame has not wholly left. No callback runs inside. */
void recall_unsent(struct requester *requester);

#endif
