#include "support/hostile.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <shunt/log.h>

#include "support/harness.h"

void use_tls(void)
{
    char path[100];

    snprintf(path, sizeof path, "%s/shared.key", test_folder());

    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    CHECK_EQUAL(write(fd, SHARED_KEY, strlen(SHARED_KEY)), strlen(SHARED_KEY));
    close(fd);
    setenv("SHUNT_PSK_FILE", path, 1);
}

void with_and_without_tls(void (*run)(void))
{
    run();
    use_tls();
    run();
}

void log_everything(void)
{
    shunt_log_set_level(SHUNT_LOG_DEBUG);
}

void fill_with_noise(void *bytes, size_t size)
{
    static uint64_t state = 1;

    for (size_t i = 0; i < size; i++) {
        state = state * 6364136223846793005U + 1;
        ((uint8_t *)bytes)[i] = (uint8_t)(state >> 56);
    }
}

void check_harmless(const char *text)
{
    CHECK(!strstr(text, "\nerror: forged"));
    while (*text == '\n' || (*text >= ' ' && *text <= '~'))
        text++;
    CHECK_TEXT(text, "");
}

void check_hides(const char *text, const void *secret, size_t size)
{
    for (const uint8_t *at = secret; at + 4 <= (const uint8_t *)secret + size; at++) {
        char hex[9], escaped[17];
        int length = 0;

        snprintf(hex, sizeof hex, "%02x%02x%02x%02x", at[0], at[1], at[2], at[3]);
        for (size_t i = 0; i < 4; i++)
            length += snprintf(escaped + length, 5, at[i] >= ' ' && at[i] <= '~' ? "%c" : "\\x%02x",
                               at[i]);
        CHECK(!memmem(text, strlen(text), at, 4) && !strcasestr(text, hex) &&
              !strstr(text, escaped));
    }
}
