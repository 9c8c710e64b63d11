/* The table of who can read whose GPU memory, and how. */
#include "cuda/ipc/ipc_access.h"
#include "support/harness.h"

#define SAME SHUNT_MATCH_SAME
#define OTHER SHUNT_MATCH_DIFFERENT
#define UNSAID SHUNT_MATCH_UNKNOWN

enum {
    LEGACY = WAY_BIT(WAY_LEGACY),
    FD = WAY_BIT(WAY_DESCRIPTOR),
    FABRIC = WAY_BIT(WAY_FABRIC),
};

/* clang-format off */
#define CLOSED {false, true, true}
#define PLAIN {true, false, false}
#define NO_CHANNEL {true, true, false}
#define NO_ATTRIBUTE {true, false, true}
#define IMEX {true, true, true}

static const struct {
    struct ipc_facts facts;
    enum way way;
    const char *why;
} table[] = {
    /* process, host, PID namespace, unix socket, sender, receiver, handles, failed */
    {{true, SAME, SAME, true, PLAIN, PLAIN, LEGACY, 0}, WAY_POINTER, NULL},
    {{true, SAME, SAME, false, CLOSED, CLOSED, 0, 0}, WAY_POINTER, NULL},

    {{false, SAME, SAME, true, PLAIN, PLAIN, LEGACY, 0}, WAY_LEGACY, NULL},
    {{false, SAME, SAME, false, PLAIN, PLAIN, LEGACY, 0}, WAY_LEGACY, NULL},
    {{false, SAME, OTHER, true, IMEX, IMEX, LEGACY, 0}, WAY_NONE, "cannot cross PID namespaces"},
    {{false, SAME, UNSAID, true, IMEX, IMEX, LEGACY, 0}, WAY_NONE, "did not say which PID"},
    {{false, OTHER, SAME, false, IMEX, IMEX, LEGACY, 0}, WAY_NONE, "different hosts"},
    {{false, UNSAID, SAME, false, IMEX, IMEX, LEGACY, 0}, WAY_NONE, "did not say which host"},

    {{false, SAME, SAME, true, PLAIN, PLAIN, FD, 0}, WAY_DESCRIPTOR, NULL},
    {{false, SAME, OTHER, true, PLAIN, PLAIN, FD, 0}, WAY_DESCRIPTOR, NULL},
    {{false, SAME, UNSAID, true, PLAIN, PLAIN, FD, 0}, WAY_DESCRIPTOR, NULL},
    {{false, SAME, OTHER, true, IMEX, IMEX, FD | FABRIC, 0}, WAY_DESCRIPTOR, NULL},
    {{false, SAME, SAME, false, PLAIN, PLAIN, FD, 0}, WAY_NONE, "no unix socket"},
    {{false, SAME, OTHER, false, IMEX, IMEX, FD, 0}, WAY_NONE, "no unix socket"},

    {{false, SAME, OTHER, false, IMEX, IMEX, FD | FABRIC, 0}, WAY_FABRIC, NULL},
    {{false, OTHER, OTHER, false, IMEX, IMEX, FABRIC, 0}, WAY_FABRIC, NULL},
    {{false, SAME, OTHER, false, IMEX, NO_ATTRIBUTE, FABRIC, 0}, WAY_NONE, "no fabric handles"},
    {{false, SAME, OTHER, false, NO_ATTRIBUTE, IMEX, FABRIC, 0}, WAY_NONE, "no fabric handles"},
    {{false, SAME, OTHER, false, IMEX, NO_CHANNEL, FABRIC, 0}, WAY_NONE, "no IMEX channel"},
    {{false, SAME, OTHER, false, NO_CHANNEL, IMEX, FABRIC, 0}, WAY_NONE, "no IMEX channel"},

    {{false, SAME, SAME, true, CLOSED, IMEX, LEGACY, 0}, WAY_NONE, "SHUNT_SHARE_MEMORY"},
    {{false, SAME, SAME, true, IMEX, CLOSED, FD | FABRIC, 0}, WAY_NONE, "SHUNT_SHARE_MEMORY"},
    {{false, SAME, SAME, true, IMEX, IMEX, 0, 0}, WAY_NONE, "has no handle"},

    {{false, SAME, SAME, true, PLAIN, PLAIN, LEGACY, LEGACY}, WAY_NONE, "failed to open"},
    {{false, SAME, SAME, true, PLAIN, PLAIN, FD, LEGACY}, WAY_DESCRIPTOR, NULL},
    {{false, SAME, OTHER, true, IMEX, IMEX, FD | FABRIC, FD}, WAY_FABRIC, NULL},
    {{false, SAME, OTHER, true, IMEX, IMEX, FD | FABRIC, FD | FABRIC}, WAY_NONE, "failed to open"},
};
/* clang-format on */

static void each_row_gives_its_way_or_its_reason(void)
{
    for (size_t i = 0; i < sizeof table / sizeof *table; i++) {
        const char *why = NULL;
        enum way way = ipc_access_way(&table[i].facts, &why);

        if (way != table[i].way)
            test_fail(__FILE__, __LINE__, "row %zu gave %s", i, way_name(way));
        if (way == WAY_NONE)
            CHECK_CONTAINS(why, table[i].why);
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {TEST(each_row_gives_its_way_or_its_reason)};

    return RUN_TESTS(argc, argv, tests, NULL);
}
