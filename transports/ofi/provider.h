/* How providers differ in ways that fi_getinfo() does not report. */
#ifndef OFI_PROVIDER_H
#define OFI_PROVIDER_H

#include "ofi/library.h"

#define OFI_EFA_DIRECT "efa-direct" /* a fabric's name */

struct ofi_traits {
    bool is_no_fabric; /* it goes through the kernel's sockets, or stays on the host */
    /* Its first send to a peer waits for a connection, and aborts the process if that fails. */
    bool may_abort;
    bool needs_event_queue; /* without one, an internal error aborts the process */
    bool is_efa_direct;     /* efa without its wire protocol, so the two cannot talk */

    /* It numbers each peer's messages, so both ends must remove an address, or neither. */
    bool numbers_messages;
    bool never_removes; /* an address stays in its table for as long as the endpoint */

    enum {
        OFI_WAKES_IF_AUTO, /* under manual progress its descriptor would wake nobody */
        OFI_WAKES,
        OFI_WAKES_MOSTLY, /* some of its own work waits for a poll */
    } waking;

    /* What takes the bytes out of a sender's memory. */
    enum {
        OFI_SOFTWARE_READS,
        OFI_DEVICE_READS,
        OFI_EFA_READS, /* the device if the endpoint says so, and only between hosts */
    } reading;
};

struct ofi_traits ofi_traits_of(const struct fi_info *info);

/* The largest message that an enabled endpoint can send. */
size_t ofi_max_message(const struct fi_info *info, struct fid_ep *ep);

/* Whether its reads of another host's memory run no software there. */
bool ofi_has_device_reads(const struct ofi_traits *traits, struct fid_ep *ep);

#endif
