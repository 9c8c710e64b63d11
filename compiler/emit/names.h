/*
 * Every C name comes from here. A name that is reserved or already given out gets underscores
 * appended until it is neither.
 */
#ifndef COMPILER_NAMES_H
#define COMPILER_NAMES_H

#include "check/compiler.h"

/* Names everything in every file. Reports the clashes that underscores cannot settle. */
void names_assign(struct compiler *compiler);

/* The name of one of a declaration's companions: "encode" gives kv_PutRequest_encode. */
const char *names_helper(const struct decl *decl, const char *suffix);

/* reserved.c: whether C, C++, libc or Shunt has a use for a name, in a struct or at file scope. */
bool reserved_as_member(const char *name);
bool reserved_as_global(const char *name);

#endif
