/* What the two kinds of client in C have in common. */
#ifndef SOAK_PEERS_CLIENT_H
#define SOAK_PEERS_CLIENT_H

#include "soak.shunt.h"
#include "soak/peers/job.h"

/* A job, with the means to make its calls. */
struct caller {
    struct job *job;
    shunt_channel *channel;
    shunt_call *call;
    void *buffer;
    uint64_t sent;
};

/* With a NULL `worker` the channel has its own. */
shunt_channel *client_open_channel(enum link link, shunt_worker *worker);
shunt_call *client_new_call(shunt_channel *channel);
void client_leave_at_sigterm(void);

void caller_open(struct caller *caller, shunt_channel *channel, enum link link, enum work work);
void caller_close(struct caller *caller);
void caller_renew_call(struct caller *caller);
/* Message number `sent` of the job's call. It lives until the next. */
soak_Payload caller_payload(struct caller *caller);
void caller_receive(struct caller *caller, const soak_Payload *reply);

#endif
