/* The route rules and `shunt route`, against real tables in a network namespace. */
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "rdma/system/routes.h"
#include "support/harness.h"
#include "support/namespaces.h"

#define SHUNT "'" BUILD_FOLDER "/bin/shunt'"

/* The peer lies in `narrow`, which lies in `wide`; `beside` misses it by one bit. */
struct family {
    const char *option, *peer, *wide, *narrow, *beside, *own_a, *gateway_a, *gateway_b;
};

static const struct family ipv4 = {
    .option = "-4",
    .peer = "10.9.1.5",
    .wide = "10.9.0.0/16",
    .narrow = "10.9.1.0/25",
    .beside = "10.9.1.128/25",
    .own_a = "10.1.0.1",
    .gateway_a = "10.1.0.2",
    .gateway_b = "10.2.0.2",
};

static const struct family ipv6 = {
    .option = "-6",
    .peer = "fd09:0:1::5",
    .wide = "fd09::/32",
    .narrow = "fd09:0:1::/49",
    .beside = "fd09:0:1:8000::/49",
    .own_a = "fd01::1",
    .gateway_a = "fd01::2",
    .gateway_b = "fd02::2",
};

static const struct family *family;
static struct routes *routes;
static char why[300], output[2000];

enum passes {
    NEITHER,
    BEST_ONLY,
    ROCE_ONLY,
    BOTH
};

/* The other end of interface X is X-far. */
static void add_interface(const char *name, int number)
{
    shell("n=%s; ip link add name $n type veth peer name $n-far && ip link set dev $n-far up && "
          "ip link set dev $n up && ip address add 10.%d.0.1/24 dev $n && "
          "ip address add fd0%d::1/64 dev $n nodad",
          name, number, number);
}

/* The kernel acts on a carrier or a new IPv6 address a moment after the command returns. */
static void await_route(const char *pattern)
{
    shell("for i in $(seq 500); do ip %s route show table all | grep -q '%s' && exit; sleep 0.02; "
          "done; exit 1",
          family->option, pattern);
}

/* It opens the routes first, so every test also shows that changes are followed. */
static void set_up(void)
{
    family = strcmp(test_variant(), "ipv4") == 0 ? &ipv4 : &ipv6;
    isolate();
    routes = routes_open(why, sizeof why);
    CHECK(routes);
    add_interface("a", 1);
    add_interface("b", 2);
    shell("for i in $(seq 500); do [ $(ip -o link | grep -c 'state UP') = 4 ] && exit; sleep 0.02; "
          "done; exit 1");
}

#define ROUTE(format, ...) shell("ip %s route " format, family->option, ##__VA_ARGS__)

static bool reaches(enum route_rule rule, const char *destination, int ifindex)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST};
    struct addrinfo *address;

    CHECK_EQUAL(getaddrinfo(destination, NULL, &hints, &address), 0);

    bool is_reached = routes_reach(routes, rule, address->ai_addr, ifindex, why, sizeof why);
    freeaddrinfo(address);
    return is_reached;
}

/* Leaves the reason of rule `roce` in `why`. */
static enum passes passes_to(const char *destination, const char *interface)
{
    int ifindex = (int)if_nametoindex(interface);
    bool by_best = reaches(ROUTE_RULE_BEST, destination, ifindex);
    bool by_roce = reaches(ROUTE_RULE_ROCE, destination, ifindex);

    return by_best ? (by_roce ? BOTH : BEST_ONLY) : (by_roce ? ROCE_ONLY : NEITHER);
}

static enum passes passes(const char *interface)
{
    return passes_to(family->peer, interface);
}

static void without_a_matching_route_nothing_passes(void)
{
    set_up();
    ROUTE("add %s dev a", family->beside);
    CHECK_EQUAL(passes("a"), NEITHER);
    CHECK_CONTAINS(why, "a has no route to ");
}

static void a_connected_network_passes_on_its_interface_alone(void)
{
    set_up();
    CHECK_EQUAL(passes_to(family->gateway_a, "b"), NEITHER);
    CHECK_EQUAL(passes_to(family->gateway_a, "a"), BOTH);
    CHECK_CONTAINS(why, "a has the best route to ");
}

static void a_less_specific_route_passes_only_roce(void)
{
    set_up();
    ROUTE("add %s dev a", family->wide);
    ROUTE("add %s dev b", family->narrow);
    CHECK_EQUAL(passes("b"), BOTH);
    CHECK_EQUAL(passes("a"), ROCE_ONLY);
    CHECK_CONTAINS(why, "though b has a better one");
}

static void a_default_route_passes_until_there_is_a_better_one(void)
{
    set_up();
    ROUTE("add default via %s", family->gateway_a);
    CHECK_EQUAL(passes("a"), BOTH);
    CHECK_EQUAL(passes("b"), NEITHER);
    ROUTE("add %s dev b", family->wide);
    CHECK_EQUAL(passes("a"), NEITHER);
    CHECK_CONTAINS(why, "(default), but b has a better one");
    ROUTE("del %s dev b", family->wide);
    CHECK_EQUAL(passes("a"), BOTH);
}

static void ties_pass_whatever_their_metrics(void)
{
    const char *prefixes[2] = {"default"};

    set_up();
    prefixes[1] = family->wide;
    for (size_t i = 0; i < 2; i++) {
        ROUTE("add %s via %s metric 10", prefixes[i], family->gateway_a);
        ROUTE("add %s via %s metric 20", prefixes[i], family->gateway_b);
        CHECK_EQUAL(passes("a"), BOTH);
        CHECK_EQUAL(passes("b"), BOTH);
    }
}

static void every_table_counts(void)
{
    set_up();
    ROUTE("add %s dev a table 100", family->wide);
    CHECK_EQUAL(passes("a"), BOTH);
    ROUTE("add %s dev b table 70000", family->narrow);
    CHECK_EQUAL(passes("a"), ROCE_ONLY);
    CHECK_EQUAL(passes("b"), BOTH);
}

static void every_live_hop_of_a_multipath_route_passes(void)
{
    set_up();
    ROUTE("add %s nexthop via %s nexthop via %s", family->wide, family->gateway_a,
          family->gateway_b);
    CHECK_EQUAL(passes("a"), BOTH);
    CHECK_EQUAL(passes("b"), BOTH);
    CHECK_EQUAL(passes("lo"), NEITHER);
    shell("ip link set dev b down");
    CHECK_EQUAL(passes("a"), BOTH);
    CHECK_EQUAL(passes("b"), NEITHER);
    CHECK_CONTAINS(why, "is down");
}

static void a_route_without_carrier_neither_passes_nor_competes(void)
{
    set_up();
    ROUTE("add default via %s", family->gateway_a);
    ROUTE("add %s dev b", family->wide);
    shell("ip link set dev b-far down");
    await_route("dev b .*linkdown");
    CHECK_EQUAL(passes("a"), BOTH);
    CHECK_EQUAL(passes("b"), NEITHER);
}

static void routes_that_vanish_with_their_link_are_forgotten(void)
{
    set_up();
    ROUTE("add %s dev a", family->wide);
    CHECK_EQUAL(passes("a"), BOTH);
    shell("ip link set dev a down");
    CHECK_EQUAL(passes("a"), NEITHER);
}

/* In mode 0 the kernel lists only the object's number with the route. */
static void nexthop_objects_are_followed_in_both_modes(void)
{
    set_up();
    if (shell_output(output, sizeof output, "ip nexthop add id 1 via %s dev a",
                     family->gateway_a) != 0 ||
        access("/proc/sys/net/ipv4/nexthop_compat_mode", W_OK) != 0)
        test_skip("nexthop objects cannot be set up here");
    shell("ip nexthop add id 2 via %s dev b && ip nexthop add id 3 group 1/2", family->gateway_b);
    for (int mode = 0; mode < 2; mode++) {
        shell("echo %d >/proc/sys/net/ipv4/nexthop_compat_mode", mode);
        ROUTE("replace %s nhid 1", family->wide);
        CHECK_EQUAL(passes("a"), BOTH);
        CHECK_EQUAL(passes("b"), NEITHER);
        ROUTE("replace %s nhid 3", family->wide);
        CHECK_EQUAL(passes("a"), BOTH);
        CHECK_EQUAL(passes("b"), BOTH);
    }
}

static void a_rejecting_route_overrides_wider_ones_of_its_table(void)
{
    static const char *const types[] = {"unreachable", "blackhole", "prohibit", "throw"};

    set_up();
    ROUTE("add %s dev a", family->wide);
    ROUTE("add default dev b table 100");
    for (size_t i = 0; i < sizeof types / sizeof types[0]; i++) {
        ROUTE("replace %s %s", types[i], family->narrow);
        CHECK_EQUAL(passes("b"), BOTH);
        CHECK_EQUAL(passes("lo"), NEITHER);
        CHECK_EQUAL(passes("a"), NEITHER);
        CHECK_CONTAINS(why, types[i]);
    }
    ROUTE("add %s dev a", family->peer);
    CHECK_EQUAL(passes("a"), BOTH);
}

static void the_metric_decides_between_a_route_and_its_rejection(void)
{
    set_up();
    ROUTE("add default dev a metric 20");
    ROUTE("add unreachable default metric 4278198272");
    CHECK_EQUAL(passes("a"), BOTH);
    ROUTE("add unreachable default metric 10");
    CHECK_EQUAL(passes("a"), NEITHER);
}

static void an_own_address_passes_on_its_interface_and_by_roce_on_any(void)
{
    char pattern[64];

    set_up();
    snprintf(pattern, sizeof pattern, "^local %s ", family->own_a);
    await_route(pattern);
    CHECK_EQUAL(passes_to(family->own_a, "a"), BOTH);
    CHECK_EQUAL(passes_to(family->own_a, "b"), ROCE_ONLY);
    CHECK_CONTAINS(why, "own address on a");
}

static void a_proxy_catch_all_is_no_own_address(void)
{
    set_up();
    ROUTE("add local default dev lo table 100");
    CHECK_EQUAL(passes("a"), NEITHER);
}

static void families_stay_apart_but_a_mapped_address_is_ipv4(void)
{
    set_up();
    ROUTE("add default dev a");
    CHECK_EQUAL(passes_to("::ffff:10.9.1.5", "a"), family == &ipv4 ? BOTH : NEITHER);
    CHECK_EQUAL(passes_to(ipv6.peer, "a"), family == &ipv6 ? BOTH : NEITHER);
}

static void a_link_local_address_belongs_to_one_link(void)
{
    set_up();
    family = &ipv6;
    shell("ip address add fe80::a/64 dev a nodad && ip address add fe80::b/64 dev b nodad");
    await_route("^local fe80::a ");
    CHECK_EQUAL(passes_to("fe80::5%a", "a"), BOTH);
    CHECK_EQUAL(passes_to("fe80::5%a", "b"), NEITHER);
    CHECK_EQUAL(passes_to("fe80::a", "b"), BOTH);
}

static void a_table_of_many_messages_is_read_whole(void)
{
    set_up();
    shell("seq 3000 | sed 's|.*|route add %s dev a metric &|' | ip -batch -", family->wide);
    ROUTE("add default dev b table 100");
    CHECK_EQUAL(passes("a"), BOTH);
    CHECK_EQUAL(passes("b"), NEITHER);
    CHECK_CONTAINS(why, "but a has a better one");
}

static void it_stays_with_the_namespace_that_opened_it(void)
{
    set_up();

    int ifindex = (int)if_nametoindex("a");
    network_enter(network_new());
    CHECK(reaches(ROUTE_RULE_BEST, family->gateway_a, ifindex));
    CHECK_CONTAINS(why, "a has the best route");
}

static void a_bad_question_gets_no_verdict(void)
{
    const struct sockaddr_storage local = {.ss_family = AF_UNIX};
    const struct route_match *matches;
    size_t count;

    set_up();
    ROUTE("add default dev a");
    CHECK(!reaches(ROUTE_RULE_ROCE, family->peer, 0));
    CHECK_CONTAINS(why, "no interface");
    CHECK(!routes_reach(routes, ROUTE_RULE_ROCE, (const void *)&local, 1, why, sizeof why));
    CHECK(!routes_evidence(routes, &matches, &count));
}

/* Counts those that have all of `flags`. */
static int count_descriptors(int flags)
{
    int count = 0;

    for (int descriptor = 0; descriptor < 256; descriptor++) {
        int has = fcntl(descriptor, F_GETFD);

        count += has >= 0 && (has & flags) == flags;
    }
    return count;
}

static void its_descriptors_close_on_exec_and_with_it(void)
{
    int all = count_descriptors(0), inherited = all - count_descriptors(FD_CLOEXEC);

    set_up();
    CHECK_EQUAL(passes("a"), NEITHER);
    CHECK_EQUAL(count_descriptors(0) - count_descriptors(FD_CLOEXEC), inherited);
    routes_close(routes);
    CHECK_EQUAL(count_descriptors(0), all);
}

static int shunt_route(const char *options)
{
    return shell_output(output, sizeof output, SHUNT " route %s %s", family->peer, options);
}

static void the_tool_prints_the_verdict_and_the_routes(void)
{
    char want[600];

    set_up();
    ROUTE("add %s dev a metric 5 table 100", family->wide);
    ROUTE("add %s dev b metric 6", family->narrow);
    ROUTE("add blackhole default metric 7");
    snprintf(want, sizeof want,
             "not reachable by rule best: a has a route to %s (%s), but b has a better one (%s)\n"
             "  %s dev b table main metric 6\n"
             "  %s dev a table 100 metric 5\n"
             "  blackhole default table main metric 7\n",
             family->peer, family->wide, family->narrow, family->narrow, family->wide);
    CHECK_EQUAL(shunt_route("--dev a"), 1);
    CHECK_TEXT(output, want);
    CHECK_EQUAL(shunt_route("--dev b --rule best"), 0);
    CHECK_EQUAL(shunt_route("--dev a --rule roce --json"), 0);
    CHECK_CONTAINS(output, "{\"reachable\":true,");
    CHECK_CONTAINS(output, "\"dev\":\"a\",\"state\":\"usable\",\"table\":100,\"metric\":5}");

    add_interface("'q\"\xff'", 3);
    CHECK_EQUAL(shunt_route("--dev 'q\"\xff' --json"), 1);
    CHECK_CONTAINS(output, "\"dev\":\"q\\\"\xef\xbf\xbd\"");
}

static void the_tool_tells_mistakes_from_verdicts(void)
{
    static const char *const mistakes[] = {"", "--dev missing", "--dev a --rule any",
                                           "--dev a extra", "--dev a --unknown"};

    set_up();
    set_hosts("10.1.0.2 neighbour\n");
    for (size_t i = 0; i < sizeof mistakes / sizeof mistakes[0]; i++)
        CHECK_EQUAL(shunt_route(mistakes[i]), 2);
    CHECK_EQUAL(shell_output(output, sizeof output, SHUNT " route neighbour --dev a"), 0);
    CHECK_EQUAL(shell_output(output, sizeof output, SHUNT " route stranger --dev a"), 2);
    CHECK_EQUAL(shell_output(output, sizeof output, SHUNT " dance"), 2);
    CHECK_EQUAL(shell_output(output, sizeof output, SHUNT), 2);
    shell(SHUNT " --help && " SHUNT " --version && " SHUNT " route --help");
}

int main(int argc, char **argv)
{
    static const char *const families[] = {"ipv4", "ipv6", NULL};
    static const struct test tests[] = {
        TEST(without_a_matching_route_nothing_passes),
        TEST(a_connected_network_passes_on_its_interface_alone),
        TEST(a_less_specific_route_passes_only_roce),
        TEST(a_default_route_passes_until_there_is_a_better_one),
        TEST(ties_pass_whatever_their_metrics),
        TEST(every_table_counts),
        TEST(every_live_hop_of_a_multipath_route_passes),
        TEST(a_route_without_carrier_neither_passes_nor_competes),
        TEST(routes_that_vanish_with_their_link_are_forgotten),
        TEST(nexthop_objects_are_followed_in_both_modes),
        TEST(a_rejecting_route_overrides_wider_ones_of_its_table),
        TEST(the_metric_decides_between_a_route_and_its_rejection),
        TEST(an_own_address_passes_on_its_interface_and_by_roce_on_any),
        TEST(a_proxy_catch_all_is_no_own_address),
        TEST(families_stay_apart_but_a_mapped_address_is_ipv4),
        TEST(a_link_local_address_belongs_to_one_link),
        TEST(a_table_of_many_messages_is_read_whole),
        TEST(it_stays_with_the_namespace_that_opened_it),
        TEST(a_bad_question_gets_no_verdict),
        TEST(its_descriptors_close_on_exec_and_with_it),
        TEST(the_tool_prints_the_verdict_and_the_routes),
        TEST(the_tool_tells_mistakes_from_verdicts),
    };

    return RUN_TESTS(argc, argv, tests, families);
}
