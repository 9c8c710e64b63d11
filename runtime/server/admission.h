/*
 * Keeps a server within its limits by making calls wait for their handlers, each connection's in
 * order and connections in turn. A call waits for what its client can do nothing about: the calls
 * of others, and replies that have yet to leave. It is refused only if its client alone is past a
 * limit, or there is no room to keep it. Before it comes to the second, the client is asked to keep
 * further calls back.
 */
#ifndef SERVER_ADMISSION_H
#define SERVER_ADMISSION_H

#include "conn/connection.h"
#include "server/request.h"
#include "server/waits/waits.h"

void admission_init(struct server_conn_set *conns);

/*
 * For a call that may be near a limit. True if it goes on to its handler. Otherwise it has been
 * refused, or it waits and will be given to server_conn_serve() again.
 */
bool admission_admit(shunt_request *rq, struct inbound *call);

/*
 * The request takes no place among SHUNT_MAX_CALLS from here on, unless its connection has a few
 * such already. admission_admit() does this for a method that `is_exempt`, and lets it pass.
 */
void admission_exempt(shunt_request *rq);

/* What the connection's waiting calls wait for. It must have some. */
enum wait admission_wait(const struct server_conn *conn);

/* Also of a request that waits, whose envelope has not been opened. */
shunt_time admission_deadline(const shunt_request *rq);

/* request_refuse(), which also drops a client that lets refusals pile up on a full server. */
void admission_refuse(shunt_request *rq, enum refusal refusal);

/* For a request that stays for a while after its answer. */
void admission_note_answer(shunt_request *rq);

/* For a connection that has closed. */
void admission_forget(struct server_conn *conn);

/* For a request that is being recycled after it had to do with a limit. */
void admission_release(shunt_request *rq);

/* Looks at every waiting call again, as a timer does for the room that no event announces. */
void admission_review(struct server_conn_set *conns);

#endif
