/*
 * Keys and certificates, made afresh in the running test's folder. Paths last as long as the test.
 */
#ifndef TESTS_CERTIFICATES_H
#define TESTS_CERTIFICATES_H

#include <stddef.h>

struct identity {
    const char *cert_file, *key_file;
};

struct certificate_spec {
    const char *common_name;
    const char *other_names;       /* such as "DNS:node7,IP:127.0.0.1"; or NULL */
    const struct identity *issuer; /* NULL: it signs itself, and may sign others */
    long first_day, last_day;      /* counted from today; both 0 for a day each way */
    const char *constraints;       /* of an authority, such as "permitted;DNS:a.example"; or NULL */
    long seconds_ahead;            /* by which its start comes later than `first_day` says */
};

struct identity make_identity(struct certificate_spec spec);

const char *make_secret_file(const void *bytes, size_t size);

#endif
