#include "soak/setup.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "soak/certificates.h"
#include "support/harness.h"
#include "support/namespaces.h"
#include "support/pattern.h"

static void set_number(const char *name, long long value, const char *unit)
{
    char text[32];

    snprintf(text, sizeof text, "%lld%s", value, unit);
    setenv(name, text, 1);
}

static void choose_settings(const struct group *group)
{
    bool has_rails = group->lane->features & HAS_RAILS;

    set_number("SHUNT_KEEPALIVE", group->keepalive / SHUNT_MS, "ms");
    set_number("SHUNT_MAX_CALLS", MAX_CALLS, "");
    set_number("SHUNT_MAX_BUFFERED", MAX_BUFFERED, "");
    set_number("SHUNT_BULK_BUDGET", BULK_BUDGET, "");
    setenv("SHUNT_MAX_BACKOFF", "200ms", 1);
    setenv("SHUNT_LANES", group->lane->setting, 1);
    setenv("SHUNT_WIREUP", has_rails ? "rdma" : "tcp", 1);
    setenv("SHUNT_WAIT", "sleep", 0); /* there are more processes than cores */
    setenv("SHUNT_LOG", "error", 0);
    if (has_rails) { /* an emulated processor is slow */
        setenv("SHUNT_RDMA_TIMEOUT", "2s", 1);
        setenv("SHUNT_CONNECT_TIMEOUT", "30s", 1);
    }
}

/* The controller stays in the router's network. */
static void build_routed_networks(struct group *group)
{
    int router = network_new();

    group->client_network = network_new();
    group->server_network = network_new();
    network_join("near", group->client_network, "10.1.0.2/24", router, "10.1.0.1/24");
    network_join("far", group->server_network, "10.2.0.2/24", router, "10.2.0.1/24");
    network_enter(group->client_network);
    shell("ip route add default via 10.1.0.1");
    network_enter(group->server_network);
    shell("ip route add default via 10.2.0.1");
    network_enter(router);
    shell("echo 1 >/proc/sys/net/ipv4/ip_forward && nft 'add table ip soak; "
          "add chain ip soak cut { type filter hook forward priority 0; }'");
}

static void make_credentials(struct group *group)
{
    char path[100];

    if (group->lane->features & HAS_CERTIFICATES) {
        certificates_set_up(group);
        group->shared->proof = SHUNT_PROOF_CERTIFICATE;
    } else if (group->lane->features & HAS_PSK) {
        snprintf(path, sizeof path, "%s/key", group->folder);
        shell("umask 077 && openssl rand -hex 32 >%s", path);
        setenv("SHUNT_PSK_FILE", path, 1);
        group->shared->proof = SHUNT_PROOF_PSK;
    }
}

static void make_shared_state(struct group *group)
{
    group->shared_descriptor = memfd_create("soak", 0);
    CHECK_EQUAL(ftruncate(group->shared_descriptor, sizeof *group->shared), 0);
    group->shared = mmap(NULL, sizeof *group->shared, PROT_READ | PROT_WRITE, MAP_SHARED,
                         group->shared_descriptor, 0);
    CHECK(group->shared != MAP_FAILED);
    for (size_t i = 0; i < sizeof group->shared->pattern; i++)
        group->shared->pattern[i] = (uint8_t)(next_random(&group->random) >> 56);
}

/* Adds it to the comma-separated `list`. */
static void append_address(const struct group *group, char *list, int index)
{
    size_t used = strlen(list);
    const char *comma = used ? "," : "";

    if (group->lane->host)
        snprintf(list + used, ADDRESS_MAX - used, "%s%s:%d", comma, group->lane->host,
                 FIRST_PORT + index);
    else
        snprintf(list + used, ADDRESS_MAX - used, "%sunix:%s/%d", comma, group->folder, index);
}

static void choose_addresses(const struct group *group)
{
    struct link_state *links = group->shared->links;
    struct process_state *processes = group->shared->processes;

    for (int link = 0; link < WATCHED_LINKS; link++)
        append_address(group, links[link].address, link);
    append_address(group, processes[STEADY_SERVER].addresses[0], STEADY_LINK);
    append_address(group, processes[STEADY_SERVER].addresses[1], FROM_VICTIM);
    append_address(group, processes[VICTIM_SERVER].addresses[0], TO_VICTIM);
    for (int i = 0; i < REPLICAS; i++) {
        append_address(group, processes[FIRST_REPLICA + i].addresses[0], WATCHED_LINKS + i);
        append_address(group, links[STEADY_TO_REPLICAS].address, WATCHED_LINKS + i);
        append_address(group, links[VICTIM_TO_REPLICAS].address, WATCHED_LINKS + i);
    }
}

static void expect_lanes(const struct group *group)
{
    bool has_grpcio = group->lane->victims == GRPCIO;

    for (enum link link = 0; link < LINKS; link++) {
        struct link_state *state = &group->shared->links[link];
        bool has_victim = link == TO_VICTIM || client_of(link) == VICTIM_CLIENT;

        state->has_grpcio_server = has_grpcio && link == TO_VICTIM;
        snprintf(state->lane, sizeof state->lane, "%s",
                 has_grpcio && has_victim ? "grpc" : group->lane->reported);
    }
}

void group_open(struct group *group)
{
    group->doing = "the start";
    choose_settings(group);
    if (!(group->lane->features & HAS_RAILS)) /* Soft-RoCE needs a guest's first namespace */
        isolate();
    if (group->lane->features & HAS_ROUTER)
        build_routed_networks(group);
    make_shared_state(group);
    make_credentials(group);
    choose_addresses(group);
    expect_lanes(group);
    for (enum role role = 0; role < ROLES; role++)
        if (!is_client(role))
            group_start(group, role);
    group_start(group, STEADY_CLIENT);
    group_start(group, VICTIM_CLIENT);
}

void group_close(struct group *group)
{
    group->doing = "the end";
    group_end(group, STEADY_CLIENT, SIGTERM);
    group_end(group, VICTIM_CLIENT, SIGTERM);
    for (enum role role = 0; role < ROLES; role++)
        if (!is_client(role))
            group_end(group, role, SIGTERM);
    for (enum link link = 0; link < LINKS; link++) {
        group->tally.succeeded += group->shared->links[link].succeeded;
        group->tally.failed += group->shared->links[link].failed;
        group->tally.bytes += group->shared->links[link].bytes;
    }
}
