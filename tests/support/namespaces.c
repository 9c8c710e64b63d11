#include "support/namespaces.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/harness.h"

static int run(char *output, size_t capacity, const char *format, va_list args) SHUNT_PRINTF(3, 0);

static int run(char *output, size_t capacity, const char *format, va_list args)
{
    char command[4000] = "PATH=$PATH:/usr/sbin:/sbin; exec 2>&1; ";

    vsnprintf(command + strlen(command), sizeof command - strlen(command), format, args);

    FILE *pipe = popen(command, "re");
    CHECK(pipe);
    output[fread(output, 1, capacity - 1, pipe)] = '\0';

    int status = pclose(pipe);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

int shell_output(char *output, size_t capacity, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int status = run(output, capacity, format, args);
    va_end(args);
    return status;
}

void shell(const char *format, ...)
{
    char output[2000];
    va_list args;

    va_start(args, format);
    int status = run(output, sizeof output, format, args);
    va_end(args);
    if (status != 0)
        test_fail(__FILE__, __LINE__, "`%s` gave %d: %s", format, status, output);
}

static bool write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");

    if (!file)
        return false;

    bool is_written = fputs(text, file) >= 0;
    return fclose(file) == 0 && is_written;
}

static bool become_root(void)
{
    char uid_map[32], gid_map[32];

    snprintf(uid_map, sizeof uid_map, "0 %u 1", getuid());
    snprintf(gid_map, sizeof gid_map, "0 %u 1", getgid());
    return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny") &&
           write_file("/proc/self/uid_map", uid_map) && write_file("/proc/self/gid_map", gid_map);
}

void isolate(void)
{
    int wanted = CLONE_NEWNET | CLONE_NEWNS;

    if ((unshare(wanted) != 0 && !(become_root() && unshare(wanted) == 0)) ||
        mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) != 0)
        test_skip("this user may not make network and mount namespaces");
    shell("ip link set lo up");
}

static int current_network(void)
{
    int network = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);

    CHECK(network >= 0);
    return network;
}

void network_enter(int network)
{
    CHECK_EQUAL(setns(network, CLONE_NEWNET), 0);
}

int network_new(void)
{
    int previous = current_network();

    CHECK_EQUAL(unshare(CLONE_NEWNET), 0);
    shell("ip link set lo up");

    int network = current_network();
    network_enter(previous);
    close(previous);
    return network;
}

void network_join(const char *name, int a, const char *a_address, int b, const char *b_address)
{
    int previous = current_network();

    network_enter(a);
    shell("ip link add %s type veth peer name %s netns /proc/%d/fd/%d", name, name, (int)getpid(),
          b);
    shell("ip address add %s dev %s && ip link set %s up", a_address, name, name);
    network_enter(b);
    shell("ip address add %s dev %s && ip link set %s up", b_address, name, name);
    network_enter(previous);
    close(previous);
}

static void overlay(const char *name, const char *text)
{
    char own[128], system[64];

    snprintf(own, sizeof own, "%s/%s", test_folder(), name);
    snprintf(system, sizeof system, "/etc/%s", name);

    bool is_mounted = access(own, F_OK) == 0;
    CHECK(write_file(own, text));
    if (!is_mounted && mount(own, system, "none", MS_BIND, NULL) != 0)
        test_skip("the resolver's files under /etc cannot be overlaid");
}

void set_hosts(const char *text)
{
    overlay("nsswitch.conf", "hosts: files\n");
    overlay("host.conf", "multi on\n");
    overlay("hosts", text);
}

static pid_t contained;

static void pass_signal_on(int number)
{
    kill(contained, number);
}

void become_container(void)
{
    int status = -1;

    CHECK_EQUAL(unshare(CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID), 0);
    signal(SIGTERM, pass_signal_on);
    contained = fork();
    if (contained != 0) {
        waitpid(contained, &status, 0);
        _exit(status == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    CHECK_EQUAL(mount("proc", "/proc", "proc", 0, NULL), 0);
}
