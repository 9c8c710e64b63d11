/* The emitters. Each appends to a text, and none can fail. */
#ifndef COMPILER_EMIT_H
#define COMPILER_EMIT_H

#include "emit/names.h"
#include "emit/shapes.h"

/*
 * printf(), after which `@` stands for the C name of `decl`, `@word` for that of a companion and,
 * in a method, `$Q` and `$R` for the request and reply types. Users' text must not go through it.
 */
void emit(struct text *out, const struct decl *decl, const char *pattern, ...) PRINTF(3, 4);

/* Breaks lines of more than 100 columns after the commas between arguments. */
void emit_wrapped(struct text *out, const struct decl *decl, const char *pattern, ...) PRINTF(3, 4);

/* A C string literal that holds any bytes. */
void emit_string(struct text *out, const char *data, size_t size);

/* The comment that opens a generated file. */
void emit_banner(struct text *out, const struct file *file);

/* a/kv.proto and ".shunt.h" give a/kv.shunt.h. */
const char *output_name(const struct file *file, const char *ending);

/* comments.c: what the IDL says above and beside a declaration, as a C comment, if anything. */
void emit_comment(struct text *out, const struct decl *decl, const char *indent);
void emit_as_comment(struct text *out, const char *text);

void emit_header(struct text *out, const struct file *file);
void emit_source(struct text *out, const struct file *file);
void emit_skeleton(struct text *out, const struct file *file);

/* emit_codec.c: every message's `write` and `read` function. */
void emit_codecs(struct text *out, const struct file *file);

/* emit_service.c */
void emit_service_header(struct text *out, const struct service *service);
void emit_service_source(struct text *out, const struct service *service);

/* descriptor.c: an encoded FileDescriptorProto, and a FileDescriptorSet. */
void emit_descriptor(struct text *out, const struct file *file);
void emit_descriptor_set(struct text *out, file_list files);

/* A float or double with the fewest digits, of two choices, that read back the same. */
const char *real_text(double real, bool is_float);

static inline bool file_has_services(const struct file *file)
{
    decl_for_each (decl, DECL_SERVICE, file->decl.children)
        return true;
    return false;
}

#endif
