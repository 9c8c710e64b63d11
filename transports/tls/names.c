/*
 * The name by which a peer is known, and whether its authorities could give it. OpenSSL holds a
 * name only to constraints of its own type, takes few common names for hosts, parses URIs loosely,
 * and lets a wildcard cover an excluded host. So the name that is used is checked again here.
 */
#include <openssl/x509v3.h>

#include "tls/tls.h"

/* ---- Names ---- */

/* A name is refused rather than cut or mended, which could make it another's. */
static bool copy_name(const ASN1_STRING *from, char name[SHUNT_PEER_NAME_MAX])
{
    unsigned char *text = NULL;
    int size = ASN1_STRING_to_UTF8(&text, from);
    bool is_plain = size > 0 && size < SHUNT_PEER_NAME_MAX;

    for (int i = 0; is_plain && i < size; i++)
        is_plain = text[i] >= ' ' && text[i] != 0x7f && !(text[i] == 0xc2 && text[i + 1] < 0xa0);
    if (is_plain)
        snprintf(name, SHUNT_PEER_NAME_MAX, "%.*s", size, text);
    OPENSSL_free(text);
    return is_plain;
}

int tls_find_name(const X509 *certificate, char name[SHUNT_PEER_NAME_MAX])
{
    int critical; /* -1 if the extension is absent, rather than unreadable */
    GENERAL_NAMES *others = X509_get_ext_d2i(certificate, NID_subject_alt_name, &critical, NULL);
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int common = X509_NAME_get_index_by_NID(subject, NID_commonName, -1), type = GEN_DIRNAME;
    const ASN1_STRING *found = NULL;

    for (int i = 0; !found && i < sk_GENERAL_NAME_num(others); i++) {
        const GENERAL_NAME *other = sk_GENERAL_NAME_value(others, i);

        if (other->type == GEN_URI || other->type == GEN_DNS) {
            found = other->d.ia5;
            type = other->type;
        }
    }
    if (!found && common >= 0 && (others || critical == -1))
        found = X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, common));

    bool is_good = found && copy_name(found, name);
    GENERAL_NAMES_free(others);
    return is_good ? type : 0;
}

/* ---- Hosts ---- */

struct named_host {
    int type; /* of the name that it is from */
    const char *text;
    size_t size; /* 0 if the name has no host that everyone would read alike */
};

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static struct named_host host_of(int type, const char *name)
{
    struct named_host none = {type, name, 0};

    if (type == GEN_URI) {
        name += strspn(name, LETTERS_AND_DIGITS "+-.");
        if (strncmp(name, "://", 3) != 0)
            return none;
        name += 3;
    }

    size_t size = strspn(name, LETTERS_AND_DIGITS "-._*");
    const char *rest = name + size;
    if (type == GEN_URI && *rest == ':')
        rest += 1 + strspn(rest + 1, "0123456789");
    if (type == GEN_DIRNAME || size == 0 || name[size - 1] == '.' ||
        (*rest && !(type == GEN_URI && *rest == '/')))
        return none;
    return (struct named_host){type, name, size};
}

/*
 * RFC 5280, 4.2.1.10: without a leading dot, a DNS subtree covers subdomains and a URI one does
 * not.
 */
static bool covers(const GENERAL_NAME *subtree, struct named_host host)
{
    const char *base = (const char *)ASN1_STRING_get0_data(subtree->d.ia5);
    size_t size = (size_t)ASN1_STRING_length(subtree->d.ia5);

    if (size == 0)
        return subtree->type == GEN_DNS;
    if (size > host.size)
        return false;

    const char *tail = host.text + host.size - size;
    return strncasecmp(tail, base, size) == 0 &&
           (tail == host.text || *base == '.' || (subtree->type == GEN_DNS && tail[-1] == '.'));
}

/* ---- Constraints ---- */

static bool has_type(const STACK_OF(GENERAL_SUBTREE) * subtrees, int type)
{
    for (int i = 0; i < sk_GENERAL_SUBTREE_num(subtrees); i++)
        if (sk_GENERAL_SUBTREE_value(subtrees, i)->base->type == type)
            return true;
    return false;
}

/* By the subtrees of the host's own type, else by those of the other type that has hosts. */
static bool any_covers(const STACK_OF(GENERAL_SUBTREE) * subtrees, struct named_host host)
{
    int other = host.type == GEN_URI ? GEN_DNS : GEN_URI;
    int type = has_type(subtrees, host.type) ? host.type : other;

    for (int i = 0; i < sk_GENERAL_SUBTREE_num(subtrees); i++) {
        const GENERAL_NAME *subtree = sk_GENERAL_SUBTREE_value(subtrees, i)->base;

        if (subtree->type == type && covers(subtree, host))
            return true;
    }
    return false;
}

static bool allows(const NAME_CONSTRAINTS *constraints, struct named_host host)
{
    const STACK_OF(GENERAL_SUBTREE) *permitted = constraints->permittedSubtrees;
    bool lists_hosts = has_type(permitted, GEN_DNS) || has_type(permitted, GEN_URI);

    return host.size > 0 && !any_covers(constraints->excludedSubtrees, host) &&
           (!lists_hosts || any_covers(permitted, host));
}

static bool authority_allows(const X509 *authority, struct named_host host)
{
    int critical; /* -1 if the extension is absent, rather than unreadable */
    NAME_CONSTRAINTS *constraints =
        X509_get_ext_d2i(authority, NID_name_constraints, &critical, NULL);
    bool is_allowed = constraints ? allows(constraints, host) : critical == -1;

    NAME_CONSTRAINTS_free(constraints);
    return is_allowed;
}

static int refuse(X509_STORE_CTX *chain, int error)
{
    X509_STORE_CTX_set_error(chain, error);
    return 0;
}

static int check_constraints(X509_STORE_CTX *chain, struct named_host host)
{
    const STACK_OF(X509) *certificates = X509_STORE_CTX_get0_chain(chain);

    for (int i = 1; i < sk_X509_num(certificates); i++)
        if (!authority_allows(sk_X509_value(certificates, i), host))
            return refuse(chain, X509_V_ERR_PERMITTED_VIOLATION);
    return 1;
}

int tls_check_client(int is_good, X509_STORE_CTX *chain)
{
    char name[SHUNT_PEER_NAME_MAX];

    if (!is_good || X509_STORE_CTX_get_error_depth(chain) > 0)
        return is_good;

    int type = tls_find_name(X509_STORE_CTX_get_current_cert(chain), name);
    return type ? check_constraints(chain, host_of(type, name))
                : refuse(chain, X509_V_ERR_CERT_REJECTED);
}

int tls_check_server(int is_good, X509_STORE_CTX *chain)
{
    const char *name = X509_VERIFY_PARAM_get0_host(X509_STORE_CTX_get0_param(chain), 0);

    if (!is_good || X509_STORE_CTX_get_error_depth(chain) > 0 || !name)
        return is_good;
    return check_constraints(chain, host_of(GEN_DNS, name));
}
