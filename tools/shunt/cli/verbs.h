/* The verbs of `shunt`. Each is a main() whose argv[0] is the program and whose rest is its own. */
#ifndef SHUNT_TOOL_VERBS_H
#define SHUNT_TOOL_VERBS_H

#include "common/cli/exits.h"

int info_main(int argc, char **argv);
int route_main(int argc, char **argv);
int ping_main(int argc, char **argv);
int list_main(int argc, char **argv);
int call_main(int argc, char **argv);
int stats_main(int argc, char **argv);
int conns_main(int argc, char **argv);
int calls_main(int argc, char **argv);
int log_main(int argc, char **argv);
int top_main(int argc, char **argv);
int health_main(int argc, char **argv);

#endif
