/* Keeps Shunt's descriptors out of the places of standard streams that the program has closed. */
#ifndef PROCESS_STANDARD_STREAMS_H
#define PROCESS_STANDARD_STREAMS_H

/*
 * Fills each of descriptors 0 to 2 that is closed with one that can be neither read nor written,
 * and that exec() closes. Call it before making a descriptor that outlives the call. Any thread.
 */
void reserve_standard_streams(void);

#endif
