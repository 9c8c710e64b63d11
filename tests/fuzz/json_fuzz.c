/*
 * The JSON of `shunt call`, for a message with a field of every kind. Whatever it prints, it must
 * read back as a message that prints the same.
 */
#include "common/messages/input.h"
#include "common/messages/mapping.h"
#include "common/schemas/file_set.h"
#include "fuzz/fuzz.h"
#include "fuzz/tool.h"
#include "mirror.shunt.h"

const char fuzzer_name[] = "json";

/* The bits of the first byte. */
enum {
    IGNORES_UNKNOWN = 1,
    EMITS_DEFAULTS = 2,
    IS_ENCODED = 4, /* the input is a server's reply, and not JSON */
};

struct trial {
    unsigned mode;
    shunt_bytes given;
    shunt_arena *arena;
    json_object *value;
    const char *printed;
};

static struct schema schema;
static struct input input;

static void add_file(struct file_set *set, const shunt_file *file)
{
    for (size_t i = 0; i < file->import_count; i++)
        add_file(set, file->imports[i]);
    file_set_add(set, file->descriptor);
}

static void load_schema(void)
{
    struct file_set set = {.arena = shunt_arena_new()};

    add_file(&set, mirror_Mirror_file);
    schema_load(&schema, file_set_describe(&set, "mirror.Mirror/Echo"));
    shunt_arena_free(set.arena);
}

/* False if there is no value, or the codec refuses it. */
static bool read_and_encode(struct trial *trial, shunt_bytes *encoding)
{
    struct reader reader = {&schema, trial->arena, "the request", trial->mode & IGNORES_UNKNOWN};
    struct message *message = message_new(trial->arena, schema.request);
    const shunt_message_type *type = &schema.request->codec;

    input_open(&input, "");
    input.text = (const char *)trial->given.data;
    input.size = trial->given.size;
    if (!input_next(&input, &trial->value))
        return false;
    read_message_json(&reader, trial->value, message, NULL);

    size_t size = shunt_message_encoded_size(type, message);
    if (size == SIZE_MAX)
        return false;

    void *bytes = allocate_in(trial->arena, size, 1);
    REQUIRE(shunt_message_encode(type, message, bytes, size, &size) == SHUNT_OK);
    *encoding = shunt_bytes_of(bytes, size);
    return true;
}

static void convert(void *arg)
{
    struct trial *trial = arg;
    shunt_bytes encoding = trial->given;

    if ((trial->mode & IS_ENCODED) || read_and_encode(trial, &encoding))
        trial->printed = print_encoding(&schema, schema.request, encoding,
                                        trial->mode & EMITS_DEFAULTS, trial->arena);
}

/* Most inputs are refused, and json-c's objects are too large to leave behind each time. */
static const char *try_converting(struct trial *trial)
{
    const char *refusal = try_step(convert, trial);

    json_object_put(trial->value);
    json_object_put(input.string);
    while (input.depth > 0)
        json_object_put(input.keys[--input.depth]);
    input.string = NULL;
    input.has_begun = false;
    return refusal;
}

static bool is_only_shown(const char *refusal)
{
    return strstr(refusal, "deep") ||         /* a list is a level of JSON, but not of messages */
           strstr(refusal, "an Any needs") || /* of a type that it does not know */
           strstr(refusal, "is no older.Size") || /* a number that a closed enum does not list */
           strstr(refusal, "is no newer.Closed");
}

static void check_reads_back(const struct trial *first)
{
    struct trial second = {.mode = first->mode & EMITS_DEFAULTS,
                           .given = shunt_bytes_of(first->printed, strlen(first->printed)),
                           .arena = first->arena};
    const char *refusal = try_converting(&second);

    if (refusal && is_only_shown(refusal))
        return;
    if (refusal || !second.printed || strcmp(second.printed, first->printed) != 0)
        fprintf(stderr, "%s\n%s\n", first->printed,
                refusal          ? refusal
                : second.printed ? second.printed
                                 : "");
    REQUIRE(!refusal && second.printed && strcmp(second.printed, first->printed) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct trial trial = {.given = {data, size}, .arena = shunt_arena_new()};

    if (!schema.arena)
        load_schema();
    trial.mode = take_byte(&trial.given);
    if (!try_converting(&trial) && trial.printed)
        check_reads_back(&trial);
    shunt_arena_free(trial.arena);
    return 0;
}
