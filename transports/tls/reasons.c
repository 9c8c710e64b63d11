#include "tls/tls.h"

const char *tls_take_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    ERR_clear_error();
    return reason ? reason : "OpenSSL gives no reason";
}

static shunt_status explain_verification(const struct tls_session *session, long result)
{
    shunt_host *host = session->host;
    X509_VERIFY_PARAM *wanted = SSL_get0_param(session->ssl);
    const char *reason = X509_verify_cert_error_string(result);
    char *address = X509_VERIFY_PARAM_get1_ip_asc(wanted);
    const char *name = address ? address : X509_VERIFY_PARAM_get0_host(wanted, 0);

    if (session->keys->psk_count)
        host->error(SHUNT_UNAUTHENTICATED,
                    "it shows a certificate, but this end has a pre-shared key");
    else if (result == X509_V_ERR_HOSTNAME_MISMATCH || result == X509_V_ERR_IP_ADDRESS_MISMATCH)
        host->error(
            SHUNT_UNAUTHENTICATED,
            "its certificate is not for the host name %s; connect by a name that it has, or "
            "set SHUNT_SERVER_NAME",
            name ? name : "wanted");
    else if (result == X509_V_ERR_CERT_REJECTED)
        host->error(
            SHUNT_UNAUTHENTICATED,
            "its certificate has no name, or one with control characters or more than %d bytes",
            SHUNT_PEER_NAME_MAX - 1);
    else if (result == X509_V_ERR_PERMITTED_VIOLATION || result == X509_V_ERR_EXCLUDED_VIOLATION)
        host->error(SHUNT_UNAUTHENTICATED,
                    "its name is outside the name constraints of its authority; its certificate "
                    "needs a DNS or URI alternative name within them");
    else if (result == X509_V_ERR_CERT_HAS_EXPIRED)
        host->error(SHUNT_UNAUTHENTICATED, "its certificate, or one that signed it, has expired");
    else if (result == X509_V_ERR_CERT_NOT_YET_VALID)
        host->error(SHUNT_UNAUTHENTICATED, "its certificate is not valid yet; compare the clocks");
    else
        host->error(SHUNT_UNAUTHENTICATED, "its certificate is not trusted under SHUNT_CA_FILE: %s",
                    reason);
    OPENSSL_free(address);
    return SHUNT_UNAUTHENTICATED;
}

/* What the peer's alert or this end's own check means for the user. NULL if nothing more. */
static const char *meaning_of(int reason, const struct tls_keys *keys)
{
    bool has_psk = keys && keys->psk_count;

    switch (reason) {
    case SSL_R_BINDER_DOES_NOT_VERIFY:
        return "it has a different pre-shared key";
    case SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER:
    case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
        return has_psk ? "it has a different pre-shared key" : NULL;
    case SSL_R_NO_SHARED_CIPHER:
    case SSL_R_NO_SUITABLE_SIGNATURE_ALGORITHM:
    case SSL_R_NO_SHARED_SIGNATURE_ALGORITHMS:
        return has_psk ? "it has no pre-shared key; set its SHUNT_PSK_FILE" : NULL;
    case SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE:
        return keys && !has_psk && !keys->is_server
                   ? "it shows no certificate; it may want a pre-shared key (SHUNT_PSK_FILE)"
                   : NULL;
    case SSL_R_NO_APPLICATION_PROTOCOL:
    case SSL_R_TLSV1_ALERT_NO_APPLICATION_PROTOCOL:
        return "it speaks TLS, but not HTTP/2 (ALPN h2)";
    case SSL_R_WRONG_VERSION_NUMBER:
        return "it does not speak TLS, and this end never goes without";
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
        return "it has no certificate; set its SHUNT_CERT_FILE and SHUNT_KEY_FILE";
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
        return "it wants a certificate from this end; set SHUNT_CERT_FILE and SHUNT_KEY_FILE";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
        return "it refused this end's certificate, which has expired";
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
        return "it refused this end's certificate: it does not trust the authority that signed it";
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
        return "it refused this end's certificate, which is not meant for this use";
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
        return "it refused this end's certificate: that may be for another host name, or not valid "
               "yet";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
        return "it refused this end's certificate: its name may be outside the name constraints of "
               "its authority";
    default:
        return NULL;
    }
}

shunt_status tls_explain(const struct tls_session *session)
{
    unsigned long error = ERR_peek_last_error();
    int reason = ERR_GET_LIB(error) == ERR_LIB_SSL ? ERR_GET_REASON(error) : 0;
    const char *meaning = meaning_of(reason, session->keys);
    long verification = SSL_get_verify_result(session->ssl);
    bool is_closed = SSL_get_shutdown(session->ssl) & SSL_RECEIVED_SHUTDOWN;
    shunt_status status;

    if (session->keys && verification != X509_V_OK)
        status = explain_verification(session, verification);
    else if (meaning)
        status = session->host->error(SHUNT_UNAUTHENTICATED, "%s", meaning);
    else if (!error && is_closed)
        status = session->host->error(session->is_http2 ? SHUNT_END_OF_STREAM : SHUNT_UNAVAILABLE,
                                      "it ended its TLS session");
    else
        status = session->host->error(session->keys ? SHUNT_UNAUTHENTICATED : SHUNT_UNAVAILABLE,
                                      "TLS failed: %s", tls_take_reason());
    ERR_clear_error();
    return status;
}
