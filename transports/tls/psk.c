/* Pre-shared keys. A client offers the first, and a server accepts any. */
#include <ctype.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "tls/tls.h"

enum {
    PSK_MIN = 16,
    HASH_SIZE = SHA256_DIGEST_LENGTH,
    BINDERS_SIZE = 2 + 1 + HASH_SIZE, /* a list of one, which ends a ClientHello */
};

static const char psk_identity[] = "shunt";

/* ---- Their text ---- */

/* Hex digits, of one line or of all. */
struct digits {
    struct tls_psk key;
    size_t count;
};

static void add_digit(struct digits *digits, int digit)
{
    size_t at = digits->count++ / 2;

    if (at < sizeof digits->key.bytes)
        digits->key.bytes[at] = (uint8_t)(digits->key.bytes[at] << 4 | digit);
    digits->key.size = digits->count / 2;
}

static bool is_key(const struct digits *digits)
{
    return digits->count % 2 == 0 && digits->key.size >= PSK_MIN &&
           digits->key.size <= sizeof digits->key.bytes;
}

/* False if the line is neither empty nor a key that there is room for. */
static bool end_line(struct tls_keys *keys, struct digits *line)
{
    bool is_taken = is_key(line) && keys->psk_count < TLS_PSKS_MAX, is_empty = line->count == 0;

    if (is_taken)
        keys->psks[keys->psk_count++] = line->key;
    OPENSSL_cleanse(line, sizeof *line);
    return is_taken || is_empty;
}

static size_t byte_order_mark_size(const uint8_t *text, size_t size)
{
    if (size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0)
        return 3;
    return size >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0) ? 2
                                                                                               : 0;
}

/*
 * Each line is a key; or else all lines together are one, as xxd wraps it. Where both readings
 * work, a server accepts the joined one too, which is what a client of Shunt 0.1.0 offers. Passes
 * over blanks, and the zeros that UTF-16 puts between digits.
 */
bool tls_parse_psks(struct tls_keys *keys, const uint8_t *text, size_t size)
{
    size_t at = byte_order_mark_size(text, size);
    struct digits line = {0}, joined = {0};
    bool is_wide = at == 2, is_hex = true, has_key_a_line = true;

    for (; at < size && is_hex; at++) {
        int digit = OPENSSL_hexchar2int(text[at]);

        if (text[at] == '\n')
            has_key_a_line &= end_line(keys, &line);
        is_hex = digit >= 0 || isspace(text[at]) || (is_wide && text[at] == 0);
        if (digit >= 0) {
            add_digit(&line, digit);
            add_digit(&joined, digit);
        }
    }
    if (!end_line(keys, &line) || !has_key_a_line)
        keys->psk_count = 0;
    if (keys->psk_count != 1 && is_key(&joined))
        keys->psks[keys->psk_count++] = joined.key;
    OPENSSL_cleanse(&joined, sizeof joined);
    return is_hex && keys->psk_count > 0;
}

/* ---- Which one a client has ---- */

static bool hmac(const void *key, size_t key_size, const void *data, size_t size,
                 uint8_t out[HASH_SIZE])
{
    return HMAC(EVP_sha256(), key, (int)key_size, data, size, out, NULL) != NULL;
}

/* RFC 8446's HKDF-Expand-Label for one block, in place. `context` is a hash, or NULL. */
static bool expand_label(uint8_t secret[HASH_SIZE], const char *label, const uint8_t *context)
{
    uint8_t info[64] = {0, HASH_SIZE, (uint8_t)strlen(label)};
    uint8_t *end = mempcpy(info + 3, label, info[2]);

    *end++ = context ? HASH_SIZE : 0;
    if (context)
        end = mempcpy(end, context, HASH_SIZE);
    *end++ = 1;
    return hmac(secret, HASH_SIZE, info, (size_t)(end - info), secret);
}

static bool has_made_binder(const struct tls_psk *psk, const uint8_t hello_hash[HASH_SIZE],
                            const uint8_t binder[HASH_SIZE])
{
    uint8_t secret[HASH_SIZE] = {0}, empty_hash[HASH_SIZE];
    bool has = SHA256(secret, 0, empty_hash) &&
               hmac(secret, HASH_SIZE, psk->bytes, psk->size, secret) &&
               expand_label(secret, "tls13 ext binder", empty_hash) &&
               expand_label(secret, "tls13 finished", NULL) &&
               hmac(secret, HASH_SIZE, hello_hash, HASH_SIZE, secret) &&
               CRYPTO_memcmp(secret, binder, HASH_SIZE) == 0;

    OPENSSL_cleanse(secret, sizeof secret);
    return has;
}

/*
 * All keys go by one identity, and OpenSSL tries only one key for it. So this picks the one that
 * fits the first ClientHello's binder. It proves nothing: OpenSSL then checks the binder itself.
 */
static void choose_psk(int is_sent, int version, int type, const void *message, size_t size,
                       SSL *ssl, void *arg)
{
    struct tls_session *session = SSL_get_app_data(ssl);
    const uint8_t *hello = message;
    uint8_t hello_hash[HASH_SIZE];

    (void)version, (void)arg;
    if (is_sent || type != SSL3_RT_HANDSHAKE)
        return;
    SSL_set_msg_callback(ssl, NULL);
    if (size <= BINDERS_SIZE || !SHA256(hello, size - BINDERS_SIZE, hello_hash))
        return;
    for (size_t i = 1; i < session->keys->psk_count; i++)
        if (has_made_binder(&session->keys->psks[i], hello_hash, hello + size - HASH_SIZE))
            session->psk_index = i;
}

/* ---- OpenSSL's callbacks ---- */

/* OpenSSL takes an external key in the form of a session. NULL when out of memory. */
static SSL_SESSION *session_of_psk(SSL *ssl)
{
    const struct tls_session *own = SSL_get_app_data(ssl);
    const struct tls_psk *psk = &own->keys->psks[own->psk_index];
    const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, (const unsigned char *)"\x13\x01");
    SSL_SESSION *session = SSL_SESSION_new();

    if (session && SSL_SESSION_set1_master_key(session, psk->bytes, psk->size) &&
        SSL_SESSION_set_cipher(session, cipher) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_psk(SSL *ssl, const EVP_MD *hash, const unsigned char **identity, size_t *size,
                     SSL_SESSION **session)
{
    (void)hash;
    *identity = (const unsigned char *)psk_identity;
    *size = strlen(psk_identity);
    *session = session_of_psk(ssl);
    return *session != NULL;
}

static int find_psk(SSL *ssl, const unsigned char *identity, size_t size, SSL_SESSION **session)
{
    bool is_ours = size == strlen(psk_identity) && memcmp(identity, psk_identity, size) == 0;

    *session = is_ours ? session_of_psk(ssl) : NULL;
    return !is_ours || *session;
}

/* A client trusts no authority, so a server that shows a certificate instead is turned down. */
void tls_use_psks(struct tls_keys *keys)
{
    if (!keys->is_server) {
        SSL_CTX_set_psk_use_session_callback(keys->context, offer_psk);
        SSL_CTX_set_verify(keys->context, SSL_VERIFY_PEER, NULL);
        return;
    }
    SSL_CTX_set_psk_find_session_callback(keys->context, find_psk);
    if (keys->psk_count > 1)
        SSL_CTX_set_msg_callback(keys->context, choose_psk);
}
