#include "emit/names.h"

#include <ctype.h>

#include "util/embedded.h"

/* Keywords of C23 and C++23, macros of other targets, and what generated structs are made of. */
static const char everywhere[] =
    "alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char16_t "
    "char32_t char8_t class co_await co_return co_yield compl concept const const_cast consteval "
    "constexpr constinit continue decltype default delete do double dynamic_cast else enum "
    "explicit export extern false float for friend goto if inline int long mutable namespace new "
    "noexcept noreturn not not_eq nullptr operator or or_eq private protected public register "
    "reinterpret_cast requires restrict return short signed sizeof static static_assert "
    "static_cast struct switch template this thread_local throw true try typedef typeid typename "
    "typeof typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq "
    "NDEBUG i386 mips powerpc sched_priority sparc "
    "_index _seen _unknown int32_t int64_t size_t uint32_t uint64_t";

/* Variables of generated functions, which would hide a type of the same name. */
static const char at_file_scope[] =
    "a address arena arg argc argv b call capacity copy count d data e end fn fns handlers i items "
    "key m main "
    "message methods on_done on_message on_reply out p reply request result rq server size state "
    "status std stop_server v value";

/* What the headers of C++ and C23 declare beyond the lists, which come from those of C. */
static const char beyond_libc[] = "nullptr_t unreachable";

static void add_words(struct table *table, const char *words)
{
    while (*(words += strspn(words, " \n"))) {
        size_t size = strcspn(words, " \n");

        table_add(table, NULL, copy_text(words, size), table);
        words += size;
    }
}

static bool has_any(const char *name, int (*is_of_class)(int))
{
    while (*name && !is_of_class((unsigned char)*name))
        name++;
    return *name;
}

/* Compilers have __x, _X and __x__. Other numbers of trailing underscores they leave alone. */
static bool is_the_compilers(const char *name)
{
    if (name[0] != '_' || (name[1] != '_' && !isupper((unsigned char)name[1])))
        return false;
    return !ends_with(name, "_") || (ends_with(name, "__") && !ends_with(name, "___"));
}

/* Shunt's names are all of one case, so those of a package called shunt seldom are. */
static bool is_shunts(const char *name)
{
    return !ends_with(name, "_") && ((starts_with(name, "shunt_") && !has_any(name, isupper)) ||
                                     (starts_with(name, "SHUNT_") && !has_any(name, islower)));
}

bool reserved_as_member(const char *name)
{
    static struct table words;

    if (!words.count) {
        add_words(&words, everywhere);
        add_words(&words, embedded_libc_macros_txt);
    }
    return table_get(&words, NULL, name) || is_the_compilers(name) || is_shunts(name);
}

bool reserved_as_global(const char *name)
{
    static struct table words;

    if (!words.count) {
        add_words(&words, at_file_scope);
        add_words(&words, beyond_libc);
        add_words(&words, embedded_libc_globals_txt);
    }
    return table_get(&words, NULL, name) || reserved_as_member(name);
}
