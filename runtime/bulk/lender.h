/* The sender's half of a ferry: it answers each PULL with a piece of a loan. */
#ifndef BULK_LENDER_H
#define BULK_LENDER_H

#include "bulk/ferry.h"
#include "bulk/loan.h"

struct loan *lender_find_loan(const struct ferry *ferry, uint32_t id);

/* False if the frame is malformed. */
bool lender_on_pull(struct ferry *ferry, const struct inbound *pull);
void lender_on_done(struct ferry *ferry, struct frame_header done);
void lender_on_return(struct ferry *ferry, uint32_t id);

/* The ferry's sender writes DATA with this. */
size_t lender_produce(struct sender *sender, shunt_lane *lane);

/* Fails the pieces of a posted loan. Afterwards nothing reads its memory. */
void lender_end_pieces(struct loan *loan);

/* Takes back the loans that have been idle since the last call. Whether others may yet expire. */
bool lender_expire_loans(struct ferry *ferry);

/* When the connection closes: ends all pieces at once, and later tells the loans' owners. */
void lender_stop(struct ferry *ferry);
void lender_return_all(struct ferry *ferry);

#endif
