/*
 * All of a group's processes use the certificate and key in `current`, a symbolic link in its
 * folder. Generation N has the names "N.soak" and "soak".
 */
#ifndef SOAK_CERTIFICATES_H
#define SOAK_CERTIFICATES_H

#include "soak/group.h"

/* Makes an authority and the first generation, and names them in the environment. */
void certificates_set_up(struct group *group);

/* Makes the next generation, in a subfolder that has its number. */
void certificates_issue(struct group *group);

#endif
