/* The peers that are written in C. Each follows peer_attach(), and returns after SIGTERM. */
#ifndef SOAK_PEERS_PROGRAMS_H
#define SOAK_PEERS_PROGRAMS_H

/* One thread makes all calls, with callbacks. */
void run_callback_client(void);
/* Each call has a thread and blocks it, and a link's threads share its channel. */
void run_threaded_client(void);
/* Starts the calls of the group's burst, and returns once all have succeeded. */
void run_burst_client(void);

/* Handlers run on the worker. */
void run_callback_server(void);
/* Handlers block on a pool's threads. */
void run_threaded_server(void);

#endif
