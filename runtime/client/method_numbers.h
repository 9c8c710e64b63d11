/* The numbers that a client has given to methods on one connection, found by descriptor address. */
#ifndef CLIENT_METHOD_NUMBERS_H
#define CLIENT_METHOD_NUMBERS_H

#include <shunt/stub.h>

struct method_number {
    const shunt_method *method;
    uint16_t number;
};

/* Open addressing, at most half full. */
struct method_numbers {
    struct method_number *entries;
    uint32_t mask, count;
};

/* False when out of memory. */
bool method_numbers_init(struct method_numbers *numbers);
void method_numbers_release(struct method_numbers *numbers);

/* The method's entry, or the empty one where it would go. */
static inline struct method_number *method_numbers_find(const struct method_numbers *numbers,
                                                        const shunt_method *method)
{
    for (uintptr_t at = (uintptr_t)method / sizeof *method;; at++) {
        struct method_number *entry = &numbers->entries[at & numbers->mask];

        if (__builtin_expect(entry->method == method, 1) || !entry->method)
            return entry;
    }
}

/* The method that has the number, or NULL. It looks at every entry. */
const shunt_method *method_numbers_method(const struct method_numbers *numbers, uint16_t number);

/* Gives a new method the number `count`. False when out of memory. */
bool method_numbers_add(struct method_numbers *numbers, const shunt_method *method);

#endif
