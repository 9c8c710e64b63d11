// throwing PLACE: a server and its client, whose callback of that name throws. A `try` surrounds
// every call into Shunt. Exits with 0 if all went well, and with 3 if such a `try` caught
// something.
#include <execinfo.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "test_service.shunt.h"

namespace
{

const char *place;
shunt_server *server;
void *outermost_caller;
const probe_Order order = {};
const probe_Answer answer = {};

bool is_at(const std::string &name)
{
    return name == place;
}

void reach(const char *name)
{
    if (is_at(name))
        throw std::runtime_error(std::string("thrown from ") + name);
}

void must(bool holds)
{
    if (!holds) {
        fprintf(stderr, "failed: %s\n", shunt_last_error());
        _exit(2);
    }
}

template <typename Body> void guard(Body body)
{
    try {
        body();
    } catch (const std::exception &) {
        _exit(3);
    }
}

void check_backtrace()
{
    void *frames[64];
    void **end = frames + backtrace(frames, 64);

    must(std::find(frames, end, outermost_caller) != end);
}

void echo(shunt_request *rq, const probe_Order *, void *)
{
    reach("handler");
    if (is_at("backtrace"))
        check_backtrace();
    if (is_at("pthread_exit"))
        pthread_exit(nullptr);
    try {
        reach("caught");
    } catch (const std::exception &) {
        puts("caught");
    }
    shunt_request_on_done(
        rq, [](shunt_request *, void *) { reach("request-done"); }, nullptr);
    guard([&] { probe_Probe_Echo_reply(rq, &answer); });
}

void chat(shunt_request *rq, void *)
{
    probe_Probe_Chat_on_message(
        rq,
        [](shunt_request *request, const probe_Order *message, void *) {
            reach("request-message");
            if (message)
                probe_Probe_Chat_write(request, &answer);
            else
                shunt_request_finish(request);
        },
        nullptr);
}

void make_server(unsigned workers)
{
    shunt_server_options options = {};
    probe_Probe_handlers handlers = {};

    options.size = sizeof options;
    options.workers = workers;
    options.worker_init = [](shunt_worker *, unsigned, void *) {
        reach("worker_init");
        return SHUNT_OK;
    };
    options.worker_fini = [](shunt_worker *, unsigned index, void *) {
        if (index == 0)
            reach("worker_fini");
    };
    handlers.Echo = echo;
    handlers.Chat = chat;
    must(shunt_server_new(&options, &server) == SHUNT_OK &&
         probe_Probe_register(server, &handlers, nullptr) == SHUNT_OK &&
         shunt_server_listen(server, "127.0.0.1:0") == SHUNT_OK);
    shunt_server_intercept(
        server,
        [](shunt_request *, void **, void *) {
            reach("server-before");
            return SHUNT_OK;
        },
        [](shunt_request *, shunt_status, void *, void *) { reach("server-after"); }, nullptr);
}

__attribute__((noinline)) void *serve(void *)
{
    outermost_caller = __builtin_return_address(0);
    guard([] { must(shunt_server_run(server) == SHUNT_OK); });
    return nullptr;
}

shunt_channel *connect(bool background)
{
    shunt_channel_options options = {};
    shunt_channel *channel;

    options.size = sizeof options;
    options.background = background;
    options.on_state = [](shunt_channel *, shunt_channel_state, const char *, void *) {
        reach("state");
    };
    must(shunt_connect(shunt_server_address(server, 0), &options, &channel) == SHUNT_OK);
    shunt_channel_intercept(
        channel,
        [](shunt_call *, void **, void *) {
            reach("client-before");
            return SHUNT_OK;
        },
        [](shunt_call *, shunt_status, void *, void *) { reach("client-after"); }, nullptr);
    return channel;
}

void make_calls(shunt_call *call)
{
    const probe_Answer *reply;

    must(probe_Probe_Echo_start(
             call, &order,
             [](shunt_call *, shunt_status, const probe_Answer *, void *) { reach("done"); },
             nullptr) == SHUNT_OK);
    must(shunt_call_wait(call) == SHUNT_OK);
    must(probe_Probe_Echo(call, &order, &reply) == SHUNT_OK);
    must(probe_Probe_Chat_start(
             call, [](shunt_call *, const probe_Answer *, void *) { reach("reply-message"); },
             [](shunt_call *, shunt_status, void *) {}, nullptr) == SHUNT_OK);
    must(probe_Probe_Chat_send(call, &order) == SHUNT_OK);
    shunt_call_close_send(call);
    must(shunt_call_wait(call) == SHUNT_OK);
}

void use_channel(bool background)
{
    shunt_channel *channel = connect(background);
    shunt_call *call = shunt_call_new(channel);

    shunt_worker_post(
        shunt_channel_worker(channel), [](void *) { reach("post"); }, nullptr);
    make_calls(call);
    shunt_call_free(call);
    shunt_channel_close(channel);
}

void use_own_worker()
{
    shunt_worker *worker;

    must(shunt_worker_new(nullptr, &worker) == SHUNT_OK);
    shunt_timer *timer = shunt_timer_new(
        worker, [](void *) { reach("timer"); }, nullptr);
    shunt_timer_start(timer, SHUNT_MS);
    shunt_worker_wait(worker, SHUNT_FOREVER);
    shunt_timer_free(timer);
    shunt_worker_post(
        worker, [](void *) { reach("progress"); }, nullptr);
    shunt_worker_progress(worker);
    shunt_worker_post(
        worker, [](void *) { reach("free"); }, nullptr);
    shunt_worker_free(worker);
}

// The server's thread ends inside the handler, and the call never does.
void await_end_of(pthread_t thread)
{
    static shunt_call *call = shunt_call_new(connect(true));

    must(probe_Probe_Echo_start(call, &order, nullptr, nullptr) == SHUNT_OK);
    pthread_join(thread, nullptr);
    _exit(0);
}

void run(bool on_own_threads)
{
    pthread_t thread;

    shunt_log_set_level(SHUNT_LOG_INFO);
    shunt_log_set_handler([](shunt_log_level, const char *, void *) { reach("log"); }, nullptr);
    make_server(on_own_threads ? 2 : 1);
    must(pthread_create(&thread, nullptr, serve, nullptr) == 0);
    if (is_at("pthread_exit"))
        await_end_of(thread);
    use_channel(on_own_threads);
    use_own_worker();
    shunt_server_stop(server);
    pthread_join(thread, nullptr);
    shunt_server_free(server);
}

} // namespace

// With a second argument, Shunt's own threads run the workers.
int main(int argc, char **argv)
{
    must(argc > 1);
    place = argv[1];
    guard([&] { run(argc > 2); });
}
