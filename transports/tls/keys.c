#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "tls/tls.h"

enum {
    PSK_FILE_MAX = 4096,
    CERTIFICATE_CHAIN_MAX = 32 * 1024, /* of a peer that is not trusted yet */
};

/* Only suites with SHA-256, since a pre-shared key is tied to one hash. */
static const char suites[] = "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256";

/* ---- Files and memory ---- */

/* Where one credential is. Errors show its name, and never its contents. */
struct source {
    const char *what;
    const char *name; /* the file's path, or the member of shunt_credentials; NULL if it is unset */
    shunt_str text;   /* no `data` for a file */
};

static struct source source_of(const char *what, const char *path, const char *member,
                               shunt_str text)
{
    return (struct source){what, text.data ? member : path, text};
}

static shunt_status refuse(const struct tls_keys *keys, struct source source, const char *why)
{
    return keys->host->error(SHUNT_INVALID_ARGUMENT, "cannot use %.600s as %s: %s", source.name,
                             source.what, why);
}

/* Gives a plain reason before OpenSSL can give an obscure one. */
static shunt_status check_file(const struct tls_keys *keys, struct source source, bool is_secret)
{
    const char *path = source.name;
    struct stat file;

    if (strstr(path, "-----BEGIN "))
        return keys->host->error(
            SHUNT_INVALID_ARGUMENT,
            "the path of %s is itself PEM; give that as cert_pem, key_pem or ca_pem", source.what);
    if (faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) != 0 || stat(path, &file) != 0) {
        keys->host->system_error(errno, "cannot read %.600s as %s", path, source.what);
        return SHUNT_INVALID_ARGUMENT;
    }
    if (S_ISDIR(file.st_mode))
        return refuse(keys, source, "it is a folder");
    if (is_secret && S_ISREG(file.st_mode) && (file.st_mode & S_IROTH))
        keys->host->log(SHUNT_LOG_WARN, "every user may read %s, which is %s; chmod 600 it", path,
                        source.what);
    return SHUNT_OK;
}

/* Has `use` read PEM from either kind of source, so that both get the same checks. */
static shunt_status read_pem(struct tls_keys *keys, struct source source, bool is_secret,
                             shunt_status (*use)(struct tls_keys *keys, struct source source,
                                                 BIO *pem))
{
    shunt_status status = source.text.data ? SHUNT_OK : check_file(keys, source, is_secret);

    if (status != SHUNT_OK)
        return status;
    if (source.text.size > INT_MAX)
        return refuse(keys, source, "it is larger than 2 GiB");

    BIO *pem = source.text.data ? BIO_new_mem_buf(source.text.data, (int)source.text.size)
                                : BIO_new_file(source.name, "re");
    status = pem ? use(keys, source, pem) : refuse(keys, source, tls_take_reason());
    BIO_free(pem);
    return status;
}

/* ---- A pre-shared key ---- */

static shunt_status take_psk(struct tls_keys *keys, struct source source, const void *text,
                             size_t size)
{
    if (size < PSK_FILE_MAX && tls_parse_psks(keys, text, size))
        return SHUNT_OK;
    return refuse(keys, source,
                  "it must hold an even number of hex digits, 32 to 128, or up to 8 such "
                  "keys, one a line, and nothing else; make one with `openssl rand -hex 32`");
}

static shunt_status read_psk(struct tls_keys *keys, struct source source)
{
    shunt_status status = check_file(keys, source, true);
    int fd = status == SHUNT_OK ? open(source.name, O_RDONLY | O_CLOEXEC) : -1;
    uint8_t text[PSK_FILE_MAX];
    size_t size = 0;

    if (status != SHUNT_OK)
        return status;
    if (fd < 0)
        return keys->host->system_error(errno, "cannot read %.600s as %s", source.name,
                                        source.what);
    for (ssize_t got; size < sizeof text && (got = read(fd, text + size, sizeof text - size)) > 0;)
        size += (size_t)got;
    close(fd);
    status = take_psk(keys, source, text, size);
    OPENSSL_cleanse(text, sizeof text);
    return status;
}

static shunt_status use_psk(struct tls_keys *keys, struct source source)
{
    shunt_status status = source.text.data
                              ? take_psk(keys, source, source.text.data, source.text.size)
                              : read_psk(keys, source);

    if (status == SHUNT_OK)
        tls_use_psks(keys);
    return status;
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

static shunt_status use_key(struct tls_keys *keys, struct source source, BIO *pem,
                            const char *if_absent)
{
    bool is_locked = false;
    EVP_PKEY *key = PEM_read_bio_PrivateKey(pem, NULL, give_no_passphrase, &is_locked);

    if (!key)
        return refuse(keys, source,
                      is_locked ? "it needs a passphrase; take that off with `openssl pkey`"
                                : if_absent);

    bool belongs = SSL_CTX_use_PrivateKey(keys->context, key) == 1 &&
                   SSL_CTX_check_private_key(keys->context) == 1;
    EVP_PKEY_free(key);
    return belongs ? SHUNT_OK : refuse(keys, source, "it does not belong to the certificate");
}

static shunt_status use_separate_key(struct tls_keys *keys, struct source source, BIO *pem)
{
    return use_key(keys, source, pem, "it holds no key in PEM");
}

static shunt_status use_key_in_chain(struct tls_keys *keys, struct source source, BIO *pem)
{
    return use_key(keys, source, pem,
                   source.text.data ? "it holds none; give the key in key_pem or key_file"
                                    : "it holds none; name the key's file in SHUNT_KEY_FILE");
}

/* Whether the PEM ends cleanly, and every certificate up to there is good. */
static bool add_issuers(SSL_CTX *context, BIO *pem)
{
    for (X509 *issuer; (issuer = PEM_read_bio_X509(pem, NULL, give_no_passphrase, NULL));) {
        bool is_added = SSL_CTX_add1_chain_cert(context, issuer) == 1;

        X509_free(issuer);
        if (!is_added)
            return false;
    }
    if (ERR_GET_LIB(ERR_peek_last_error()) != ERR_LIB_PEM ||
        ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return false;
    ERR_clear_error();
    return true;
}

static shunt_status use_chain(struct tls_keys *keys, struct source source, BIO *pem)
{
    X509 *own = PEM_read_bio_X509_AUX(pem, NULL, give_no_passphrase, NULL);
    bool is_used =
        own && SSL_CTX_use_certificate(keys->context, own) == 1 && add_issuers(keys->context, pem);

    X509_free(own);
    if (!is_used)
        return refuse(keys, source,
                      !own && ERR_GET_LIB(ERR_peek_error()) == ERR_LIB_PEM
                          ? "it holds no certificate in PEM"
                          : tls_take_reason());
    return SHUNT_OK;
}

shunt_status tls_check_dates(void *opaque, const char *source)
{
    const struct tls_keys *keys = opaque;
    const X509 *own = SSL_CTX_get0_certificate(keys->context);

    if (own && X509_cmp_current_time(X509_get0_notAfter(own)) < 0)
        return keys->host->error(SHUNT_FAILED_PRECONDITION, "the certificate in %.600s has expired",
                                 source);
    if (own && X509_cmp_current_time(X509_get0_notBefore(own)) > 0)
        return keys->host->error(SHUNT_FAILED_PRECONDITION,
                                 "the certificate in %.600s is not valid yet", source);
    return SHUNT_OK;
}

static shunt_status use_certificate(struct tls_keys *keys, struct source chain, struct source key)
{
    shunt_status status = read_pem(keys, chain, false, use_chain);

    if (status != SHUNT_OK)
        return status;
    if (key.name)
        return read_pem(keys, key, true, use_separate_key);
    chain.what = key.what;
    return read_pem(keys, chain, true, use_key_in_chain);
}

/* Whether there was any, and all were added. */
static bool add_authorities(X509_STORE *store, BIO *pem)
{
    STACK_OF(X509_INFO) *entries = PEM_X509_INFO_read_bio(pem, NULL, give_no_passphrase, NULL);
    bool has_any = false, has_failed = false;

    for (int i = 0; i < sk_X509_INFO_num(entries); i++) {
        X509 *certificate = sk_X509_INFO_value(entries, i)->x509;

        has_any |= certificate != NULL;
        has_failed |= certificate && X509_STORE_add_cert(store, certificate) != 1;
    }
    sk_X509_INFO_pop_free(entries, X509_INFO_free);
    return has_any && !has_failed;
}

/* What the PEM holds is trusted as it is, so it may be an intermediate, or the peer's own. */
static shunt_status trust(struct tls_keys *keys, struct source source, BIO *pem)
{
    if (!add_authorities(SSL_CTX_get_cert_store(keys->context), pem))
        return refuse(keys, source, "it holds no certificate in PEM");
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(keys->context), X509_V_FLAG_PARTIAL_CHAIN);
    SSL_CTX_set_verify(keys->context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                       keys->is_server ? tls_check_client : tls_check_server);
    return SHUNT_OK;
}

/* ---- The whole ---- */

static int keys_index = -1;

static void free_keys(void *context, void *keys, CRYPTO_EX_DATA *data, int index, long number,
                      void *pointer)
{
    (void)context, (void)data, (void)index, (void)number, (void)pointer;
    if (keys)
        OPENSSL_cleanse(keys, sizeof(struct tls_keys));
    free(keys);
}

static void make_keys_index(void)
{
    keys_index = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, free_keys);
}

/* The context owns the keys. Each session holds it, so a handshake outlasts a reload. */
static bool make_context(struct tls_keys *keys)
{
    static CRYPTO_ONCE once = CRYPTO_ONCE_STATIC_INIT;

    keys->context = SSL_CTX_new(keys->is_server ? TLS_server_method() : TLS_client_method());
    if (keys->context && CRYPTO_THREAD_run_once(&once, make_keys_index) && keys_index >= 0 &&
        SSL_CTX_set_ex_data(keys->context, keys_index, keys))
        return true;
    SSL_CTX_free(keys->context);
    return false;
}

/* Nothing is resumed, so that every connection proves itself anew. */
static shunt_status configure_context(struct tls_keys *keys)
{
    SSL_CTX *context = keys->context;

    if (!SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, suites) || !SSL_CTX_set_num_tickets(context, 0))
        return keys->host->error(SHUNT_UNAVAILABLE, "OpenSSL cannot set up TLS 1.3: %s",
                                 tls_take_reason());
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_alpn_select_cb(context, tls_select_protocol, NULL);
    SSL_CTX_set_max_cert_list(context, CERTIFICATE_CHAIN_MAX);
    return SHUNT_OK;
}

static shunt_status use_credentials(struct tls_keys *keys, const shunt_credentials *given)
{
    struct source psk = source_of("the pre-shared key", given->psk_file, "psk_hex", given->psk_hex);
    struct source chain =
        source_of("the certificate", given->cert_file, "cert_pem", given->cert_pem);
    struct source key = source_of("the private key", given->key_file, "key_pem", given->key_pem);
    struct source ca =
        source_of("the trusted authorities", given->ca_file, "ca_pem", given->ca_pem);
    shunt_status status = psk.name ? use_psk(keys, psk) : SHUNT_OK;

    if (status == SHUNT_OK && chain.name)
        status = use_certificate(keys, chain, key);
    if (status == SHUNT_OK && ca.name)
        status = read_pem(keys, ca, false, trust);
    return status;
}

shunt_status tls_load_with_memory(shunt_host *host, const shunt_credentials *credentials,
                                  bool is_server, void **made)
{
    /* OpenSSL's exit handler would free its tables under threads that are still running. */
    if (!OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL))
        return host->error(SHUNT_UNAVAILABLE, "OpenSSL cannot start: %s", tls_take_reason());

    struct tls_keys *keys = malloc(sizeof *keys);
    if (!keys)
        return out_of_memory(host);
    *keys = (struct tls_keys){.host = host, .is_server = is_server};
    ERR_clear_error();
    if (!make_context(keys)) {
        free(keys);
        return host->error(SHUNT_UNAVAILABLE, "OpenSSL cannot set up TLS: %s", tls_take_reason());
    }

    shunt_status status = configure_context(keys);
    if (status == SHUNT_OK)
        status = use_credentials(keys, credentials);
    ERR_clear_error();
    if (status == SHUNT_OK)
        *made = keys;
    else
        tls_unload(keys);
    return status;
}

shunt_status tls_load(shunt_host *host, const shunt_credentials *credentials, bool is_server,
                      void **made)
{
    shunt_credentials files = {.psk_file = credentials->psk_file,
                               .cert_file = credentials->cert_file,
                               .key_file = credentials->key_file,
                               .ca_file = credentials->ca_file};

    return tls_load_with_memory(host, &files, is_server, made);
}

void tls_unload(void *keys)
{
    SSL_CTX_free(((struct tls_keys *)keys)->context);
}
