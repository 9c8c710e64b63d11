#include "oracle.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>

namespace pb = google::protobuf;

static std::unique_ptr<pb::Message> make(const char *name)
{
    const pb::Descriptor *type = pb::DescriptorPool::generated_pool()->FindMessageTypeByName(name);

    return std::unique_ptr<pb::Message>(
        pb::MessageFactory::generated_factory()->GetPrototype(type)->New());
}

static const void *keep(const std::string &text, shunt_arena *arena)
{
    return memcpy(shunt_arena_alloc(arena, text.size() + 1), text.c_str(), text.size() + 1);
}

static shunt_bytes serialize(const pb::Message &message, shunt_arena *arena)
{
    std::string bytes;
    {
        pb::io::StringOutputStream stream(&bytes);
        pb::io::CodedOutputStream coded(&stream);

        coded.SetSerializationDeterministic(true);
        message.SerializeToCodedStream(&coded);
    }
    return shunt_bytes_of(keep(bytes, arena), bytes.size());
}

shunt_bytes oracle_normalize(const char *name, shunt_bytes encoding, shunt_arena *arena)
{
    pb::LogSilencer quiet;
    auto message = make(name);

    if (!message->ParseFromArray(encoding.data, static_cast<int>(encoding.size)))
        return {};
    return serialize(*message, arena);
}

shunt_bytes oracle_from_text(const char *name, const char *text, shunt_arena *arena)
{
    auto message = make(name);

    if (!pb::TextFormat::ParseFromString(text, message.get()))
        return {};
    return serialize(*message, arena);
}

shunt_str oracle_to_text(const char *name, shunt_bytes encoding, shunt_arena *arena)
{
    auto message = make(name);
    std::string text;

    if (!message->ParseFromArray(encoding.data, static_cast<int>(encoding.size)) ||
        !pb::TextFormat::PrintToString(*message, &text))
        return {};
    return {static_cast<const char *>(keep(text, arena)), text.size()};
}
