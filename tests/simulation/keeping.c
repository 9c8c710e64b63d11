/* Messages that the programs retain, and the memory that they supply for bulk. */
#include <shunt/call.h>
#include <shunt/request.h>
#include <shunt/retain.h>

#include "simulation/heap.h"
#include "simulation/programs.h"

enum {
    KEPT_MAX = 16
};

static struct kept {
    shunt_retained *retained;
    const sim_Payload *payload;
    const struct call_side *side;
    unsigned index;
    bool may_stay; /* nothing waits for it */
} kept[KEPT_MAX];
static size_t kept_count;

void keeping_offer(const struct call_side *side, shunt_call *call, shunt_request *rq)
{
    shunt_retained *retained;

    if (kept_count == KEPT_MAX || !one_in(4))
        return;

    shunt_status status =
        call ? shunt_call_retain(call, &retained) : shunt_request_retain(rq, &retained);
    TRACE("call %u: message %u is retained: %s", side->plan->number, side->received - 1,
          shunt_status_name(status));
    REQUIRE(status == SHUNT_OK ||
                (status == SHUNT_RESOURCE_EXHAUSTED && (call || the_heap.failures > 0)),
            "call %u: a message cannot be retained: %s", side->plan->number, shunt_last_error());
    if (status == SHUNT_OK)
        kept[kept_count++] = (struct kept){retained, side->held, side, side->received - 1,
                                           call && !side->wants_sizes};
}

static void drop(size_t i)
{
    struct kept gone = kept[i];

    kept[i] = kept[--kept_count];
    TRACE("call %u: retained message %u goes", gone.side->plan->number, gone.index);
    call_side_check(gone.side, gone.payload, gone.index);
    coverage[SAW_RETAINED] += gone.side->is_over;
    shunt_retained_unref(gone.retained);
}

bool keeping_step(void)
{
    for (size_t i = kept_count ? roll(kept_count) : 0, tried = 0; tried < kept_count; tried++) {
        if (!world.is_draining || !kept[(i + tried) % kept_count].may_stay) {
            drop((i + tried) % kept_count);
            return true;
        }
    }
    return false;
}

void keeping_end(void)
{
    while (kept_count > 0)
        drop(roll(kept_count));
}

/* ---- The allocator. A block's buffer is noted just ahead of it. ---- */

static void *take(size_t size, size_t alignment, void *arg)
{
    struct buffer *buffer = buffer_new(size + 2 * alignment);
    uint8_t *block = buffer->bytes + alignment + (-(uintptr_t)buffer->bytes & (alignment - 1));

    (void)arg;
    ((struct buffer **)block)[-1] = buffer;
    coverage[SAW_SUPPLIED_MEMORY]++;
    return block;
}

static void give_back(void *block, size_t size, void *arg)
{
    struct buffer *buffer = ((struct buffer **)block)[-1];

    (void)arg;
    REQUIRE(buffer->size == size + 2 * (size_t)SUPPLIED_ALIGNMENT,
            "a block is freed with a wrong size");
    buffer_retire(buffer);
}

const shunt_allocator keeping_allocator = {sizeof(shunt_allocator), SUPPLIED_ALIGNMENT, take,
                                           give_back, NULL};
