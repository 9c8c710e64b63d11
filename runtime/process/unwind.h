/* What happens when the program's callback unwinds the stack in place of returning. */
#ifndef PROCESS_UNWIND_H
#define PROCESS_UNWIND_H

#include "base/compiler.h"

/*
 * No exception passes through the function that holds this: the thrower's runtime finds no handler,
 * and ends the process as it does at a noexcept. Put it right after a call of the program's code,
 * unless that only ever runs straight from a scheduler. It adds no instruction, only a personality
 * routine to the function's unwind table, which backtraces ignore.
 */
static ALWAYS_INLINE void exception_barrier(void)
{
#if defined(__GCC_HAVE_DWARF2_CFI_ASM) || (defined(__clang__) && !defined(__arm__))
    __asm__ volatile(".cfi_personality 0x1b, barrier_personality"); /* pc-relative, 4 bytes */
#endif
}

#endif
