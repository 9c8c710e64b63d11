/* The contents of the messages. */
#include <stdio.h>

#include "contender.h"
#include "shapes.shunt.h"

#define NEW(type, count) \
    ((type *)memset(shunt_arena_alloc(arena, (count) * sizeof(type)), 0, (count) * sizeof(type)))

static shunt_arena *arena;

static uint32_t next_random(void)
{
    static uint64_t state = 1;

    state = state * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)(state >> 32);
}

static shunt_str numbered(size_t number)
{
    static const char *const stems[] = {"id", "http.route", "app.example.com/component", "zone",
                                        "queue_depth_"};
    char *text = NEW(char, 48);

    snprintf(text, 48, "%s%zu", stems[next_random() % 5], number);
    return shunt_str_of(text);
}

static const shapes_Parameter *parameter(size_t number)
{
    shapes_Parameter *value = NEW(shapes_Parameter, 1);

    value->value_case = number % 2 ? shapes_Parameter_value_text : shapes_Parameter_value_number;
    if (number % 2)
        value->text = numbered(number);
    else
        value->number = next_random() % 100000;
    return value;
}

static const void *tiny(void)
{
    shapes_Tiny *message = NEW(shapes_Tiny, 1);
    char *key = NEW(char, 16);

    snprintf(key, 16, "user:%u", next_random() % 10000);
    *message = (shapes_Tiny){.id = next_random() % 2000000, .key = shunt_str_of(key), .flag = true};
    return message;
}

/* A prompt of 256 tokens with its mask, and an embedding of 384 floats. */
static const void *inference(void)
{
    enum {
        TOKENS = 256,
        FLOATS = 384,
        PARAMETERS = 4
    };
    static const int64_t token_shape[] = {1, TOKENS}, float_shape[] = {1, FLOATS};
    static const shunt_str outputs[] = {{"logits", 6}, {"output_ids", 10}};
    shapes_Inference *message = NEW(shapes_Inference, 1);
    shapes_Inference_ParametersEntry *entries = NEW(shapes_Inference_ParametersEntry, PARAMETERS);
    shapes_Tensor *inputs = NEW(shapes_Tensor, 3);
    int32_t *tokens = NEW(int32_t, TOKENS);
    float *floats = NEW(float, FLOATS);

    for (size_t i = 0; i < TOKENS; i++)
        tokens[i] = (int32_t)(next_random() % 50257 >> next_random() % 8);
    for (size_t i = 0; i < FLOATS; i++)
        floats[i] = (float)next_random() / 4e9F;
    for (size_t i = 0; i < PARAMETERS; i++)
        entries[i] = (shapes_Inference_ParametersEntry){numbered(i), parameter(i)};
    inputs[0] = (shapes_Tensor){.name = shunt_str_of("input_ids"),
                                .datatype = shunt_str_of("INT32"),
                                .shape = {token_shape, 2},
                                .ints = {tokens, TOKENS}};
    inputs[1] = (shapes_Tensor){.name = shunt_str_of("attention_mask"),
                                .datatype = shunt_str_of("UINT8"),
                                .shape = {token_shape, 2},
                                .raw = {NEW(uint8_t, TOKENS), TOKENS}};
    inputs[2] = (shapes_Tensor){.name = shunt_str_of("embedding"),
                                .datatype = shunt_str_of("FP32"),
                                .shape = {float_shape, 2},
                                .floats = {floats, FLOATS}};
    *message = (shapes_Inference){.model_name = shunt_str_of("text-generation-large"),
                                  .model_version = shunt_str_of("3"),
                                  .id = shunt_str_of("7f9c24e8-3b12-4fef-91e0-56a2d1b7c3aa"),
                                  .parameters = {entries, PARAMETERS},
                                  .inputs = {inputs, 3},
                                  .outputs = {outputs, 2}};
    return message;
}

static const void *maps(void)
{
    enum {
        COUNT = 100
    };
    shapes_Maps *message = NEW(shapes_Maps, 1);
    shapes_Maps_LabelsEntry *labels = NEW(shapes_Maps_LabelsEntry, COUNT);
    shapes_Maps_CountersEntry *counters = NEW(shapes_Maps_CountersEntry, COUNT);
    shapes_Maps_WeightsEntry *weights = NEW(shapes_Maps_WeightsEntry, COUNT);

    for (size_t i = 0; i < COUNT; i++) {
        labels[i] = (shapes_Maps_LabelsEntry){numbered(i), numbered(i)};
        counters[i] = (shapes_Maps_CountersEntry){numbered(i), 1 + (next_random() >> i % 32)};
        weights[i] = (shapes_Maps_WeightsEntry){(uint32_t)(1 + 97 * i), 1.0 + next_random()};
    }
    *message = (shapes_Maps){
        .labels = {labels, COUNT}, .counters = {counters, COUNT}, .weights = {weights, COUNT}};
    return message;
}

static void fill_span(shapes_Span *span, int levels)
{
    size_t attribute_count = 1 + next_random() % 4, child_count = levels ? 4 : 0;
    shapes_Attribute *attributes = NEW(shapes_Attribute, attribute_count);
    shapes_Span *children = NEW(shapes_Span, child_count);

    for (size_t i = 0; i < attribute_count; i++)
        attributes[i] = (shapes_Attribute){.key = numbered(i), .value = parameter(i)};
    for (size_t i = 0; i < child_count; i++)
        fill_span(&children[i], levels - 1);
    *span = (shapes_Span){.id = {NEW(uint8_t, 8), 8},
                          .name = numbered(next_random() % 100),
                          .start = 1700000000000000000 + next_random(),
                          .duration = next_random() >> 8,
                          .status = (int32_t)(next_random() % 3),
                          .attributes = {attributes, attribute_count},
                          .children = {children, child_count}};
}

/* A trace of 1365 spans, six levels deep. */
static const void *nested(void)
{
    shapes_Span *root = NEW(shapes_Span, 1);

    fill_span(root, 5);
    return root;
}

size_t sample_encode(enum sample sample, uint8_t *out, size_t capacity)
{
    static const struct {
        const shunt_message_type *type;
        const void *(*make)(void);
    } samples[] = {
        {&shapes_Tiny_type, tiny},
        {&shapes_Inference_type, inference},
        {&shapes_Maps_type, maps},
        {&shapes_Span_type, nested},
    };
    size_t size = 0;

    arena = shunt_arena_new();
    if (!arena ||
        shunt_message_encode(samples[sample].type, samples[sample].make(), out, capacity, &size))
        size = 0;
    shunt_arena_free(arena);
    return size;
}
