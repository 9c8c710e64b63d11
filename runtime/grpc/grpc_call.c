/* A call's life, between its HTTP/2 stream and its slot. */
#include "grpc/parts.h"

struct grpc_call *grpc_call_new(struct grpc_lane *lane, const shunt_method *method,
                                size_t opening_size)
{
    struct grpc_call *call = malloc(sizeof *call + opening_size);

    if (!call) {
        grpc_lane_fail_no_memory(lane);
        return NULL;
    }
    *call = (struct grpc_call){.lane = lane,
                               .flags = method->flags,
                               .incoming_type = opening_size ? method->request : method->reply,
                               .opening_size = opening_size};
    list_append(&lane->calls, &call->link);
    return call;
}

void grpc_call_take_stream(struct grpc_call *call, shunt_grpc_stream *stream)
{
    call->stream = stream;
    stream->owner = call;
    if (grpc_call_receives_stream(call))
        stream->read_ahead = call->lane->window;
    if (call->incoming_type->flags & SHUNT_TYPE_HAS_BULK)
        stream->max_message = grpc_max_with_bulk(grpc_lane_connection(call->lane));
}

static void drop_messages(struct grpc_call *call)
{
    call->is_sending = false;
    grpc_call_drop_unsent(call);
    grpc_call_release_input(call);
    frame_buf_free(call->incoming);
    call->incoming = NULL;
    grpc_call_stop_retrying(call);
    if (call->fields_size > 0)
        grpc_call_count_fields(call, 0);
    list_remove(&call->wait);
    list_remove(&call->turn);
}

void grpc_call_free(struct grpc_call *call)
{
    drop_messages(call);
    list_remove(&call->link);
    free(call);
}

static bool add_slots(struct grpc_lane *lane, uint32_t count)
{
    if (count > lane->slot_capacity) {
        struct grpc_slot *slots = realloc(lane->slots, 2 * (size_t)count * sizeof *slots);

        if (!slots)
            return false;
        lane->slots = slots;
        lane->slot_capacity = 2 * count;
    }
    while (lane->slot_count < count)
        lane->slots[lane->slot_count++] = (struct grpc_slot){0};
    return true;
}

bool grpc_call_take_slot(struct grpc_call *call, uint32_t slot)
{
    struct grpc_lane *lane = call->lane;

    if (slot >= lane->slot_count && !add_slots(lane, slot + 1)) {
        grpc_lane_fail_no_memory(lane);
        return false;
    }
    lane->slots[slot].call = call;
    call->slot = slot;
    call->has_slot = true;
    return true;
}

void grpc_call_leave_slot(struct grpc_call *call)
{
    call->lane->slots[call->slot].call = NULL;
    call->has_slot = false;
    call->ignores_input = true;
    if (!call->stream)
        grpc_call_free(call);
}

void grpc_call_leave_stream(struct grpc_call *call)
{
    call->stream = NULL;
    if (call->has_slot)
        drop_messages(call);
    else
        grpc_call_free(call);
}
