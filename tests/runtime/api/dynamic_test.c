/* Calls without generated code, against generated stubs at the other end; and the timed waits. */
#include <shunt/dynamic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "admin.shunt.h"
#include "descriptors.shunt.h"
#include "grpc/reflection/v1/reflection.shunt.h"
#include "support/services/bulk_service.h"

#define BRIEFLY (SHUNT_SECOND / 50)
#define PATIENTLY (60 * SHUNT_SECOND)
#define BOTH_STREAMS (SHUNT_METHOD_CLIENT_STREAMS | SHUNT_METHOD_SERVER_STREAMS)
#define ENCODE(name, ...) encode(&name##_type, &(name){__VA_ARGS__})
#define DECODE(name, message) ((const name *)decode(&name##_type, message))

static shunt_schema *schema;
static shunt_arena *arena;

/* What protoc makes of the two test services, with their imports. */
static shunt_bytes read_file_set(void)
{
    static uint8_t bytes[64 * KIB];
    FILE *file = fopen(BUILD_FOLDER "/gen/tests/support/services/services.pb", "re");

    CHECK(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    CHECK(feof(file) && fclose(file) == 0);
    return (shunt_bytes){bytes, size};
}

static void load_schema(void)
{
    if (is_on_grpc() && access(BUILD_FOLDER "/lib/shunt/libshunt-grpc.so", F_OK) != 0)
        test_skip("the grpc plugin was not built");
    if (schema) /* a server's process has inherited it */
        return;
    CHECK((schema = shunt_schema_new()) && (arena = shunt_arena_new()));
    CHECK_OK(shunt_schema_add_file_set(schema, read_file_set()));
}

static const shunt_method *method_of(const char *name)
{
    const shunt_method *method;

    CHECK_OK(shunt_schema_method(schema, name, NULL, NULL, &method));
    return method;
}

static const shunt_method *raw_method_of(const char *name, uint32_t flags)
{
    const shunt_method *method;

    CHECK_OK(shunt_schema_raw_method(schema, name, flags, &method));
    return method;
}

/* Until the fourth call after this one. */
static shunt_bytes encode(const shunt_message_type *type, const void *message)
{
    static _Thread_local uint8_t bytes[4][4 * KIB];
    static _Thread_local unsigned count;
    uint8_t *out = bytes[count++ % 4];
    size_t size;

    CHECK_OK(shunt_message_encode(type, message, out, sizeof *bytes, &size));
    return (shunt_bytes){out, size};
}

static const void *decode(const shunt_message_type *type, const void *encoded)
{
    shunt_bytes bytes = ((const shunt_encoded *)encoded)->bytes;
    const void *message;

    CHECK_OK(shunt_message_decode(type, bytes.data, bytes.size, NULL, arena, &message));
    return message;
}

static shunt_status call_with(const shunt_method *method, shunt_bytes bytes, const void **reply)
{
    shunt_encoded request = shunt_encoded_of(method->request, bytes);

    return shunt_stub_call(client.call, method, &request, reply);
}

static void send_order(const shunt_method *method, uint64_t number)
{
    shunt_encoded order = shunt_encoded_of(method->request, ENCODE(probe_Order, .number = number));

    CHECK_OK(shunt_stub_send(client.call, method, &order, true));
}

/* ---- A client without generated code ---- */

static void check_every_kind(const shunt_method *echo, const shunt_method *generate,
                             const shunt_method *sum, const shunt_method *chat)
{
    shunt_encoded three = shunt_encoded_of(generate->request, ENCODE(probe_Order, .number = 3));
    const void *reply;

    CHECK_OK(shunt_stub_start(client.call, generate, &three, NULL, NULL, NULL));
    for (uint64_t i = 0; i < 3; i++) {
        CHECK_OK(shunt_stub_recv(client.call, generate, &reply));
        CHECK_EQUAL(DECODE(probe_Answer, reply)->number, i);
    }
    CHECK_STATUS(shunt_stub_recv(client.call, generate, &reply), SHUNT_END_OF_STREAM);

    CHECK_OK(call_with(echo, ENCODE(probe_Order, .text = shunt_str_of("hello")), &reply));
    CHECK_TEXT(DECODE(probe_Answer, reply)->text.data, "hello");
    CHECK(((const shunt_encoded *)reply)->type == echo->reply);
    CHECK_OK(call_with(echo, (shunt_bytes){0}, &reply));
    CHECK_EQUAL(((const shunt_encoded *)reply)->bytes.size, 0);

    CHECK_OK(shunt_stub_start(client.call, sum, NULL, NULL, NULL, NULL));
    for (uint64_t i = 0; i < 5; i++)
        send_order(sum, i);
    CHECK_OK(shunt_stub_finish(client.call, sum, &reply));
    CHECK_EQUAL(DECODE(probe_Answer, reply)->number, 5);

    CHECK_OK(shunt_stub_start(client.call, chat, NULL, NULL, NULL, NULL));
    send_order(chat, 7);
    CHECK_OK(shunt_stub_recv(client.call, chat, &reply));
    CHECK_EQUAL(DECODE(probe_Answer, reply)->number, 7);
    shunt_call_close_send(client.call);
    CHECK_STATUS(shunt_stub_recv(client.call, chat, &reply), SHUNT_END_OF_STREAM);
}

static void described_and_raw_methods_make_every_kind_of_call(void)
{
    load_schema();
    begin();
    check_every_kind(method_of("probe.Probe/Echo"), method_of("probe.Probe/Generate"),
                     method_of("probe.Probe/Sum"), method_of("probe.Probe/Chat"));
    check_every_kind(raw_method_of("probe.Probe/Echo", 0),
                     raw_method_of("probe.Probe/Generate", SHUNT_METHOD_SERVER_STREAMS),
                     raw_method_of("probe.Probe/Sum", SHUNT_METHOD_CLIENT_STREAMS),
                     raw_method_of("probe.Probe/Chat", BOTH_STREAMS));
    CHECK_EQUAL(method_of("probe.Probe/HoldIdempotent")->flags, SHUNT_METHOD_IDEMPOTENT);
    finish();
    shunt_schema_free(schema);
}

static void on_answer(shunt_call *call, const shunt_encoded *reply, void *outcome)
{
    (void)call;
    CHECK_EQUAL(DECODE(probe_Answer, reply)->number, ((struct outcome *)outcome)->number++);
}

static void on_end(shunt_call *call, shunt_status status, const shunt_encoded *reply, void *outcome)
{
    (void)call;
    CHECK(status == SHUNT_OK && !reply);
    ((struct outcome *)outcome)->ends++;
}

static void callbacks_get_encoded_messages(void)
{
    struct outcome outcome = {0};

    load_schema();
    begin();

    const shunt_method *generate = method_of("probe.Probe/Generate");
    shunt_encoded order = shunt_encoded_of(generate->request, ENCODE(probe_Order, .number = 4));
    CHECK_OK(shunt_stub_start(client.call, generate, &order, (shunt_fn)on_answer, (shunt_fn)on_end,
                              &outcome));
    CHECK_STATUS(shunt_call_wait_readable(client.call, BRIEFLY), SHUNT_FAILED_PRECONDITION);
    CHECK_OK(shunt_call_wait(client.call));
    CHECK(outcome.number == 4 && outcome.ends == 1);
    finish();
}

static void bulk_goes_beside_the_encoding(void)
{
    load_schema();
    bulk_service_begin(SHUNT_DELIVER_BYTES);

    const shunt_method *echo = method_of("bulk.Service/Echo"), *chosen;
    struct test_buffer large = test_buffer_new(bulk_Memory_PLAIN, large_size(), 3, 1);
    struct test_buffer small = test_buffer_new(bulk_Memory_PLAIN, 10, 0, 2);
    shunt_encoded load = shunt_encoded_of(echo->request, ENCODE(bulk_Load, .seed = 1));
    const shunt_encoded *reply;

    CHECK_EQUAL(echo->request->field_count, 3);
    CHECK_TEXT(echo->request->fields[1].name, "pieces");
    load.bulk[0] = (shunt_bulk_list){&large.bulk, 1};
    load.bulk[1] = (shunt_bulk_list){(shunt_bulk[]){small.bulk, large.bulk}, 2};
    CHECK_OK(shunt_stub_call(client.call, echo, &load, (const void **)&reply));
    CHECK(reply->bytes.size == 2 && DECODE(bulk_Load, reply)->seed == 1);
    CHECK(reply->bulk[0].count == 1 && reply->bulk[1].count == 2 && reply->bulk[2].count == 0);
    CHECK(reply->bulk[0].items->size == large_size() && value_holds(reply->bulk[0].items, 1));
    CHECK(value_holds(&reply->bulk[1].items[0], 2) && value_holds(&reply->bulk[1].items[1], 1));

    /* A field that no file marks is sent as bulk, and comes back within the encoding. */
    CHECK_OK(shunt_schema_method(schema, "bulk.Service/EchoPlain", "plain", "", &chosen));
    load = shunt_encoded_of(chosen->request, (shunt_bytes){0});
    load.bulk[0] = (shunt_bulk_list){&large.bulk, 1};
    CHECK_OK(shunt_stub_call(client.call, chosen, &load, (const void **)&reply));

    shunt_bytes plain = DECODE(bulk_Plain, reply)->plain;
    CHECK(plain.size == large_size() && has_pattern(plain.data, plain.size, 1));
    test_buffer_free(&large);
    test_buffer_free(&small);
    finish();
}

static void bulk_that_has_no_field_is_refused(void)
{
    load_schema();
    bulk_service_begin(SHUNT_DELIVER_BYTES);

    const shunt_method *echo = method_of("bulk.Service/Echo");
    shunt_bulk value = {.data = "value", .size = 5};
    shunt_encoded load = shunt_encoded_of(echo->request, (shunt_bytes){0});
    const void *reply;

    load.bulk[0] = (shunt_bulk_list){&value, 1};
    CHECK_STATUS(shunt_stub_call(client.call, raw_method_of(echo->name, 0), &load, &reply),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "bulk[0]");
    load.bulk[3] = load.bulk[0];
    CHECK_STATUS(shunt_stub_call(client.call, echo, &load, &reply), SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "bulk[3]");
    load = (shunt_encoded){.bulk[0] = {&value, 1}};
    CHECK_STATUS(shunt_stub_call(client.call, echo, &load, &reply), SHUNT_INVALID_ARGUMENT);
    finish();
}

/* As a proxy does, whose two methods name other fields as bulk. */
static void a_message_keeps_the_fields_of_its_own_type(void)
{
    const shunt_method *narrow;
    const shunt_encoded *reply;

    load_schema();
    bulk_service_begin(SHUNT_DELIVER_BYTES);
    CHECK_OK(shunt_schema_method(schema, "bulk.Service/Echo", "plain", NULL, &narrow));

    struct test_buffer large = test_buffer_new(bulk_Memory_PLAIN, large_size(), 0, 1);
    shunt_encoded load = shunt_encoded_of(narrow->reply, (shunt_bytes){0});
    load.bulk[1] = (shunt_bulk_list){&large.bulk, 1};
    CHECK_OK(shunt_stub_call(client.call, narrow, &load, (const void **)&reply));
    CHECK(reply->bulk[1].count == 1 && reply->bulk[1].items->size == large_size());
    test_buffer_free(&large);
    finish();
}

/* ---- A server without generated code ---- */

/* Echoes each message, or else counts a stream's. Its trailers say what it was called as. */
static void serve_any(shunt_request *rq, const shunt_encoded *request, void *state)
{
    const shunt_method *method = shunt_request_stub(rq);
    const void *next = request;
    char text[1100];
    uint64_t count = 0;

    CHECK(state == &schema);
    snprintf(text, sizeof text, "%s %u", shunt_request_method(rq), method->flags);
    CHECK_OK(shunt_metadata_set(shunt_request_trailers(rq), "served", shunt_str_of(text)));
    for (; request ? count == 0 : shunt_stub_read(rq, method, &next) == SHUNT_OK; count++)
        if (method->flags & SHUNT_METHOD_SERVER_STREAMS)
            CHECK_OK(shunt_stub_write(rq, method, next, true));

    shunt_encoded total = shunt_encoded_of(method->reply, ENCODE(bulk_Summary, .count = count));
    if (method->flags & SHUNT_METHOD_SERVER_STREAMS)
        shunt_request_finish(rq);
    else
        CHECK_OK(shunt_stub_reply(rq, method, request ? request : &total));
}

static void add_service(shunt_server *serving)
{
    load_schema();
    CHECK_STATUS(shunt_schema_register(serving, schema, "bulk.Load", serve_any, &schema),
                 SHUNT_NOT_FOUND);
    CHECK_STATUS(shunt_schema_register(serving, schema, "probe.Probe", serve_any, &schema),
                 SHUNT_ALREADY_EXISTS);
    CHECK_OK(shunt_schema_register(serving, schema, "bulk.Service", serve_any, &schema));
    CHECK_OK(shunt_server_set_threads(serving, "bulk.Service", 2));
}

static void add_fallback(shunt_server *serving)
{
    CHECK_OK(shunt_server_set_fallback(serving, serve_any, &schema));
    CHECK_STATUS(shunt_server_set_fallback(serving, serve_any, &schema), SHUNT_ALREADY_EXISTS);
    CHECK_OK(shunt_server_set_threads(serving, "*", 2));
}

static void add_both(shunt_server *serving)
{
    add_service(serving);
    add_fallback(serving);
}

static void begin_serving(void (*add)(shunt_server *serving))
{
    load_schema();
    server = server_start(&(struct server_spec){.before_run = add});
    client = client_open(server.address, NULL);
}

static void check_served(const char *name, uint32_t flags)
{
    char text[1100];
    shunt_str served = shunt_metadata_get(shunt_call_trailers(client.call), "served");

    snprintf(text, sizeof text, "%s %u", name, flags);
    CHECK(served.size == strlen(text) && memcmp(served.data, text, served.size) == 0);
}

/* `added` are the flags that the server gives to every call. */
static void check_generated_client(uint32_t added)
{
    struct test_buffer large = test_buffer_new(bulk_Memory_PLAIN, large_size(), 3, 1);
    bulk_Load inner = {.data = large.bulk}, load = {.data = large.bulk, .inner = &inner, .seed = 1};
    const bulk_Summary *summary;
    const bulk_Load *echo;

    CHECK_EQUAL(check_echo(client.call, &load)->seed, 1);
    check_served("bulk.Service/Echo", added);

    CHECK_OK(bulk_Service_Mirror_open(client.call, &load));
    CHECK_OK(bulk_Service_Mirror_recv(client.call, &echo));
    CHECK_EQUAL(load_digest(echo), load_digest(&load));
    CHECK_STATUS(bulk_Service_Mirror_recv(client.call, &echo), SHUNT_END_OF_STREAM);
    check_served("bulk.Service/Mirror", added | SHUNT_METHOD_SERVER_STREAMS);

    CHECK_OK(bulk_Service_Upload_open(client.call));
    CHECK_OK(bulk_Service_Upload_send_wait(client.call, added ? &(bulk_Load){0} : &load));
    CHECK_OK(bulk_Service_Upload_finish(client.call, &summary));
    CHECK_EQUAL(summary->count, added ? 0 : 1); /* it is an echo if the server streams */
    check_served("bulk.Service/Upload", added | SHUNT_METHOD_CLIENT_STREAMS);

    CHECK_OK(bulk_Service_EchoStream_open(client.call));
    for (int i = 0; i < 2; i++) {
        CHECK_OK(bulk_Service_EchoStream_send(client.call, &load));
        CHECK_OK(bulk_Service_EchoStream_recv(client.call, &echo));
        CHECK_EQUAL(load_digest(echo), load_digest(&load));
    }
    shunt_call_close_send(client.call);
    CHECK_STATUS(bulk_Service_EchoStream_recv(client.call, &echo), SHUNT_END_OF_STREAM);
    check_served("bulk.Service/EchoStream", BOTH_STREAMS);
    test_buffer_free(&large);
}

static void a_service_from_descriptors_answers_generated_stubs(void)
{
    const void *reply;

    begin_serving(add_service);
    check_generated_client(0);
    CHECK_STATUS(call_with(method_of("probe.Probe/Unserved"), (shunt_bytes){0}, &reply),
                 SHUNT_UNIMPLEMENTED);
    CHECK_STATUS(
        call_with(raw_method_of("bulk.Service/Echo", 0), shunt_bytes_of("\n\5", 2), &reply),
        is_on_grpc() ? SHUNT_INTERNAL : SHUNT_INVALID_ARGUMENT);
    finish();
}

static void the_fallback_answers_generated_stubs(void)
{
    begin_serving(add_fallback);
    check_generated_client(is_on_grpc() ? BOTH_STREAMS : 0);
    CHECK_OK(probe_Probe_Unserved(client.call, &(probe_Order){.number = 9}, &answer));
    CHECK_EQUAL(answer->number, 9);
    finish();
}

static void the_fallback_takes_only_plain_names(void)
{
    static const char *const names[] = {"*/Unary", "*/BothStreams", "a b/C", "a/\033[2J"};
    static shunt_method methods[sizeof names / sizeof *names];
    const shunt_method *refused;
    const void *reply;

    begin_serving(add_fallback);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        CHECK_STATUS(shunt_schema_raw_method(schema, names[i], 0, &refused),
                     SHUNT_INVALID_ARGUMENT);
        methods[i] = *raw_method_of("a.B/C", 0);
        methods[i].name = names[i];
        if (i < 2 || !is_on_grpc()) /* HTTP/2 itself refuses the others */
            CHECK_STATUS(call_with(&methods[i], (shunt_bytes){0}, &reply), SHUNT_UNIMPLEMENTED);
    }
    finish();
}

static void a_connection_may_give_the_fallback_only_so_many_names(void)
{
    const shunt_method *methods[1025];
    const void *reply;
    char name[32];

    begin_serving(add_fallback);
    for (unsigned i = 0; i < 1025; i++) {
        snprintf(name, sizeof name, "any.Service/M%u", i);
        methods[i] = raw_method_of(name, 0);
        CHECK_STATUS(call_with(methods[i], (shunt_bytes){0}, &reply),
                     i < 1024 ? SHUNT_OK : SHUNT_RESOURCE_EXHAUSTED);
    }
    CHECK_CONTAINS(shunt_last_error(), "1024 names");
    CHECK_OK(call_with(methods[5], (shunt_bytes){0}, &reply));
    check_served("any.Service/M5", is_on_grpc() ? BOTH_STREAMS : 0);
    client_check_echo(&client, 10);

    client_close(&client);
    client = client_open(server.address, NULL);
    CHECK_OK(call_with(methods[1024], (shunt_bytes){0}, &reply));
    finish();
}

/* ---- Reflection ---- */

static void shunts_reflection_describes_the_service_and_hides_the_fallback(void)
{
    shunt_admin_DescribeRequest request = {.method = shunt_str_of("bulk.Service/Mirror")};
    const shunt_admin_DescribeReply *described;
    const shunt_admin_ListReply *list;
    size_t found = 0;

    begin_serving(add_both);
    CHECK_OK(shunt_admin_Reflection_Describe(client.call, &request, &described));
    CHECK_TEXT(described->method->request_type.data, "bulk.Load");
    CHECK(described->method->server_streams && !described->method->client_streams);
    CHECK_TEXT(described->bulk_fields.items[0].data, "bulk.Load.data");

    shunt_schema *learnt = shunt_schema_new();
    const shunt_method *method;
    for (size_t i = 0; i < described->files.count; i++)
        CHECK_OK(shunt_schema_add_file(learnt, described->files.items[i]));
    CHECK_OK(shunt_schema_method(learnt, "bulk.Service/Mirror", NULL, NULL, &method));
    shunt_schema_free(learnt);

    CHECK_OK(shunt_admin_Reflection_List(client.call, &(shunt_admin_ListRequest){0}, &list));
    for (size_t i = 0; i < list->methods.count; i++) {
        CHECK(*list->methods.items[i].name.data != '*');
        found += strcmp(list->methods.items[i].name.data, "bulk.Service/Mirror") == 0;
    }
    CHECK_EQUAL(found, 1);
    request.method = shunt_str_of("*/Unary");
    CHECK_STATUS(shunt_admin_Reflection_Describe(client.call, &request, &described),
                 SHUNT_NOT_FOUND);
    finish();
}

#define REFLECT(name) grpc_reflection_v1_ServerReflection##name
#define ASK(member, text) \
    ask(&(REFLECT(Request)){.message_request_case = REFLECT(Request_message_request_##member), \
                            .member = shunt_str_of(text)})

static const REFLECT(Response) * ask(const REFLECT(Request) * question)
{
    const REFLECT(Response) * response;

    CHECK_OK(REFLECT(_ServerReflectionInfo_send_wait)(client.call, question));
    CHECK_OK(REFLECT(_ServerReflectionInfo_recv)(client.call, &response));
    return response;
}

static void grpcs_reflection_does_the_same(void)
{
    const descriptors_File *file;
    size_t found = 0;

    begin_serving(add_both);
    CHECK_OK(REFLECT(_ServerReflectionInfo_open)(client.call));

    const grpc_reflection_v1_ListServiceResponse *list =
        ASK(list_services, "")->list_services_response;
    for (size_t i = 0; i < list->service.count; i++) {
        CHECK(*list->service.items[i].name.data != '*');
        found += strcmp(list->service.items[i].name.data, "bulk.Service") == 0;
    }
    CHECK_EQUAL(found, 1);

    shunt_bytes bytes = *ASK(file_containing_symbol, "bulk.Service.Mirror")
                             ->file_descriptor_response->file_descriptor_proto.items;
    CHECK_OK(descriptors_File_decode(bytes.data, bytes.size, arena, &file));
    CHECK_TEXT(file->name.data, "bulk_service.proto");
    shunt_call_close_send(client.call);
    CHECK_OK(shunt_call_wait(client.call));
    finish();
}

/* ---- Faulty descriptors ---- */

#define NAMED(text) .has_name = true, .name = shunt_str_of(text)
#define MARKED(text, n) \
    ((descriptors_Field){NAMED(text), .has_number = true, .number = (n), .has_type = true, \
                         .type = SHUNT_KIND_BYTES, .options = &marked})

static const descriptors_FieldOptions marked = {.has_bulk = true, .bulk = true};

/* It has the message M with these fields, and the method S/Call. */
static shunt_bytes file_with(const descriptors_Field *fields, size_t count, const char *reply)
{
    descriptors_Message message = {NAMED("M"), .fields = {fields, count}};
    descriptors_Method method = {NAMED("Call"), .has_request_type = true,
                                 .request_type = shunt_str_of(".M"), .has_reply_type = true,
                                 .reply_type = shunt_str_of(reply)};
    descriptors_Service service = {NAMED("S"), .methods = {&method, 1}};

    return ENCODE(descriptors_File, NAMED("m.proto"), .messages = {&message, 1},
                  .services = {&service, 1});
}

static shunt_status try_file(shunt_bytes file)
{
    shunt_schema *scratch = shunt_schema_new();
    shunt_status status = shunt_schema_add_file(scratch, file);
    const shunt_method *method = NULL;

    if (status == SHUNT_OK)
        status = shunt_schema_method(scratch, "S/Call", NULL, NULL, &method);
    CHECK((status == SHUNT_OK) == (method != NULL));
    if (method) { /* what it writes, it reads */
        shunt_encoded message = shunt_encoded_of(method->request, (shunt_bytes){0});
        shunt_bulk value = {.data = "value", .size = 5};
        const void *copy;

        for (size_t i = 0; i < method->request->field_count; i++)
            message.bulk[i] = (shunt_bulk_list){&value, 1};
        CHECK_OK(shunt_message_copy(method->request, &message, arena, &copy));
        CHECK(shunt_message_equal(method->request, &message, copy));
    }
    shunt_schema_free(scratch);
    return status;
}

static void faulty_descriptors_are_refused(void)
{
    descriptors_Field fields[SHUNT_ENCODED_BULK_MAX + 1];

    load_schema();
    for (uint32_t i = 0; i <= SHUNT_ENCODED_BULK_MAX; i++)
        fields[i] = MARKED("f", 100 - i);
    CHECK_OK(try_file(file_with(fields, SHUNT_ENCODED_BULK_MAX, ".M")));
    CHECK_STATUS(try_file(file_with(fields, SHUNT_ENCODED_BULK_MAX + 1, ".M")),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(try_file(file_with(fields, 1, ".Gone")), SHUNT_NOT_FOUND);
    CHECK_STATUS(try_file(file_with(fields, 1, "")), SHUNT_NOT_FOUND);
    CHECK_STATUS(try_file((shunt_bytes){0}), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(try_file(shunt_bytes_of("\n\5a", 3)), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_schema_add_file_set(schema, shunt_bytes_of("\n\5a", 3)),
                 SHUNT_INVALID_ARGUMENT);

    static const uint32_t numbers[] = {0, 100, 1U << 29, UINT32_MAX};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        fields[1].number = numbers[i];
        CHECK_STATUS(try_file(file_with(fields, 2, ".M")), SHUNT_INVALID_ARGUMENT);
    }
}

static void no_damage_to_a_descriptor_does_harm(void)
{
    uint8_t bytes[256];
    size_t taken = 0;

    load_schema();

    shunt_bytes sound = file_with((descriptors_Field[]){MARKED("a", 1), MARKED("b", 300)}, 2, ".M");
    CHECK(sound.size <= sizeof bytes);
    for (size_t at = 0; at < sound.size; at++) {
        CHECK(try_file((shunt_bytes){sound.data, at}) != SHUNT_OK);
        memcpy(bytes, sound.data, sound.size);
        for (unsigned value = 0; value < 256; value++) {
            bytes[at] = (uint8_t)value;
            taken += try_file((shunt_bytes){bytes, sound.size}) == SHUNT_OK;
        }
    }
    CHECK(taken >= sound.size && taken < 128 * sound.size);
}

static void a_schema_says_what_it_lacks(void)
{
    shunt_str import = shunt_str_of("gone.proto");
    const shunt_method *method;

    load_schema();
    CHECK_OK(shunt_schema_add_file_set(schema, read_file_set()));
    CHECK_STATUS(
        shunt_schema_add_file(schema, ENCODE(descriptors_File, NAMED("bulk_service.proto"))),
        SHUNT_ALREADY_EXISTS);
    CHECK_STATUS(shunt_schema_add_file(
                     schema, ENCODE(descriptors_File, NAMED("a.proto"), .imports = {&import, 1})),
                 SHUNT_NOT_FOUND);
    CHECK_CONTAINS(shunt_last_error(), "gone.proto");
    CHECK_STATUS(shunt_schema_method(schema, "bulk.Service.Echo", NULL, NULL, &method),
                 SHUNT_NOT_FOUND);
    CHECK_STATUS(shunt_schema_method(schema, "bulk.Service/Echo", "data,seed", NULL, &method),
                 SHUNT_NOT_FOUND);
    CHECK_CONTAINS(shunt_last_error(), "no bytes field called seed");
    CHECK_STATUS(shunt_schema_raw_method(schema, "a.B/C", 1U << 9, &method),
                 SHUNT_INVALID_ARGUMENT);
}

/* ---- Timed waits ---- */

static void check_timeout(shunt_status (*wait)(shunt_call *call, shunt_time timeout))
{
    shunt_time start = shunt_now();

    CHECK_STATUS(wait(client.call, BRIEFLY), SHUNT_WOULD_BLOCK);
    CHECK(shunt_now() - start >= BRIEFLY);
    CHECK_STATUS(wait(client.call, 0), SHUNT_WOULD_BLOCK);
}

static void check_waits_on_streams(const shunt_channel_options *options)
{
    static uint8_t data[32 * KIB];
    probe_Order order = {.data = {data, sizeof data}};

    load_schema();
    begin_with(NULL, options);
    CHECK_STATUS(shunt_call_wait_readable(client.call, 0), SHUNT_FAILED_PRECONDITION);
    CHECK_OK(probe_Probe_Chat_open(client.call));
    check_timeout(shunt_call_wait_readable);
    CHECK_OK(shunt_call_wait_writable(client.call, PATIENTLY));
    CHECK_OK(probe_Probe_Chat_send(client.call, &(probe_Order){.number = 3}));
    AWAIT(NULL, shunt_call_wait_readable(client.call, 0) == SHUNT_OK);
    CHECK_OK(probe_Probe_Chat_recv(client.call, &answer));
    CHECK_EQUAL(answer->number, 3);

    size_t sent = 0;
    server_freeze(&server);
    do
        while (probe_Probe_Chat_send(client.call, &order) == SHUNT_OK)
            sent++;
    while (shunt_call_wait_writable(client.call, 10 * BRIEFLY) == SHUNT_OK);
    check_timeout(shunt_call_wait_writable);
    server_thaw(&server);
    for (; sent > 0; sent--) {
        CHECK_OK(shunt_call_wait_readable(client.call, SHUNT_FOREVER));
        CHECK_OK(probe_Probe_Chat_recv(client.call, &answer));
    }
    CHECK_OK(shunt_call_wait_writable(client.call, PATIENTLY));

    shunt_call_cancel(client.call);
    CHECK_OK(shunt_call_wait_readable(client.call, PATIENTLY));
    CHECK_STATUS(probe_Probe_Chat_recv(client.call, &answer), SHUNT_CANCELLED);
    CHECK_OK(shunt_call_wait_writable(client.call, 0));

    CHECK_OK(probe_Probe_Sum_open(client.call));
    CHECK_STATUS(shunt_call_wait_readable(client.call, 0), SHUNT_FAILED_PRECONDITION);
    CHECK_OK(probe_Probe_Sum_finish(client.call, &answer));
    finish();
}

static void waits_on_a_stream_time_out_and_leave_it_running(void)
{
    check_waits_on_streams(NULL);
}

static void so_they_do_on_a_background_channel(void)
{
    check_waits_on_streams(SHUNT_CHANNEL_OPTIONS(.background = true));
}

static void a_channel_is_awaited_through_failures(void)
{
    char address[200];

    load_schema();
    snprintf(address, sizeof address, "%s://unix:%s/socket", test_variant(), test_folder());
    server = server_start(&(struct server_spec){.address = address});

    char *path = strstr(address, "unix:") + 5, hidden[220];
    snprintf(hidden, sizeof hidden, "%s.hidden", path);
    CHECK_EQUAL(rename(path, hidden), 0);

    shunt_channel *channels[2];
    for (int i = 0; i < 2; i++) {
        CHECK_OK(shunt_channel_new(address, SHUNT_CHANNEL_OPTIONS(.background = i), &channels[i]));
        do
            CHECK_STATUS(shunt_channel_wait_ready(channels[i], BRIEFLY), SHUNT_WOULD_BLOCK);
        while (!strstr(shunt_last_error(), "No such file"));
    }
    CHECK_EQUAL(rename(hidden, path), 0);
    for (int i = 0; i < 2; i++) {
        CHECK_OK(shunt_channel_wait_ready(channels[i], SHUNT_FOREVER));
        CHECK_OK(shunt_channel_wait_ready(channels[i], 0));
        shunt_channel_close(channels[i]);
    }
    server_stop(&server);
}

int main(int argc, char **argv)
{
    static const char *const lanes[] = {"shm", "grpc", NULL};
    static const struct test tests[] = {
        TEST(described_and_raw_methods_make_every_kind_of_call),
        TEST(callbacks_get_encoded_messages),
        TEST(bulk_goes_beside_the_encoding),
        TEST(bulk_that_has_no_field_is_refused),
        TEST(a_message_keeps_the_fields_of_its_own_type),
        TEST(a_service_from_descriptors_answers_generated_stubs),
        TEST(the_fallback_answers_generated_stubs),
        TEST(the_fallback_takes_only_plain_names),
        TEST(a_connection_may_give_the_fallback_only_so_many_names),
        TEST(shunts_reflection_describes_the_service_and_hides_the_fallback),
        TEST(grpcs_reflection_does_the_same),
        TEST(faulty_descriptors_are_refused),
        TEST(no_damage_to_a_descriptor_does_harm),
        TEST(a_schema_says_what_it_lacks),
        TEST(waits_on_a_stream_time_out_and_leave_it_running),
        TEST(so_they_do_on_a_background_channel),
        TEST(a_channel_is_awaited_through_failures),
    };

    return RUN_TESTS(argc, argv, tests, lanes);
}
