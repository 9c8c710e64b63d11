/* The verbs of `shunt`. Each is a main() whose argv[0] is the program and whose rest is its own. */
#ifndef SHUNT_TOOL_VERBS_H
#define SHUNT_TOOL_VERBS_H

enum {
    EXIT_USAGE = 2
};

int route_main(int argc, char **argv);

#endif
