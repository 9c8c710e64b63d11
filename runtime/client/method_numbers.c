#include "client/method_numbers.h"

#include <stdlib.h>

enum {
    FIRST_CAPACITY = 8
};

bool method_numbers_init(struct method_numbers *numbers)
{
    *numbers = (struct method_numbers){
        .entries = calloc(FIRST_CAPACITY, sizeof *numbers->entries),
        .mask = FIRST_CAPACITY - 1,
    };
    return numbers->entries != NULL;
}

void method_numbers_release(struct method_numbers *numbers)
{
    free(numbers->entries);
}

const shunt_method *method_numbers_method(const struct method_numbers *numbers, uint16_t number)
{
    for (uint32_t at = 0; at <= numbers->mask; at++)
        if (numbers->entries[at].method && numbers->entries[at].number == number)
            return numbers->entries[at].method;
    return NULL;
}

static bool grow(struct method_numbers *numbers)
{
    struct method_numbers grown = {.mask = 2 * numbers->mask + 1, .count = numbers->count};

    grown.entries = calloc((size_t)grown.mask + 1, sizeof *grown.entries);
    if (!grown.entries)
        return false;
    for (uint32_t at = 0; at <= numbers->mask; at++)
        if (numbers->entries[at].method)
            *method_numbers_find(&grown, numbers->entries[at].method) = numbers->entries[at];
    free(numbers->entries);
    *numbers = grown;
    return true;
}

bool method_numbers_add(struct method_numbers *numbers, const shunt_method *method)
{
    if (2 * numbers->count > numbers->mask && !grow(numbers))
        return false;
    *method_numbers_find(numbers, method) =
        (struct method_number){method, (uint16_t)numbers->count++};
    return true;
}
