/*
 * Works out each declaration's features. proto2 and proto3 become sets of features too, so that
 * later phases need not ask about the syntax.
 */
#include "check/compiler.h"

static const struct {
    const char *name;
    const char *values;    /* in the order of their numbers; "-" holds the place of an unused one */
    enum decl_kind target; /* besides the file */
} feature_infos[FEATURE_END] = {
    [FEATURE_PRESENCE] = {"field_presence", "- EXPLICIT IMPLICIT LEGACY_REQUIRED", DECL_FIELD},
    [FEATURE_ENUM_TYPE] = {"enum_type", "- OPEN CLOSED", DECL_ENUM},
    [FEATURE_REPEATED_ENCODING] = {"repeated_field_encoding", "- PACKED EXPANDED", DECL_FIELD},
    [FEATURE_UTF8] = {"utf8_validation", "- - VERIFY NONE", DECL_FIELD},
    [FEATURE_MESSAGE_ENCODING] = {"message_encoding", "- LENGTH_PREFIXED DELIMITED", DECL_FIELD},
    [FEATURE_JSON] = {"json_format", "- ALLOW LEGACY_BEST_EFFORT", DECL_MESSAGE},
};

static const uint8_t defaults[][FEATURE_END] = {
    [SYNTAX_PROTO2] = {0, PRESENCE_EXPLICIT, ENUM_CLOSED, REPEATED_EXPANDED, UTF8_NONE,
                       MESSAGE_LENGTH_PREFIXED, JSON_BEST_EFFORT},
    [SYNTAX_PROTO3] = {0, PRESENCE_IMPLICIT, ENUM_OPEN, REPEATED_PACKED, UTF8_VERIFY,
                       MESSAGE_LENGTH_PREFIXED, JSON_ALLOW},
    [SYNTAX_2023] = {0, PRESENCE_EXPLICIT, ENUM_OPEN, REPEATED_PACKED, UTF8_VERIFY,
                     MESSAGE_LENGTH_PREFIXED, JSON_ALLOW},
};

static bool applies_to(enum feature feature, enum decl_kind kind)
{
    return kind == DECL_FILE || kind == feature_infos[feature].target ||
           (feature == FEATURE_JSON && kind == DECL_ENUM);
}

static void set_feature(struct compiler *compiler, struct decl *decl,
                        const struct option_part *part, const struct value *value)
{
    struct guess guess = {.word = part->name.text};
    enum feature feature = FEATURE_PRESENCE;

    /* Those belong to other languages' generators. */
    if (part->is_extension)
        return;
    for (; feature < FEATURE_END && !same(feature_infos[feature].name, guess.word); feature++)
        guess_offer(&guess, feature_infos[feature].name);
    if (feature == FEATURE_END) {
        report_error(&compiler->report, part->name.at, "edition 2023 has no feature '%s'%s",
                     guess.word, guess_hint(&guess));
    } else if (!applies_to(feature, decl->kind)) {
        report_error(&compiler->report, part->name.at, "'%s' cannot be set on this %s", guess.word,
                     decl_noun(decl->kind));
    } else if (decl->own_features[feature]) {
        report_error(&compiler->report, part->name.at, "'%s' is already set", guess.word);
    } else {
        int number = options_choose(compiler, value, feature_infos[feature].values);

        decl->own_features[feature] = number > 0 ? (uint8_t)number : 0;
        if (decl->kind == DECL_FILE && feature == FEATURE_PRESENCE && number == PRESENCE_REQUIRED)
            report_error(&compiler->report, value->at, "only a field can be LEGACY_REQUIRED");
    }
}

static void read_option(struct compiler *compiler, struct decl *decl, const struct option *option)
{
    const struct option_part *first = option->path.items[0];

    if (first->is_extension || !same(first->name.text, "features"))
        return;
    if (decl->file->syntax != SYNTAX_2023) {
        report_error(&compiler->report, option->at, "features need: edition = \"2023\";");
    } else if (option->path.count > 1) {
        set_feature(compiler, decl, option->path.items[1], option->value);
    } else if (option->value->kind != VALUE_MESSAGE) {
        report_error(&compiler->report, option->value->at, "expected a {...} value");
    } else {
        list_for_each (member, option->value->members)
            set_feature(compiler, decl, member->path.items[0], member->value);
    }
}

/* What labels, groups and `packed` say in the older syntaxes. */
static void infer_from_field(struct field *field)
{
    uint8_t *features = field->decl.features;

    if (field->label == LABEL_REQUIRED)
        features[FEATURE_PRESENCE] = PRESENCE_REQUIRED;
    if (features[FEATURE_PRESENCE] == PRESENCE_REQUIRED && !field_is_extension(field))
        list_add(AS(message, field->decl.parent)->required, field);
    if (field->label == LABEL_OPTIONAL)
        features[FEATURE_PRESENCE] = PRESENCE_EXPLICIT;
    if (field->type == TYPE_GROUP)
        features[FEATURE_MESSAGE_ENCODING] = MESSAGE_DELIMITED;
    if (decl_option(&field->decl, "packed"))
        features[FEATURE_REPEATED_ENCODING] =
            decl_option_is(&field->decl, "packed", "true") ? REPEATED_PACKED : REPEATED_EXPANDED;
    if (!field->is_map)
        return;

    /* A map is never delimited, and its strings follow the field. */
    features[FEATURE_MESSAGE_ENCODING] = MESSAGE_LENGTH_PREFIXED;
    list_for_each (part, field->message->fields) {
        part->decl.features[FEATURE_MESSAGE_ENCODING] = MESSAGE_LENGTH_PREFIXED;
        part->decl.features[FEATURE_UTF8] = features[FEATURE_UTF8];
        part->decl.own_features[FEATURE_UTF8] = field->decl.own_features[FEATURE_UTF8];
    }
}

void features_resolve(struct compiler *compiler, struct file *file)
{
    list_for_each (decl, file->decls) {
        const uint8_t *inherited = decl->parent ? decl->parent->features : defaults[file->syntax];

        list_for_each (option, decl->options)
            read_option(compiler, decl, option);
        for (enum feature feature = FEATURE_PRESENCE; feature < FEATURE_END; feature++) {
            uint8_t own = decl->own_features[feature];

            decl->features[feature] = own ? own : inherited[feature];
        }
        if (decl->kind == DECL_FIELD)
            infer_from_field(AS(field, decl));
    }
}
