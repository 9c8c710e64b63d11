#include <ctype.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "tls/tls.h"

enum {
    PSK_MIN = 16,
    PSK_FILE_MAX = 1024,
    CERTIFICATE_CHAIN_MAX = 32 * 1024, /* of a peer that is not trusted yet */
};

static const char psk_identity[] = "shunt";

/* Only suites with SHA-256, since a pre-shared key is tied to one hash. */
static const char suites[] = "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256";

/* ---- Files ---- */

static shunt_status refuse_file(shunt_host *host, const char *what, const char *path,
                                const char *why)
{
    return host->error(SHUNT_INVALID_ARGUMENT, "cannot use %.600s as %s: %s", path, what, why);
}

/* Gives a plain reason before OpenSSL can give an obscure one. */
static shunt_status check_file(shunt_host *host, const char *what, const char *path, bool is_secret)
{
    struct stat file;

    if (faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) != 0 || stat(path, &file) != 0) {
        host->system_error(errno, "cannot read %.600s as %s", path, what);
        return SHUNT_INVALID_ARGUMENT;
    }
    if (S_ISDIR(file.st_mode))
        return refuse_file(host, what, path, "it is a folder");
    if (is_secret && S_ISREG(file.st_mode) && (file.st_mode & S_IROTH))
        host->log(SHUNT_LOG_WARN, "every user may read %s, which is %s; chmod 600 it", path, what);
    return SHUNT_OK;
}

/* ---- A pre-shared key ---- */

/* Passes over blanks, a byte order mark, and the zeros that UTF-16 puts between digits. */
static bool parse_psk(struct tls_keys *keys, const uint8_t *text, size_t size)
{
    size_t at = 0, digits = 0;

    if (size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0)
        at = 3;
    else if (size >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        at = 2;
    for (bool is_wide = at == 2; at < size; at++) {
        int digit = OPENSSL_hexchar2int(text[at]);

        if (isspace(text[at]) || (is_wide && text[at] == 0))
            continue;
        if (digit < 0 || digits == 2 * sizeof keys->psk)
            return false;
        keys->psk[digits / 2] = (uint8_t)(keys->psk[digits / 2] << 4 | digit);
        digits++;
    }
    keys->psk_size = digits / 2;
    return digits % 2 == 0 && keys->psk_size >= PSK_MIN;
}

static shunt_status read_psk(struct tls_keys *keys, const char *path)
{
    static const char what[] = "the pre-shared key";
    shunt_status status = check_file(keys->host, what, path, true);
    int fd = status == SHUNT_OK ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    uint8_t text[PSK_FILE_MAX];
    size_t size = 0;

    if (status != SHUNT_OK)
        return status;
    if (fd < 0)
        return keys->host->system_error(errno, "cannot read %.600s as %s", path, what);
    for (ssize_t got; size < sizeof text && (got = read(fd, text + size, sizeof text - size)) > 0;)
        size += (size_t)got;
    close(fd);
    if (size == sizeof text || !parse_psk(keys, text, size))
        status = refuse_file(keys->host, what, path,
                             "it must hold an even number of hex digits, 32 to 128, and nothing "
                             "else; make one with `openssl rand -hex 32`");
    OPENSSL_cleanse(text, sizeof text);
    return status;
}

/* OpenSSL takes an external key in the form of a session. NULL when out of memory. */
static SSL_SESSION *session_of_psk(SSL *ssl)
{
    const struct tls_keys *keys = ((const struct tls_session *)SSL_get_app_data(ssl))->keys;
    const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, (const unsigned char *)"\x13\x01");
    SSL_SESSION *session = SSL_SESSION_new();

    if (session && SSL_SESSION_set1_master_key(session, keys->psk, keys->psk_size) &&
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
static shunt_status use_psk(struct tls_keys *keys, const char *path)
{
    if (keys->is_server) {
        SSL_CTX_set_psk_find_session_callback(keys->context, find_psk);
    } else {
        SSL_CTX_set_psk_use_session_callback(keys->context, offer_psk);
        SSL_CTX_set_verify(keys->context, SSL_VERIFY_PEER, NULL);
    }
    return read_psk(keys, path);
}

/* ---- Certificates ---- */

/* Without this OpenSSL would ask at the terminal. */
/* NOLINTNEXTLINE(readability-non-const-parameter): OpenSSL's signature */
static int give_no_passphrase(char *buffer, int size, int is_for_writing, void *was_asked)
{
    (void)buffer, (void)size, (void)is_for_writing;
    if (was_asked)
        *(bool *)was_asked = true;
    return -1;
}

static shunt_status use_private_key(struct tls_keys *keys, const char *path, bool is_own_file)
{
    static const char what[] = "the private key";
    shunt_status status = check_file(keys->host, what, path, true);
    bool is_locked = false;

    if (status != SHUNT_OK)
        return status;
    SSL_CTX_set_default_passwd_cb_userdata(keys->context, &is_locked);
    bool is_read = SSL_CTX_use_PrivateKey_file(keys->context, path, SSL_FILETYPE_PEM) == 1;
    SSL_CTX_set_default_passwd_cb_userdata(keys->context, NULL);
    if (is_read && SSL_CTX_check_private_key(keys->context) == 1)
        return SHUNT_OK;

    bool is_anothers = is_read || ERR_GET_REASON(ERR_peek_error()) == X509_R_KEY_VALUES_MISMATCH;
    return refuse_file(keys->host, what, path,
                       is_locked     ? "it needs a passphrase; take that off with `openssl pkey`"
                       : is_anothers ? "it does not belong to the certificate"
                       : is_own_file ? "it holds no key in PEM"
                                     : "it holds none; name the key's file in SHUNT_KEY_FILE");
}

static shunt_status use_certificate(struct tls_keys *keys, const shunt_credentials *credentials)
{
    static const char what[] = "the certificate";
    const char *path = credentials->cert_file;
    shunt_status status = check_file(keys->host, what, path, false);

    if (status != SHUNT_OK)
        return status;
    if (SSL_CTX_use_certificate_chain_file(keys->context, path) != 1)
        return refuse_file(keys->host, what, path,
                           ERR_GET_LIB(ERR_peek_error()) == ERR_LIB_PEM
                               ? "it holds no certificate in PEM"
                               : tls_take_reason());
    if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(keys->context))) < 0)
        keys->host->log(SHUNT_LOG_WARN, "the certificate in %s has expired; peers will refuse it",
                        path);
    return use_private_key(keys, credentials->key_file ? credentials->key_file : path,
                           credentials->key_file != NULL);
}

/* What the file holds is trusted as it is, so it may be an intermediate, or the peer's own. */
static shunt_status trust(struct tls_keys *keys, const char *path)
{
    static const char what[] = "the trusted authorities";
    shunt_status status = check_file(keys->host, what, path, false);

    if (status != SHUNT_OK)
        return status;
    if (SSL_CTX_load_verify_locations(keys->context, path, NULL) != 1)
        return refuse_file(keys->host, what, path, "it holds no certificate in PEM");
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(keys->context), X509_V_FLAG_PARTIAL_CHAIN);
    SSL_CTX_set_verify(keys->context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                       keys->is_server ? tls_check_client : tls_check_server);
    return SHUNT_OK;
}

/* ---- The whole ---- */

/* Nothing is resumed, so that every connection proves itself anew. */
static shunt_status make_context(struct tls_keys *keys)
{
    SSL_CTX *context = keys->context =
        SSL_CTX_new(keys->is_server ? TLS_server_method() : TLS_client_method());

    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, suites) || !SSL_CTX_set_num_tickets(context, 0))
        return keys->host->error(SHUNT_UNAVAILABLE, "OpenSSL cannot set up TLS 1.3: %s",
                                 tls_take_reason());
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_alpn_select_cb(context, tls_select_protocol, NULL);
    SSL_CTX_set_max_cert_list(context, CERTIFICATE_CHAIN_MAX);
    SSL_CTX_set_default_passwd_cb(context, give_no_passphrase);
    return SHUNT_OK;
}

shunt_status tls_load(shunt_host *host, const shunt_credentials *credentials, bool is_server,
                      void **made)
{
    /* OpenSSL's exit handler would free its tables under threads that are still running. */
    if (!OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL))
        return host->error(SHUNT_UNAVAILABLE, "OpenSSL cannot start: %s", tls_take_reason());

    struct tls_keys *keys = malloc(sizeof *keys);
    if (!keys)
        return out_of_memory(host);
    *keys = (struct tls_keys){.host = host, .is_server = is_server};
    ERR_clear_error();

    shunt_status status = make_context(keys);
    if (status == SHUNT_OK && credentials->psk_file)
        status = use_psk(keys, credentials->psk_file);
    if (status == SHUNT_OK && credentials->cert_file)
        status = use_certificate(keys, credentials);
    if (status == SHUNT_OK && credentials->ca_file)
        status = trust(keys, credentials->ca_file);
    ERR_clear_error();
    if (status == SHUNT_OK)
        *made = keys;
    else
        tls_unload(keys);
    return status;
}

void tls_unload(void *opaque)
{
    struct tls_keys *keys = opaque;

    SSL_CTX_free(keys->context);
    OPENSSL_cleanse(keys, sizeof *keys);
    free(keys);
}
