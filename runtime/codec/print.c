/* Protobuf's text format, laid out as `protoc --decode` does it, but abbreviated. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "codec/bulk.h"

struct printer {
    const struct print_limits *limits;
    char *out;
    size_t capacity;
    size_t length; /* of the whole text, which may be more than fits */
    unsigned depth;
    bool gave_up; /* on a message that is too deep, and may be a cycle */
};

static void print_message(struct printer *printer, const shunt_message_type *type,
                          const void *message);

static SHUNT_PRINTF(2, 3) void print(struct printer *printer, const char *format, ...)
{
    bool fits = printer->length < printer->capacity;
    va_list args;

    va_start(args, format);
    printer->length +=
        (size_t)vsnprintf(fits ? printer->out + printer->length : NULL,
                          fits ? printer->capacity - printer->length : 0, format, args);
    va_end(args);
}

static void indent(struct printer *printer)
{
    print(printer, "%*s", 2 * (int)printer->depth, "");
}

static uint64_t shown_of(const struct printer *printer, uint64_t size)
{
    return size <= printer->limits->whole_value ? size : printer->limits->start_of_value;
}

static void print_quoted(struct printer *printer, struct pieces pieces)
{
    static const char special[] = "\n\r\t\"'\\", letters[] = "nrt\"'\\";
    uint64_t shown = 0;

    print(printer, "\"");
    for (shunt_segment piece;
         shown < shown_of(printer, pieces.size) && (piece = pieces_next(&pieces, 1)).size;
         shown++) {
        uint8_t c = *(const uint8_t *)piece.data;
        const char *found = c ? strchr(special, c) : NULL;

        if (found)
            print(printer, "\\%c", letters[found - special]);
        else
            print(printer, c < ' ' || c > '~' ? "\\%03o" : "%c", c);
    }
    print(printer, "\"");
    if (shown < pieces.size)
        print(printer, " # and %" PRIu64 " more bytes", pieces.size - shown);
}

/* Asks only about the pieces that would be shown. */
static bool can_show(const struct printer *printer, const shunt_bulk *bulk)
{
    struct pieces pieces = pieces_of_bulk(bulk);
    uint64_t left = shown_of(printer, bulk->size);

    for (shunt_segment piece; left && (piece = pieces_next(&pieces, left)).size; left -= piece.size)
        if (!piece.data || !printer->limits->is_at_hand(
                               &(shunt_bulk){piece.data, piece.size, .ready = bulk->ready}))
            return false;
    return true;
}

static void print_bulk(struct printer *printer, const shunt_bulk *bulk)
{
    if (can_show(printer, bulk))
        print_quoted(printer, pieces_of_bulk(bulk));
    else
        print(printer, "\"\" # %" PRIu64 " bytes, %s", bulk->size,
              !bulk->data && !bulk->segment_count ? "not read"
              : bulk->ready                       ? "behind an event"
                                                  : "in GPU memory");
}

static bool list_goes_on(const struct printer *printer, size_t shown)
{
    return shown == 0 || (shown < printer->limits->list_items &&
                          printer->length < printer->limits->lists_stop_at);
}

/* With few digits where those read back the same. */
static void print_real(struct printer *printer, double real, bool is_float)
{
    char text[40];

    snprintf(text, sizeof text, "%.*g", is_float ? FLT_DIG : DBL_DIG, real);
    if ((is_float ? strtof(text, NULL) : strtod(text, NULL)) != real)
        snprintf(text, sizeof text, "%.*g", is_float ? FLT_DECIMAL_DIG : DBL_DECIMAL_DIG, real);

    char *comma = strchr(text, ','); /* from the program's locale */
    if (comma)
        *comma = '.';
    print(printer, "%s", isnan(real) ? "nan" : text);
}

static void print_scalar(struct printer *printer, const shunt_field *field, const void *value)
{
    const char *name = NULL;

    switch (field->kind) {
    case SHUNT_KIND_DOUBLE:
        print_real(printer, *(const double *)value, false);
        break;
    case SHUNT_KIND_FLOAT:
        print_real(printer, *(const float *)value, true);
        break;
    case SHUNT_KIND_BOOL:
        print(printer, *(const bool *)value ? "true" : "false");
        break;
    case SHUNT_KIND_ENUM:
        name = shunt_enum_name(field->enumeration, *(const int32_t *)value);
        SHUNT_FALLTHROUGH;
    case SHUNT_KIND_INT32:
    case SHUNT_KIND_SINT32:
    case SHUNT_KIND_SFIXED32:
        if (name)
            print(printer, "%s", name);
        else
            print(printer, "%" PRId32, *(const int32_t *)value);
        break;
    case SHUNT_KIND_INT64:
    case SHUNT_KIND_SINT64:
    case SHUNT_KIND_SFIXED64:
        print(printer, "%" PRId64, *(const int64_t *)value);
        break;
    case SHUNT_KIND_STRING:
    case SHUNT_KIND_BYTES:
        print_quoted(printer, pieces_of(field, value));
        break;
    case SHUNT_KIND_BULK:
        print_bulk(printer, value);
        break;
    default:
        print(printer, "%" PRIu64, scalar_to_wire(field->kind, value));
    }
}

/* A group goes by the name of its message, which differs from the field's only in case. */
static const char *name_in_text(const shunt_field *field)
{
    const char *dot = field->kind == SHUNT_KIND_GROUP ? strrchr(field->message->name, '.') : NULL;

    return dot && strcasecmp(dot + 1, field->name) == 0 ? dot + 1 : field->name;
}

static void print_value(struct printer *printer, const shunt_field *field, const void *value)
{
    indent(printer);
    print(printer, field->message ? "%s {\n" : "%s: ", name_in_text(field));
    if (!field->message) {
        print_scalar(printer, field, value);
        print(printer, "\n");
        return;
    }
    printer->depth++;
    print_message(printer, field->message, value);
    printer->depth--;
    indent(printer);
    print(printer, "}\n");
}

/* Unknown fields have no slack after them, and a program may have supplied them. */
static uint64_t take_varint(shunt_bytes *bytes)
{
    uint64_t value = 0;

    for (unsigned shift = 0; bytes->size && shift < 64; shift += 7) {
        bytes->size--;
        value |= (uint64_t)(*bytes->data & 0x7f) << shift;
        if (*bytes->data++ < 0x80)
            break;
    }
    return value;
}

static shunt_segment take_bytes(shunt_bytes *bytes, size_t size)
{
    shunt_segment taken = {bytes->data, min_size(size, bytes->size)};

    bytes->data += taken.size;
    bytes->size -= taken.size;
    return taken;
}

static void print_unknown_value(struct printer *printer, enum wire_type wire, shunt_bytes *bytes)
{
    uint64_t value = 0;

    if (wire == WIRE_VARINT) {
        print(printer, "%" PRIu64, take_varint(bytes));
    } else if (wire == WIRE_SIZED) {
        shunt_segment text = take_bytes(bytes, take_varint(bytes));

        print_quoted(printer, (struct pieces){.first = text, .size = text.size});
    } else {
        shunt_segment fixed = take_bytes(bytes, wire == WIRE_FIXED32 ? 4 : 8);

        memcpy(&value, fixed.data, fixed.size);
        print(printer, "0x%0*" PRIx64, 2 * (int)fixed.size, value);
    }
}

static void print_unknown(struct printer *printer, shunt_bytes bytes)
{
    unsigned depth = printer->depth;

    for (size_t shown = 0; bytes.size && list_goes_on(printer, shown); shown++) {
        uint32_t key = (uint32_t)take_varint(&bytes), wire = key & 7;

        printer->depth -= wire == WIRE_GROUP_END && printer->depth > depth;
        indent(printer);
        if (wire == WIRE_GROUP_END) {
            print(printer, "}\n");
        } else if (wire == WIRE_GROUP) {
            print(printer, "%" PRIu32 " {\n", key >> 3);
            printer->depth++;
        } else {
            print(printer, "%" PRIu32 ": ", key >> 3);
            print_unknown_value(printer, wire, &bytes);
            print(printer, "\n");
        }
    }
    if (bytes.size) {
        indent(printer);
        print(printer, "# and %zu more bytes of unknown fields\n", bytes.size);
    }
    while (printer->depth > depth) {
        printer->depth--;
        indent(printer);
        print(printer, "}\n");
    }
}

static void print_field(struct printer *printer, const shunt_field *field, const void *message)
{
    struct list_field values = field_values(field, message);
    size_t shown = 0;

    for (; shown < values.count && list_goes_on(printer, shown) && !printer->gave_up; shown++)
        print_value(printer, field, values.items + shown * item_size(field));
    if (shown < values.count && !printer->gave_up) {
        indent(printer);
        print(printer, "# and %zu more of %s\n", values.count - shown, name_in_text(field));
    }
}

static void print_message(struct printer *printer, const shunt_message_type *type,
                          const void *message)
{
    if (printer->depth > SHUNT_MAX_DEPTH) {
        indent(printer);
        print(printer, "# nested too deep to print\n");
        printer->gave_up = true;
    }
    for (size_t i = 0; i < type->field_count; i++)
        print_field(printer, &type->fields[i], message);
    print_unknown(printer, *unknown_fields(type, message));
}

size_t codec_print(const shunt_message_type *type, const void *message,
                   const struct print_limits *limits, char *out, size_t capacity)
{
    struct printer printer = {limits, .out = out, .capacity = capacity};

    if (capacity)
        out[0] = '\0';
    print_message(&printer, type, message);
    return printer.length;
}
