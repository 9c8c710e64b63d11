/* Addresses, as far as the socket address. No name is looked up, and nothing is connected to. */
#include "fuzz/fuzz.h"
#include "wireup/lookup.h"

const char fuzzer_name[] = "address";

static void check_round_trip(const struct address *address)
{
    struct address_list *again;

    REQUIRE(strnlen(address->host, sizeof address->host) < sizeof address->host);
    if (strncmp(address->host, "///", 3) == 0)
        return; /* it would lose two more slashes, and name the same file */
    if (strcmp(address->host, "unix") == 0 || strcmp(address->host, "unix-abstract") == 0)
        return; /* as a host it needs dns: in front */
    REQUIRE(address_list_parse(address_to_text(address).text, &again) == SHUNT_OK);
    REQUIRE(again->count == 1 && again->items[0].is_unix == address->is_unix);
    REQUIRE(again->items[0].port == address->port);
    REQUIRE(strcmp(again->items[0].host, address->host) == 0);
    free(again);
}

static void check_endpoints(const struct address *address)
{
    struct resolution resolution;

    resolve_address(address, &resolution);
    REQUIRE(resolution.count > 0 || resolution.problems[0]);
    require_harmless(resolution.problems);
    for (size_t i = 0; i < resolution.count; i++) {
        REQUIRE(resolution.endpoints[i].length <= sizeof resolution.endpoints[i].address);
        require_harmless(resolution.endpoints[i].text);
    }
    free(resolution.endpoints);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = copy_exactly((shunt_bytes){data, size}, 1);
    struct address_list *list;
    shunt_status status = address_list_parse(text, &list);

    free(text);
    if (status != SHUNT_OK) {
        REQUIRE(status == SHUNT_INVALID_ARGUMENT);
        require_harmless(shunt_last_error());
        return 0;
    }
    REQUIRE(list->count > 0 && list->count <= ADDRESSES_MAX);
    REQUIRE(!list->demand[0] || transport_name_is_plain(list->demand, strlen(list->demand)));
    for (size_t i = 0; i < list->count; i++) {
        check_round_trip(&list->items[i]);
        if (!address_is_name(&list->items[i]))
            check_endpoints(&list->items[i]);
    }
    free(list);
    return 0;
}
