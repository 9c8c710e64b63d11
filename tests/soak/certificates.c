#include "soak/certificates.h"

#include <stdio.h>
#include <stdlib.h>

#include "support/namespaces.h"

#define NEW_CERTIFICATE "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"

static void set_path(const struct group *group, const char *name, const char *file)
{
    char path[100];

    snprintf(path, sizeof path, "%s/%s", group->folder, file);
    setenv(name, path, 1);
}

void certificates_issue(struct group *group)
{
    shell("cd %s && n=%u && mkdir $n && " NEW_CERTIFICATE " -CA ca.pem -CAkey ca.key "
          "-subj /CN=soak -addext basicConstraints=CA:FALSE "
          "-addext subjectAltName=DNS:$n.soak,DNS:soak -out $n/cert.pem -keyout $n/key.pem",
          group->folder, ++group->generation);
}

void certificates_set_up(struct group *group)
{
    shell("cd %s && " NEW_CERTIFICATE " -subj /CN=authority -out ca.pem -keyout ca.key",
          group->folder);
    certificates_issue(group);
    shell("ln -s %u %s/current", group->generation, group->folder);
    set_path(group, "SHUNT_CA_FILE", "ca.pem");
    set_path(group, "SHUNT_CERT_FILE", "current/cert.pem");
    set_path(group, "SHUNT_KEY_FILE", "current/key.pem");
    setenv("SHUNT_SERVER_NAME", "soak", 1);
}
