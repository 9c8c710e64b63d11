#include "support/certificates.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include "support/harness.h"

static FILE *create_file(const char **path)
{
    static char paths[128][128];
    static size_t count;

    CHECK(count < sizeof paths / sizeof paths[0]);
    snprintf(paths[count], sizeof paths[count], "%s/secret-%zu", test_folder(), count);
    *path = paths[count++];

    FILE *file = fdopen(open(*path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "w");
    CHECK(file);
    return file;
}

const char *make_secret_file(const void *bytes, size_t size)
{
    const char *path;
    FILE *file = create_file(&path);

    CHECK_EQUAL(fwrite(bytes, 1, size, file), size);
    fclose(file);
    return path;
}

static void extend(X509 *certificate, int kind, const char *value)
{
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, NULL, kind, value);

    CHECK(extension && X509_add_ext(certificate, extension, -1));
    X509_EXTENSION_free(extension);
}

static void sign_as(const struct identity *issuer, X509 *certificate)
{
    FILE *key_file = fopen(issuer->key_file, "re"), *cert_file = fopen(issuer->cert_file, "re");
    EVP_PKEY *key = key_file ? PEM_read_PrivateKey(key_file, NULL, NULL, NULL) : NULL;
    X509 *own = cert_file ? PEM_read_X509(cert_file, NULL, NULL, NULL) : NULL;

    CHECK(key && own && X509_set_issuer_name(certificate, X509_get_subject_name(own)));
    CHECK(X509_sign(certificate, key, EVP_sha256()));
    X509_free(own);
    EVP_PKEY_free(key);
    fclose(key_file);
    fclose(cert_file);
}

static X509 *describe(const struct certificate_spec *spec, EVP_PKEY *key)
{
    static long serial;
    bool has_days = spec->first_day || spec->last_day;
    X509 *certificate = X509_new();

    CHECK(certificate && X509_set_version(certificate, 2) && X509_set_pubkey(certificate, key));
    ASN1_INTEGER_set(X509_get_serialNumber(certificate), ++serial);
    X509_gmtime_adj(X509_getm_notBefore(certificate),
                    86400 * (has_days ? spec->first_day : -1) + spec->seconds_ahead);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 86400 * (has_days ? spec->last_day : 1));
    CHECK(X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName,
                                     MBSTRING_UTF8, (const unsigned char *)spec->common_name, -1,
                                     -1, 0));
    if (spec->other_names)
        extend(certificate, NID_subject_alt_name, spec->other_names);
    if (spec->constraints)
        extend(certificate, NID_name_constraints, spec->constraints);
    return certificate;
}

struct identity make_identity(struct certificate_spec spec)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = describe(&spec, key);
    struct identity identity;

    if (!spec.issuer || spec.constraints)
        extend(certificate, NID_basic_constraints, "critical,CA:TRUE");
    if (spec.issuer) {
        sign_as(spec.issuer, certificate);
    } else {
        CHECK(X509_set_issuer_name(certificate, X509_get_subject_name(certificate)));
        CHECK(X509_sign(certificate, key, EVP_sha256()));
    }

    FILE *cert_file = create_file(&identity.cert_file), *key_file = create_file(&identity.key_file);
    CHECK(PEM_write_X509(cert_file, certificate));
    CHECK(PEM_write_PrivateKey(key_file, key, NULL, NULL, 0, NULL, NULL));
    fclose(cert_file);
    fclose(key_file);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return identity;
}
