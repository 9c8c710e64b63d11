#include <arpa/inet.h>
#include <openssl/x509v3.h>
#include <stdatomic.h>

#include "tls/tls.h"

/* RFC 8446 allows AES-GCM some 2^24 records under one key. */
enum {
    RECORDS_PER_KEY = 1 << 23
};

/* ---- The wire, as OpenSSL sees it ---- */

static bool send_key_update(struct tls_session *session)
{
    size_t sent = session->wire->send(session->wire, session->update, session->update_size);

    session->update_size -= sent;
    memmove(session->update, session->update + sent, session->update_size);
    return session->update_size == 0;
}

/* A KeyUpdate is held for the next record: while one waits for room, OpenSSL reads nothing. */
static size_t send_or_hold(struct tls_session *session, const char *data, size_t size)
{
    if (unlikely(session->is_updating) && size <= sizeof session->update - session->update_size) {
        memcpy(session->update + session->update_size, data, size);
        session->update_size += size;
        return size;
    }
    if (unlikely(session->update_size > 0) && !send_key_update(session))
        return 0;
    return session->wire->send(session->wire, data, size);
}

static int write_wire(BIO *bio, const char *data, size_t size, size_t *written)
{
    *written = send_or_hold(BIO_get_data(bio), data, size);
    BIO_clear_retry_flags(bio);
    if (*written == 0)
        BIO_set_retry_write(bio);
    return *written > 0;
}

static int read_wire(BIO *bio, char *data, size_t capacity, size_t *size)
{
    shunt_bytes *input = &((struct tls_session *)BIO_get_data(bio))->wire->input;

    *size = min_size(capacity, input->size);
    BIO_clear_retry_flags(bio);
    if (*size == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(data, input->data, *size);
    *input = (shunt_bytes){input->data + *size, input->size - *size};
    return 1;
}

static long control_wire(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* Made without a lock, which a fork could leave held. NULL when out of memory. */
static const BIO_METHOD *wire_method(void)
{
    static BIO_METHOD *_Atomic shared;
    BIO_METHOD *method = shared, *earlier = NULL;

    if (method || !(method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "shunt lane")))
        return method;
    BIO_meth_set_write_ex(method, write_wire);
    BIO_meth_set_read_ex(method, read_wire);
    BIO_meth_set_ctrl(method, control_wire);
    if (atomic_compare_exchange_strong(&shared, &earlier, method))
        return method;
    BIO_meth_free(method);
    return earlier;
}

static BIO *bio_of(struct tls_session *session)
{
    const BIO_METHOD *method = wire_method();
    BIO *bio = method ? BIO_new(method) : NULL;

    if (bio) {
        BIO_set_data(bio, session);
        BIO_set_init(bio, 1);
    }
    return bio;
}

/* ---- A session's life ---- */

static bool expect_name(SSL *ssl, const char *name)
{
    struct in6_addr address;

    if (inet_pton(AF_INET, name, &address) == 1 || inet_pton(AF_INET6, name, &address) == 1)
        return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name);
    SSL_set_hostflags(ssl,
                      X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    return *name && *name != '.' && X509_VERIFY_PARAM_set1_host(SSL_get0_param(ssl), name, 0);
}

static void close_session(void *opaque)
{
    struct tls_session *session = opaque;

    SSL_free(session->ssl);
    free(session);
}

static shunt_status open_session(void *opaque, const char *server_name, shunt_tls_wire *wire,
                                 void **made)
{
    const struct tls_keys *keys = opaque;
    struct tls_session *session = malloc(sizeof *session);

    if (!session)
        return out_of_memory(keys->host);
    *session = (struct tls_session){
        .host = keys->host, .keys = keys, .ssl = SSL_new(keys->context), .wire = wire};

    BIO *bio = session->ssl ? bio_of(session) : NULL;
    if (bio)
        SSL_set_bio(session->ssl, bio, bio);
    if (!bio || !SSL_set_app_data(session->ssl, session)) {
        ERR_clear_error();
        close_session(session);
        return out_of_memory(keys->host);
    }
    if (!keys->is_server && !keys->psk_count && !expect_name(session->ssl, server_name)) {
        ERR_clear_error();
        close_session(session);
        return keys->host->error(SHUNT_INVALID_ARGUMENT,
                                 "a certificate cannot be checked for the name \"%s\"",
                                 server_name);
    }
    if (keys->is_server)
        SSL_set_accept_state(session->ssl);
    else
        SSL_set_connect_state(session->ssl);
    *made = session;
    return SHUNT_OK;
}

/* ---- HTTP/2 ---- */

static const unsigned char http2_protocol[] = {2, 'h', '2'};

/*
 * gRPC clients offer only h2. One that offers both, as Prometheus and curl do, may want /metrics,
 * which only HTTP/1 has. Whatever is chosen, a server goes by the first bytes that follow.
 */
static const unsigned char served_protocols[] = "\x08http/1.1\x02h2\x08http/1.0";

int tls_select_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                        const unsigned char *offered, unsigned size, void *arg)
{
    (void)arg;
    if (!((const struct tls_session *)SSL_get_app_data(ssl))->is_http2)
        return SSL_TLSEXT_ERR_NOACK;
    return SSL_select_next_proto((unsigned char **)chosen, chosen_size, served_protocols,
                                 sizeof served_protocols - 1, offered,
                                 size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* nginx and Envoy stop at TLS 1.2 by default. HTTP/2 allows only these of its suites. */
static shunt_status use_http2(void *opaque)
{
    struct tls_session *session = opaque;
    SSL *ssl = session->ssl;
    const char *name = X509_VERIFY_PARAM_get0_host(SSL_get0_param(ssl), 0);

    if (session->keys->psk_count)
        return session->host->error(SHUNT_UNAUTHENTICATED,
                                    "gRPC cannot use a pre-shared key; use certificates for it");
    session->is_http2 = true;
    SSL_set_options(ssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION);
    if (SSL_set_min_proto_version(ssl, TLS1_2_VERSION) &&
        SSL_set_cipher_list(ssl, "ECDHE+AESGCM:ECDHE+CHACHA20") &&
        (session->keys->is_server ||
         (SSL_set_alpn_protos(ssl, http2_protocol, sizeof http2_protocol) == 0 &&
          (!name || SSL_set_tlsext_host_name(ssl, name)))))
        return SHUNT_OK;
    return session->host->error(SHUNT_UNAVAILABLE, "OpenSSL cannot set up TLS for HTTP/2: %s",
                                tls_take_reason());
}

/* A client that names no protocol is judged by its first bytes instead. */
static bool lacks_http2(const struct tls_session *session)
{
    const unsigned char *protocol;
    unsigned size;

    SSL_get0_alpn_selected(session->ssl, &protocol, &size);
    return session->is_http2 && !session->keys->is_server && size == 0;
}

/* ---- The handshake ---- */

static shunt_status take_outcome(struct tls_session *session, shunt_tls_outcome *outcome)
{
    const struct tls_keys *keys = session->keys;
    const X509 *certificate = SSL_get0_peer_certificate(session->ssl);

    *outcome = (shunt_tls_outcome){.cipher = SSL_get_cipher_name(session->ssl)};
    if (keys->psk_count && !SSL_session_reused(session->ssl))
        return session->host->error(SHUNT_UNAUTHENTICATED, "it did not use the pre-shared key");
    if (lacks_http2(session))
        return session->host->error(SHUNT_UNAVAILABLE,
                                    "it speaks TLS, but did not agree to HTTP/2 (ALPN h2)");
    if (certificate && keys->is_server && !tls_find_name(certificate, outcome->peer_name))
        return out_of_memory(session->host); /* tls_check_client() has found it before */
    outcome->proof = keys->psk_count ? SHUNT_PROOF_PSK
                     : certificate   ? SHUNT_PROOF_CERTIFICATE
                                     : SHUNT_PROOF_NONE;
    session->keys = NULL;
    return SHUNT_OK;
}

/* SSL_get_error() would blame this connection for errors that the program has left queued. */
static shunt_status status_of(const struct tls_session *session)
{
    bool wants_more = SSL_want_read(session->ssl) || SSL_want_write(session->ssl);

    return wants_more && BIO_should_retry(SSL_get_rbio(session->ssl)) ? SHUNT_WOULD_BLOCK
                                                                      : tls_explain(session);
}

static shunt_status do_handshake(void *opaque, shunt_tls_outcome *outcome)
{
    struct tls_session *session = opaque;

    ERR_clear_error();

    int result = SSL_do_handshake(session->ssl);
    if (result == 1)
        return take_outcome(session, outcome);
    return SSL_get_error(session->ssl, result) == SSL_ERROR_SSL ? tls_explain(session)
                                                                : status_of(session);
}

/* ---- Records ---- */

static shunt_status update_key(struct tls_session *session)
{
    session->records = 0;
    if (SSL_version(session->ssl) < TLS1_3_VERSION)
        return SHUNT_OK;
    session->is_updating = true;

    bool is_updated = SSL_key_update(session->ssl, SSL_KEY_UPDATE_NOT_REQUESTED) &&
                      SSL_do_handshake(session->ssl) == 1;
    session->is_updating = false;
    return is_updated ? SHUNT_OK : tls_explain(session);
}

static shunt_status write_record(void *opaque, const void *data, size_t size)
{
    struct tls_session *session = opaque;
    size_t written;

    if (unlikely(!SSL_write_ex(session->ssl, data, size, &written)))
        return status_of(session);
    return likely(++session->records < RECORDS_PER_KEY) ? SHUNT_OK : update_key(session);
}

static shunt_status read_record(void *opaque, uint8_t data[SHUNT_TLS_RECORD_MAX], size_t *size)
{
    struct tls_session *session = opaque;

    return likely(SSL_read_ex(session->ssl, data, SHUNT_TLS_RECORD_MAX, size)) ? SHUNT_OK
                                                                               : status_of(session);
}

static shunt_status describe(shunt_host *host, void *context, shunt_report *report)
{
    (void)host, (void)context;
    report->add(report, "library", "OpenSSL", "%s", OpenSSL_version(OPENSSL_VERSION_STRING));
    return SHUNT_OK;
}

static const shunt_tls_ops tls_ops = {
    .size = sizeof tls_ops,
    .load = tls_load,
    .unload = tls_unload,
    .open = open_session,
    .close = close_session,
    .handshake = do_handshake,
    .write = write_record,
    .read = read_record,
    .use_http2 = use_http2,
    .load_with_memory = tls_load_with_memory,
    .clean_thread = OPENSSL_thread_stop,
    .check_dates = tls_check_dates,
};

const shunt_transport shunt_plugin = {
    .size = sizeof shunt_plugin,
    .abi = SHUNT_TRANSPORT_ABI,
    .name = "tls",
    .open = open_no_context,
    .close = close_no_context,
    .tls = &tls_ops,
    .describe = describe,
};
