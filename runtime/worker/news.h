/*
 * How a function that must run no callback learns what has happened to a worker's connections while
 * nobody progressed it. These are for the owner, outside a round.
 */
#ifndef WORKER_NEWS_H
#define WORKER_NEWS_H

#include "worker/worker.h"

/* Reads nothing. True, and the worker is stale no more, if no connection can have ended. */
bool worker_peek(shunt_worker *worker);

/*
 * For a channel that has no running call. Does a round, unless the worker has another channel, a
 * server, a timer or a read, whose callbacks that could run. False if it has not.
 */
bool worker_try_silent_round(shunt_worker *worker);

#endif
