/* What the tests of bad clients and of bad servers share. */
#ifndef TESTS_HOSTILE_H
#define TESTS_HOSTILE_H

#include <stddef.h>

/* A peer's text that would start a log line and clear the terminal, and how it must come out. */
#define FORGERY "x\nerror: forged\r\x1b[2J\xc2\x9b"
#define FORGERY_ESCAPED "x\\x0aerror: forged\\x0d\\x1b[2J\\xc2\\x9b"

#define SHARED_KEY "000102030405060708090a0b0c0d0e0f"

/* Has later servers and channels use TLS, with SHARED_KEY. */
void use_tls(void);

/* Runs it without TLS, and then with. */
void with_and_without_tls(void (*run)(void));

void log_everything(void);

/* The same bytes in every run. */
void fill_with_noise(void *bytes, size_t size);

/* Checks that the text is lines of printable ASCII, none of them FORGERY's. */
void check_harmless(const char *text);

/* Checks that no four bytes of the secret are in the text: as they are, escaped, or in hex. */
void check_hides(const char *text, const void *secret, size_t size);

#endif
