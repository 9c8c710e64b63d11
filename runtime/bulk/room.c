/* The memory that a message's bulk is delivered in: a block of the pool's, or of the program's. */
#include <inttypes.h>

#include "base/error.h"
#include "base/quantity.h"
#include "bulk/bulk_rx.h"

enum {
    ALIGNMENT_MIN = 64,
    ALIGNMENT_MAX = 1 << 30,
};

shunt_status allocator_copy(shunt_allocator *own, const shunt_allocator *given)
{
    shunt_allocator copy;
    shunt_status status = options_copy(&copy, sizeof copy, given, "shunt_allocator");

    if (status != SHUNT_OK)
        return status;
    if (given && (!copy.alloc || !copy.free))
        return shunt_error(SHUNT_INVALID_ARGUMENT, "an allocator needs both alloc and free");
    if ((copy.alignment & (copy.alignment - 1)) || copy.alignment > ALIGNMENT_MAX)
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "an allocator's alignment must be a power of two up to 1 GiB, not %zu",
                           copy.alignment);
    if (copy.alignment < ALIGNMENT_MIN)
        copy.alignment = ALIGNMENT_MIN;
    *own = copy;
    return SHUNT_OK;
}

static uint64_t round_up(uint64_t size, uint64_t alignment)
{
    return (size + alignment - 1) & ~(alignment - 1);
}

/* Returns the room that the detached values take, and gives each its part if there is a room. */
static uint64_t lay_out(struct bulk_rx *rx)
{
    uint64_t size = 0;

    for (size_t i = 0; i < rx->state.count && !rx->is_sizes_only; i++) {
        struct attachment *attachment = &rx->attachments[i];

        if (!attachment->is_bulk)
            continue;
        size = round_up(size, rx->allocator.alloc ? rx->allocator.alignment
                                                  : bulk_alignment(attachment->size));
        attachment->data = rx->room ? rx->room + size : NULL;
        size += attachment->size;
    }
    return rx->allocator.alloc ? round_up(size, rx->allocator.alignment) : size;
}

shunt_status bulk_rx_plan_room(struct bulk_rx *rx, const shunt_message_type *type,
                               shunt_bytes message)
{
    size_t alignment = rx->allocator.alignment;

    rx->room_size = rx->inline_at = lay_out(rx);
    if (!rx->allocator.alloc)
        return SHUNT_OK;
    rx->room_size += codec_inline_bulk_size(type, message, alignment);
    if (rx->room_size <= round_up(rx->max_bulk, alignment))
        return SHUNT_OK;
    return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                       "the bulk of a %s takes %" PRIu64 " bytes at its receiver's alignment of "
                       "%zu, which is past the limit of %s; raise SHUNT_MAX_BULK there",
                       type->name, rx->room_size, alignment,
                       quantity_text(BYTES, (int64_t)rx->max_bulk).text);
}

static void free_programs_room(struct bulk_rx *rx)
{
    rx->allocator.free(rx->room, rx->room_size, rx->allocator.arg);
    exception_barrier();
    rx->room = NULL;
}

static shunt_status take_programs_room(struct bulk_rx *rx)
{
    const shunt_allocator *allocator = &rx->allocator;

    rx->room = allocator->alloc(rx->room_size, allocator->alignment, allocator->arg);
    exception_barrier();
    if (!rx->room)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "the receiver's allocator has no room for %" PRIu64 " bytes of bulk",
                           rx->room_size);
    if ((uintptr_t)rx->room % allocator->alignment == 0)
        return SHUNT_OK;
    free_programs_room(rx);
    return shunt_error(SHUNT_INTERNAL,
                       "the receiver's allocator gave memory that is not aligned to %zu",
                       allocator->alignment);
}

static shunt_status take_pooled_room(struct bulk_rx *rx)
{
    rx->block = pool_take(&rx->bulk_worker->pool, rx->room_size, SHUNT_HOST);
    rx->room = rx->block ? rx->block->allocation.base : NULL;
    return rx->block ? SHUNT_OK : SHUNT_RESOURCE_EXHAUSTED;
}

shunt_status bulk_rx_take_room(struct bulk_rx *rx)
{
    if (rx->room || rx->room_size == 0)
        return SHUNT_OK;

    shunt_status status = rx->allocator.alloc ? take_programs_room(rx) : take_pooled_room(rx);
    lay_out(rx);
    return status;
}

void bulk_rx_free_room(struct bulk_rx *rx)
{
    if (rx->room && rx->allocator.alloc)
        free_programs_room(rx);
    else
        pool_give(&rx->bulk_worker->pool, rx->block);
}

/* ---- Values that rode in the message ---- */

struct move {
    struct bulk_rx *rx;
    uint64_t at;
    shunt_status status;
};

/* The room falls short only if a detached value has turned out to be a message that has bulk. */
static void move_value(shunt_bulk *value, void *arg)
{
    struct move *move = arg;
    struct bulk_rx *rx = move->rx;

    if (move->status != SHUNT_OK || value->state != &rx->state || value->size == 0 ||
        bulk_rx_holds(rx, value->data))
        return;
    if (value->size > rx->room_size - move->at) {
        move->status = shunt_error(SHUNT_INVALID_ARGUMENT,
                                   "the sender's bulk field is a message with bulk at its "
                                   "receiver, which cannot be delivered to an allocator");
        return;
    }
    move->status = shunt_mem_copy(rx->room + move->at, value->data, value->size);
    value->data = rx->room + move->at;
    move->at += round_up(value->size, rx->allocator.alignment);
}

shunt_status bulk_rx_move_inline(struct bulk_rx *rx, const shunt_message_type *type, void *message)
{
    struct move move = {rx, rx->inline_at, bulk_rx_take_room(rx)};

    codec_visit_bulk(type, message, move_value, &move);
    return move.status;
}
