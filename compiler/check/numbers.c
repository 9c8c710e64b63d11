/* Checks the numbers of fields and enum values against each other and against ranges. */
#include "check/compiler.h"

#include <inttypes.h>
#include <stdlib.h>

/* Protobuf keeps these field numbers for its implementations. */
enum {
    INTERNAL_FIRST = 19000,
    INTERNAL_LAST = 19999,
};

/* Ties keep the order of the file, so that the later of two gets the blame. */
static int compare(int64_t a, struct span a_at, int64_t b, struct span b_at)
{
    if (a != b)
        return a < b ? -1 : 1;
    return (a_at.begin > b_at.begin) - (a_at.begin < b_at.begin);
}

static int compare_ranges(const void *left, const void *right)
{
    const struct range *a = *(struct range *const *)left, *b = *(struct range *const *)right;

    return compare(a->first, a->at, b->first, b->at);
}

static int compare_fields(const void *left, const void *right)
{
    const struct field *a = *(struct field *const *)left, *b = *(struct field *const *)right;

    return compare(a->number, a->number_at, b->number, b->number_at);
}

static int compare_values(const void *left, const void *right)
{
    const struct enum_value *a = *(struct enum_value *const *)left;
    const struct enum_value *b = *(struct enum_value *const *)right;

    return compare(a->number, a->number_at, b->number, b->number_at);
}

static void sort(void *items, size_t count, int (*order)(const void *, const void *))
{
    if (count)
        qsort(items, count, sizeof(void *), order);
}

static void check_ranges(struct compiler *compiler, struct decl *decl, int64_t least, int64_t max)
{
    const struct range *furthest = NULL;

    list_for_each (range, decl->ranges) {
        /* protoc lets a message reserve numbers that no field could have. */
        int64_t most = range->statement ? max : INT32_MAX - (decl->kind == DECL_MESSAGE);

        if (range->to_max)
            range->last = max;
        if (range->first < least || range->first > most || range->last > most)
            report_error(&compiler->report, range->at,
                         "these numbers must be from %" PRId64 " to %" PRId64, least, max);
        else if (range->last < range->first)
            report_error(&compiler->report, range->at, "this range ends before it starts");
        else
            list_add(decl->sorted_ranges, range);
    }
    sort(decl->sorted_ranges.items, decl->sorted_ranges.count, compare_ranges);
    list_for_each (range, decl->sorted_ranges) {
        if (furthest && range->first <= furthest->last) {
            report_error(&compiler->report, range->at, "this range overlaps another");
            report_note(&compiler->report, furthest->at, "the other is here");
        }
        if (!furthest || range->last > furthest->last)
            furthest = range;
    }
}

static const struct range *find_range(const struct decl *decl, int64_t number)
{
    size_t low = 0, high = decl->sorted_ranges.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const struct range *range = decl->sorted_ranges.items[middle];

        if (number < range->first)
            high = middle;
        else if (number > range->last)
            low = middle + 1;
        else
            return range;
    }
    return NULL;
}

static void check_outside_ranges(struct compiler *compiler, const struct decl *owner,
                                 int64_t number, struct span at)
{
    const struct range *range = find_range(owner, number);

    if (!range)
        return;
    report_error(&compiler->report, at, "the number %" PRId64 " is %s", number,
                 range->statement ? "set aside for extensions" : "reserved");
    report_note(&compiler->report, range->at, "by this");
}

static void check_reserved_names(struct compiler *compiler, const struct decl *decl,
                                 enum decl_kind member_kind)
{
    bool wants_words = decl->file->syntax == SYNTAX_2023;
    struct table names = {0};

    list_for_each (name, decl->reserved_names) {
        if ((name->kind == VALUE_WORD) != wants_words)
            report_error(&compiler->report, name->at, "a reserved name %s",
                         wants_words ? "has no quotes in an edition" : "needs quotes");
        if (table_add(&names, NULL, text_string(&name->text), name))
            report_error(&compiler->report, name->at, "this name is already reserved");
    }
    decl_for_each (member, member_kind, decl->children) {
        const struct value *name = table_get(&names, NULL, member->name);

        if (!name || (member_kind == DECL_FIELD && field_is_extension(AS(field, member))))
            continue;
        report_error(&compiler->report, member->at, "the name '%s' is reserved", member->name);
        report_note(&compiler->report, name->at, "by this");
    }
}

static int64_t largest_number(const struct message *message)
{
    bool is_set = message && decl_option_is(&message->decl, "message_set_wire_format", "true");

    return is_set ? INT32_MAX - 1 : FIELD_NUMBER_MAX;
}

static bool check_field_number(struct compiler *compiler, const struct field *field, int64_t max)
{
    if (field->number < 1 || field->number > max)
        report_error(&compiler->report, field->number_at,
                     "a field's number must be from 1 to %" PRId64, max);
    else if (field->number >= INTERNAL_FIRST && field->number <= INTERNAL_LAST)
        report_error(&compiler->report, field->number_at,
                     "protobuf keeps the numbers %d to %d for itself", INTERNAL_FIRST,
                     INTERNAL_LAST);
    else
        return true;
    return false;
}

void numbers_check_message(struct compiler *compiler, struct message *message)
{
    const struct field *previous = NULL;

    check_ranges(compiler, &message->decl, 1, largest_number(message));
    check_reserved_names(compiler, &message->decl, DECL_FIELD);
    list_for_each (field, message->fields) {
        if (!check_field_number(compiler, field, FIELD_NUMBER_MAX))
            continue;
        check_outside_ranges(compiler, &message->decl, field->number, field->number_at);
        list_add(message->by_number, field);
    }
    sort(message->by_number.items, message->by_number.count, compare_fields);
    list_for_each (field, message->by_number) {
        if (previous && previous->number == field->number) {
            report_error(&compiler->report, field->number_at,
                         "the field number %" PRId64 " is already used by '%s'", field->number,
                         previous->decl.name);
            report_note(&compiler->report, previous->number_at, "here");
        } else {
            previous = field;
        }
    }
}

static void check_aliases(struct compiler *compiler, const struct enumeration *enumeration)
{
    const struct value *option = decl_option(&enumeration->decl, "allow_alias");
    bool allowed = decl_option_is(&enumeration->decl, "allow_alias", "true"), found = false;
    const struct enum_value *previous = NULL;

    list_for_each (value, enumeration->by_number) {
        if (!previous || previous->number != value->number) {
            previous = value;
            continue;
        }
        found = true;
        if (!allowed)
            report_error(&compiler->report, value->number_at,
                         "'%s' already has the number %" PRId64
                         "; for an alias, add: option allow_alias = true;",
                         previous->decl.name, value->number);
    }
    if (option && !found)
        report_error(&compiler->report, option->at,
                     "no two values share a number, so remove allow_alias");
}

void numbers_check_enum(struct compiler *compiler, struct enumeration *enumeration)
{
    check_ranges(compiler, &enumeration->decl, INT32_MIN, INT32_MAX);
    check_reserved_names(compiler, &enumeration->decl, DECL_ENUM_VALUE);
    list_for_each (value, enumeration->values) {
        if (value->number < INT32_MIN || value->number > INT32_MAX) {
            report_error(&compiler->report, value->number_at,
                         "an enum value must fit a signed 32-bit integer");
            continue;
        }
        check_outside_ranges(compiler, &enumeration->decl, value->number, value->number_at);
        list_add(enumeration->by_number, value);
    }
    sort(enumeration->by_number.items, enumeration->by_number.count, compare_values);
    check_aliases(compiler, enumeration);
}

void numbers_check_extension(struct compiler *compiler, struct field *field)
{
    if (!check_field_number(compiler, field, largest_number(field->extendee)) || !field->extendee)
        return;
    const struct decl *extendee = &field->extendee->decl;
    const struct range *range = find_range(extendee, field->number);
    const struct field *other =
        table_add(&compiler->extension_numbers, extendee, format("%" PRId64, field->number), field);

    if (!range || !range->statement)
        report_error(&compiler->report, field->number_at,
                     "'%s' does not set the number %" PRId64 " aside for extensions",
                     extendee->full_name, field->number);
    else if (other)
        /* Unrelated libraries do collide, and protoc lets them. */
        (other->decl.file == field->decl.file ? report_error : report_warning)(
            &compiler->report, field->number_at,
            "the extension number %" PRId64 " is already used by '%s'", field->number,
            other->decl.full_name);
}
