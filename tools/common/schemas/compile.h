/* --proto and -I, by way of shuntc's front end. What it makes lasts as long as the program. */
#ifndef SHUNT_TOOL_COMPILE_H
#define SHUNT_TOOL_COMPILE_H

#include <shunt/types.h>

struct proto_options {
    const char **files, **folders;
    size_t file_count, folder_count;

    /* proto_compile() sets these. */
    shunt_bytes *descriptors; /* a FileDescriptorProto for each file, and each import */
    shunt_str *bulk_fields;   /* full names */
    size_t descriptor_count, bulk_field_count;
};

void proto_options_add_file(struct proto_options *options, const char *path);
void proto_options_add_folder(struct proto_options *options, const char *path);

/* False once it has shown the files' errors on standard error. */
bool proto_compile(struct proto_options *options);

#endif
