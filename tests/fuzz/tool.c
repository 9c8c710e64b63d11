#include "fuzz/tool.h"

#include <setjmp.h>
#include <stdarg.h>

#include "common/messages/mapping.h"
#include "fuzz/fuzz.h"

static jmp_buf refusal;
static bool is_trying;
static char words[10000];

_Noreturn void __wrap_errx(int status, const char *format, ...) SHUNT_PRINTF(2, 3);
int __lsan_is_turned_off(void);

void __wrap_errx(int status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(words, sizeof words, format, args);
    va_end(args);
    REQUIRE(is_trying && status != 0 && *words);
    require_harmless(words);
    longjmp(refusal, 1);
}

/* A refusal leaves its half-made JSON to the end of the program. */
int __lsan_is_turned_off(void)
{
    return 1;
}

const char *try_step(void (*step)(void *), void *arg)
{
    is_trying = true;
    *words = '\0';
    if (setjmp(refusal) == 0)
        step(arg);
    is_trying = false;
    return *words ? words : NULL;
}

const char *print_encoding(const struct schema *schema, const struct type *type,
                           shunt_bytes encoding, bool emits_defaults, shunt_arena *arena)
{
    const void *message;

    if (shunt_message_decode(&type->codec, encoding.data, encoding.size, NULL, arena, &message))
        return NULL;

    json_object *json = message_json(&(struct writer){schema, emits_defaults, 0}, message);
    const char *text = format_text(arena, "%s", json_line(json));
    json_object_put(json);
    return text;
}
