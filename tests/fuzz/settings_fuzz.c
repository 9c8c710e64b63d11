/* The value of one SHUNT_* variable, and numbers with units. */
#include <shunt/settings.h>

#include "base/quantity.h"
#include "fuzz/fuzz.h"
#include "process/settings.h"

const char fuzzer_name[] = "settings";

static void check_round_trip(enum quantity quantity, const char *text)
{
    int64_t value, again;

    if (!quantity_parse(quantity, text, &value) || value >= 1LL << 53)
        return; /* it rounds beyond that, which is far past every setting's limit */
    REQUIRE(value >= 0);
    REQUIRE(quantity_parse(quantity, quantity_text(quantity, value).text, &again));
    REQUIRE(again == value);
}

/* It uses putenv(), because setenv() never frees a value. */
static void check_setting(const char *name, const char *text)
{
    struct settings settings;
    char *variable;

    REQUIRE(asprintf(&variable, "%s=%s", name, text) > 0 && putenv(variable) == 0);

    shunt_status status = settings_load(&settings);
    if (status == SHUNT_OK)
        status = settings_check_credentials();
    if (status != SHUNT_OK) {
        REQUIRE(status == SHUNT_INVALID_ARGUMENT && strstr(shunt_last_error(), name));
        require_harmless(shunt_last_error());
    }
    unsetenv(name);
    free(variable);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    shunt_bytes input = {data, size};
    const shunt_setting *setting = shunt_setting_at(take_byte(&input) % SETTING_COUNT);
    char *text = copy_exactly(input, 1);

    check_setting(setting->name, text);
    check_round_trip(COUNT, text);
    check_round_trip(BYTES, text);
    check_round_trip(DURATION, text);
    free(text);
    return 0;
}
