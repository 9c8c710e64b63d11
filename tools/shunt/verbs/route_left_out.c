/* Stands in for route.c in a build without libnl. */
#include <err.h>

#include "shunt/cli/verbs.h"

int route_main(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    errx(EXIT_USAGE, "`route` was left out, since this was built without libnl-route-3; "
                     "install it (package libnl-route-3-dev) and run make again");
}
