/* The rules of the wire format, each on bytes written out by hand. */
#include <math.h>

#include "support.h"

static const modern_All *modern(shunt_bytes bytes)
{
    return decode(modern_type(), bytes);
}

static const classic_All *classic(shunt_bytes bytes)
{
    return decode(classic_type(), bytes);
}

static void scalars_have_their_encodings(void)
{
    modern_All all = {.f32 = 1, .i32 = -1, .u32 = 300, .s64 = -2, .flag = true, .x64 = 1};

    CHECK_BYTES(encode(modern_type(), &all), BYTES("\x15\0\0\x80\x3f"
                                                   "\x18\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"
                                                   "\x28\xac\x02\x40\x03\x50\x01"
                                                   "\x81\x01\1\0\0\0\0\0\0\0"));
}

static void zero_is_left_out_unless_present(void)
{
    modern_All all = {.text = shunt_str_of("")};

    CHECK_EQUAL(encode(modern_type(), &all).size, 0);
    all.has_maybe_number = true;
    all.choice_case = modern_All_choice_chosen_leaf; /* a NULL member stands for an empty one */
    CHECK_BYTES(encode(modern_type(), &all), BYTES("\xa0\x01\0\xf2\x03\0"));
    CHECK(modern(BYTES("\xa0\x01\0"))->has_maybe_number);
    CHECK(!modern(BYTES(""))->has_maybe_number);
}

static void minus_zero_and_nan_keep_their_bits(void)
{
    shunt_bytes bytes = BYTES("\x09\0\0\0\0\0\0\0\x80\x15\x01\0\xa0\xff");
    const modern_All *all = modern(bytes);

    CHECK(all->f64 == 0 && signbit(all->f64) && isnan(all->f32));
    CHECK_BYTES(encode(modern_type(), all), bytes);
}

static void strings_are_terminated_and_never_null(void)
{
    const modern_All *all = modern(BYTES("\x5a\2ab\x62\1c\x72\3\x12\1d\xc2\2\0\xc2\2\1e"));

    CHECK_TEXT(all->text.data, "ab");
    CHECK_TEXT(all->leaf->text.data, "d");
    CHECK_TEXT(all->texts.items[0].data, "");
    CHECK_TEXT(all->texts.items[1].data, "e");
    CHECK_TEXT(all->maybe_text.data, "");
    CHECK_BYTES(all->data, BYTES("c"));
}

static void the_last_value_wins_and_messages_merge(void)
{
    const modern_All *all = modern(BYTES("\x18\1\x72\5\x08\7\x1a\1\1\x18\2\x72\6\x12\1x\x1a\1\2"));

    CHECK_EQUAL(all->i32, 2);
    CHECK_TEXT(print(&modern_Leaf_type, all->leaf),
               "number: 7\ntext: \"x\"\nnumbers: 1\nnumbers: 2\n");
}

static void a_oneof_forgets_its_other_members(void)
{
    const modern_All *all = modern(BYTES("\xf2\3\2\x08\7\xea\3\1x\xf2\3\3\x12\1y"));

    CHECK_EQUAL(all->choice_case, modern_All_choice_chosen_leaf);
    CHECK_TEXT(print(&modern_Leaf_type, all->chosen_leaf), "text: \"y\"\n");
}

static void packed_and_unpacked_are_both_read(void)
{
    const modern_All *all = modern(BYTES("\x80\2\1\x82\2\2\2\3\x80\2\4\xe2\2\2\1\2"));

    CHECK_BYTES(encode(modern_type(), all), BYTES("\x82\2\4\1\2\3\4\xe0\2\1\xe0\2\2"));
}

static void padded_varints_are_read_up_to_their_limits(void)
{
    CHECK_EQUAL(modern(BYTES("\x18\x85\x80\x80\x80\x80\x80\x80\x80\x80\0"))->i32, 5);
    CHECK_EQUAL(modern(BYTES("\x98\x80\x80\x80\0\5"))->i32, 5);
    CHECK_TEXT(modern(BYTES("\x5a\x81\x80\x80\x80\0x"))->text.data, "x");
    CHECK_EQUAL(modern(BYTES("\x28\x81\x80\x80\x80\x10"))->u32, 1);
    CHECK(modern(BYTES("\x50\x80\x80\x80\x80\x10"))->flag);
}

static void malformed_input_is_refused(void)
{
    const shunt_bytes inputs[] = {
        BYTES("\x18"),
        BYTES("\x18\x80"),
        BYTES("\x18\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\0"),
        BYTES("\x98\x80\x80\x80\x80\0\5"),
        BYTES("\x5a\x81\x80\x80\x80\x80\0x"),
        BYTES("\x5a\2x"),
        BYTES("\x5a\xff\xff\xff\xff\x0fx"),
        BYTES("\x09\0\0\0\0\0\0\0"),
        BYTES("\x72\1\x08\1"),
        BYTES("\xfa\1\3abc"),
        BYTES("\x82\2\1\x80\1"),
        BYTES("\0\0"),
        BYTES("\x1e\0"),
        BYTES("\x1c"),
        BYTES("\x1b\x08\1"),
        BYTES("\x1b\x24"),
    };

    for (size_t i = 0; i < sizeof inputs / sizeof inputs[0]; i++) {
        if (decode_status(modern_type(), inputs[i]) != SHUNT_INVALID_ARGUMENT)
            test_fail(__FILE__, __LINE__, "%s was not refused", hex(inputs[i]));
    }
    CHECK_STATUS(decode_status(modern_type(), BYTES("\x72\2\x12\5")), SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "modern.Leaf.text is cut short or malformed");
}

static void a_key_past_32_bits_is_no_other_field(void)
{
    const shunt_bytes inputs[] = {
        BYTES("\x98\x80\x80\x80\x10\7"),         BYTES("\x98\x80\x80\x80\x40\7"),
        BYTES("\x72\6\x88\x80\x80\x80\x10\7"),   /* in a submessage */
        BYTES("\x1b\x88\x80\x80\x80\x10\7\x1c"), /* in an unknown group */
        BYTES("\x1b\x9c\x80\x80\x80\x10"),       /* as its end */
    };

    for (size_t i = 0; i < sizeof inputs / sizeof inputs[0]; i++) {
        CHECK_STATUS(decode_status(modern_type(), inputs[i]), SHUNT_INVALID_ARGUMENT);
        CHECK_CONTAINS(shunt_last_error(), "has a field number past the limit");
    }
    CHECK_OK(decode_status(modern_type(), BYTES("\xf8\xff\xff\xff\x0f\7")));
}

static void utf8_is_checked_both_ways_at_every_position(void)
{
    static const char *const good[] = {"\xc2\x80", "\xed\x9f\xbf", "\xef\xbf\xbf",
                                       "\xf4\x8f\xbf\xbf"};
    static const char *const bad[] = {"\x80",
                                      "\xc1\xbf",
                                      "\xe0\x9f\xbf",
                                      "\xed\xa0\x80",
                                      "\xf0\x8f\xbf\xbf",
                                      "\xf4\x90\x80\x80",
                                      "\xe2\x82",
                                      "\xff"};
    uint8_t text[200], out[256];

    for (size_t i = 0; i < 12; i++) {
        const char *part = i < 4 ? good[i] : bad[i - 4];
        shunt_status want = i < 4 ? SHUNT_OK : SHUNT_INVALID_ARGUMENT;

        for (size_t size = strlen(part), written; size < sizeof text; size += 1 + size / 8) {
            for (size_t at = 0; at + strlen(part) <= size; at++) {
                modern_All all = {.text = {(const char *)text, size}};
                modern_All as_bytes = {.data = {text, size}};

                memset(text, 'a', size);
                for (size_t j = 0; part[j]; j++)
                    text[at + j] = (uint8_t)part[j];
                CHECK_STATUS(shunt_message_encode(modern_type(), &all, out, 256, &written), want);
                CHECK_OK(modern_All_encode(&as_bytes, out, sizeof out, &written));
                out[0] = 0x5a;
                CHECK_STATUS(decode_status(modern_type(), shunt_bytes_of(out, written)), want);
            }
        }
    }
    CHECK_CONTAINS(shunt_last_error(), "All.text is not valid UTF-8");
    CHECK_TEXT(classic(BYTES("\x12\1\xff"))->text.data, "\xff");
}

static void unknown_fields_survive(void)
{
    /* An unknown group, then a known number with another wire type, each right after a string. */
    const modern_All *all = modern(BYTES("\x5a\1a\x9b\1\x08\1\x9c\1\x5a\1b\x1d\1\2\3\4\x5a\1c"));

    CHECK_EQUAL(all->i32, 0);
    CHECK_BYTES(encode(modern_type(), all), BYTES("\x5a\1c\x9b\1\x08\1\x9c\1\x1d\1\2\3\4"));
    CHECK_BYTES(encode(classic_type(), classic(BYTES("\xa0\6\7"))), BYTES("\xa0\6\7"));
}

static void an_old_schema_relays_a_new_message(void)
{
    shunt_str tags[] = {shunt_str_of("x"), shunt_str_of("y")};
    versions_New new = {.name = shunt_str_of("n"),
                        .count = 5,
                        .tags = {tags, 2},
                        .nested = &(versions_Old){.count = 1},
                        .stamp = 9};
    versions_Old old =
        *(const versions_Old *)decode(&versions_Old_type, encode(&versions_New_type, &new));

    CHECK_TEXT(old.name.data, "n");
    new.count = old.count = -6;
    CHECK(versions_New_equal(decode(&versions_New_type, encode(&versions_Old_type, &old)), &new));
}

static void open_enums_keep_any_number(void)
{
    CHECK_EQUAL(modern(BYTES("\x68\x63"))->color, 99);
    CHECK_TEXT(modern_Color_name(modern_Color_CRIMSON), "RED");
    CHECK_TEXT(modern_Color_name(-1), "INFRARED");
    CHECK(!modern_Color_name(99));
}

static void closed_enums_set_other_numbers_aside(void)
{
    const classic_All *all = classic(BYTES("\x18\x0b\x20\1\x20\2\x28\x0a\x28\3\x32\3\1\4\0"
                                           "\x42\4\x08\1\x10\5\x42\4\x08\2\x10\1\x70\6"));

    CHECK(!all->has_sparse && all->sparse == classic_Sparse_HUNDRED);
    CHECK_EQUAL(all->choice_case, classic_All_choice_NOT_SET);
    CHECK_BYTES(encode(classic_type(), all),
                BYTES("\x20\1\x28\x0a\x32\2\1\0\x42\4\x08\2\x10\1"
                      "\x18\x0b\x20\2\x28\3\x30\4\x42\4\x08\1\x10\5\x70\6"));
}

static void absent_fields_hold_their_defaults(void)
{
    const classic_Defaults *d = classic(BYTES("\x6a\0"))->defaults;

    CHECK(d->least == INT32_MIN && d->least64 == INT64_MIN && d->most == UINT64_MAX);
    CHECK(d->third == 1.0F / 3 && d->minus_zero == 0 && signbit(d->minus_zero));
    CHECK(d->falling == -INFINITY && isnan(d->not_a_number) && d->yes && d->octal == 15);
    CHECK_TEXT(d->text.data, "what?\?/\xc3\xa9\"\n");
    CHECK_BYTES(d->data, BYTES("\0\211"
                               "1\377"));
    CHECK(d->first == classic_Sparse_HUNDRED && d->named == classic_Sparse_TEN);
    CHECK_EQUAL(classic_Defaults_encoded_size(d), 0);
}

static void required_fields_are_checked_after_merging(void)
{
    classic_All all = {.wraps = {&(classic_Wraps){0}, 1}};
    uint8_t out[64];
    size_t size;

    CHECK_EQUAL(classic(BYTES("\x5a\2\x08\1\x5a\2\x12\0"))->needs->id, 1);
    CHECK_STATUS(decode_status(classic_type(), BYTES("\x62\4\x0a\2\x08\1")),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "classic.Needs: its required field 'name' is missing");
    CHECK_STATUS(shunt_message_encode(classic_type(), &all, out, sizeof out, &size),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "classic.Wraps.needs: it is required");
    CHECK_BYTES(encode(&classic_Needs_type, &(classic_Needs){0}), BYTES("\x08\0\x12\0"));
}

static void groups_end_with_their_own_number(void)
{
    shunt_bytes bytes = BYTES("\x4b\x0a\1a\x4c\x53\x12\1b\x54\x53\x54");
    const classic_All *all = classic(bytes);

    CHECK_TEXT(all->part->label.data, "a");
    CHECK_EQUAL(all->row.count, 2);
    CHECK_BYTES(encode(classic_type(), all), bytes);
    CHECK_STATUS(decode_status(classic_type(), BYTES("\x4b\x54")), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(decode_status(classic_type(), BYTES("\x4b\x12\1\x4c")), SHUNT_INVALID_ARGUMENT);
}

static void edition_features_take_effect(void)
{
    const int32_t numbers[] = {1, 2};
    edition_All all = {.has_explicit_number = true,
                       .packed_numbers = {numbers, 2},
                       .loose_numbers = {numbers, 2},
                       .delimited = &(edition_All){.required_number = 9}};
    shunt_bytes bytes = encode(edition_type(), &all);

    CHECK_BYTES(bytes, BYTES("\x08\0\x18\0\x22\2\1\2\x28\1\x28\2\x43\x18\x09\x44"));
    CHECK(shunt_message_equal(edition_type(), decode(edition_type(), bytes), &all));
    CHECK_STATUS(decode_status(edition_type(), BYTES("")), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(decode_status(edition_type(), BYTES("\x18\0\x3a\1\xff")), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(decode_status(edition_type(), BYTES("\x18\0\x5a\3\x0a\1\xff")),
                 SHUNT_INVALID_ARGUMENT);

    const edition_All *other = decode(edition_type(), BYTES("\x18\0\x32\1\xff\x48\7\x50\7"));
    CHECK(other->has_unchecked && !other->has_closed && other->open == 7);
}

static void map_entries_are_completed_and_distinct(void)
{
    const modern_All *all = modern(BYTES("\x92\3\6\x0a\1k\x12\1a\x92\3\x08\x12\1b\x18\0\x0a\1k"
                                         "\x9a\3\0\x92\3\0"));

    CHECK_EQUAL(all->labels.count, 2);
    CHECK_TEXT(modern_All_labels_find(all, shunt_str_of("k"))->value.data, "b");
    CHECK_TEXT(modern_All_leaf_by_id_find(all, 0)->value->text.data, "");
    CHECK_BYTES(encode(modern_type(), all),
                BYTES("\x92\3\6\x0a\1k\x12\1b\x92\3\4\x0a\0\x12\0\x9a\3\4\x08\0\x12\0"));
}

static void bulk_and_bytes_interoperate(void)
{
    const shunt_segment segments[] = {{"ab", 2}, {NULL, 0}, {"c", 1}};
    shunt_bulk pages[] = {shunt_bulk_of("", 0), shunt_bulk_of("de", 2)};
    versions_Bulky bulky = {.value = shunt_bulk_of_segments(segments, 3), .pages = {pages, 2}};
    const versions_Plain *plain =
        decode(&versions_Plain_type, encode(&versions_Bulky_type, &bulky));
    const versions_Bulky *back = decode(&versions_Bulky_type, encode(&versions_Plain_type, plain));

    CHECK_BYTES(plain->value, BYTES("abc"));
    CHECK(back->value.size == 3 && !back->value.segment_count);
    CHECK(versions_Bulky_equal(back, &bulky) && versions_Bulky_equal(&bulky, back));
    CHECK(versions_Holder_type.flags & SHUNT_TYPE_HAS_BULK);
    CHECK(!(versions_Plain_type.flags & SHUNT_TYPE_HAS_BULK));

    uint8_t out[64];
    size_t size;
    bulky.value.size = 2;
    CHECK_STATUS(versions_Bulky_encode(&bulky, out, sizeof out, &size), SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "not the sum of its segments");
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(scalars_have_their_encodings),
        TEST(zero_is_left_out_unless_present),
        TEST(minus_zero_and_nan_keep_their_bits),
        TEST(strings_are_terminated_and_never_null),
        TEST(the_last_value_wins_and_messages_merge),
        TEST(a_oneof_forgets_its_other_members),
        TEST(packed_and_unpacked_are_both_read),
        TEST(padded_varints_are_read_up_to_their_limits),
        TEST(malformed_input_is_refused),
        TEST(a_key_past_32_bits_is_no_other_field),
        TEST(utf8_is_checked_both_ways_at_every_position),
        TEST(unknown_fields_survive),
        TEST(an_old_schema_relays_a_new_message),
        TEST(open_enums_keep_any_number),
        TEST(closed_enums_set_other_numbers_aside),
        TEST(absent_fields_hold_their_defaults),
        TEST(required_fields_are_checked_after_merging),
        TEST(groups_end_with_their_own_number),
        TEST(edition_features_take_effect),
        TEST(map_entries_are_completed_and_distinct),
        TEST(bulk_and_bytes_interoperate),
    };

    return RUN_TESTS(argc, argv, tests, codec_variants);
}
