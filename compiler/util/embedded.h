/* Files that are built into shuntc. embed.sh writes their definitions. Each ends with a NUL. */
#ifndef COMPILER_EMBEDDED_H
#define COMPILER_EMBEDDED_H

extern const char embedded_admin_proto[];
extern const char embedded_bench_proto[];
extern const char embedded_debug_proto[];
extern const char embedded_options_proto[];
extern const char embedded_libc_macros_txt[];
extern const char embedded_libc_globals_txt[];

#endif
