/* gRPC's fastest form: completion queues with one thread at each end, on the minimal stack. */
#include <err.h>
#include <grpcpp/grpcpp.h>
#include <optional>
#include <vector>

#include "echo.grpc.pb.h"
#include "peer.h"

using shunt::bench::Bench;
using shunt::bench::Payload;

static void *next_tag(grpc::CompletionQueue &queue, bool spins)
{
    gpr_timespec deadline =
        spins ? gpr_inf_past(GPR_CLOCK_MONOTONIC) : gpr_inf_future(GPR_CLOCK_MONOTONIC);
    void *tag = nullptr;
    bool is_good = false;

    while (queue.AsyncNext(&tag, &is_good, deadline) != grpc::CompletionQueue::GOT_EVENT)
        continue;
    return tag;
}

struct Request {
    std::optional<grpc::ServerContext> context;
    std::optional<grpc::ServerAsyncResponseWriter<Payload>> writer;
    Payload payload;
    bool is_answered = true;

    void advance(Bench::AsyncService &service, grpc::ServerCompletionQueue *queue)
    {
        if (is_answered) {
            writer.reset();
            writer.emplace(&context.emplace());
            service.RequestEcho(&*context, &payload, &*writer, queue, queue, this);
        } else {
            writer->Finish(payload, grpc::Status::OK, this);
        }
        is_answered = !is_answered;
    }
};

void serve(const Setup &setup, const std::function<void(unsigned port)> &announce)
{
    grpc::ServerBuilder builder;
    Bench::AsyncService service;
    int port = 0;

    builder.AddListeningPort(setup.address, grpc::InsecureServerCredentials(), &port);
    builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
    builder.SetMaxReceiveMessageSize(-1);
    builder.RegisterService(&service);

    auto queue = builder.AddCompletionQueue();
    auto server = builder.BuildAndStart();
    std::vector<Request> requests(256);
    if (!server)
        errx(EXIT_FAILURE, "gRPC cannot listen");
    for (Request &request : requests)
        request.advance(service, queue.get());
    announce(static_cast<unsigned>(port));
    for (;;)
        static_cast<Request *>(next_tag(*queue, setup.spins))->advance(service, queue.get());
}

struct Call {
    std::optional<grpc::ClientContext> context;
    std::unique_ptr<grpc::ClientAsyncResponseReader<Payload>> reader;
    Payload reply;
    grpc::Status status;
};

class GrpcClient : public Client
{
  public:
    explicit GrpcClient(const Setup &setup) : spins(setup.spins)
    {
        grpc::ChannelArguments arguments;

        arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
        arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
        arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
        arguments.SetMaxReceiveMessageSize(-1);
        stub = Bench::NewStub(grpc::CreateCustomChannel(
            setup.address, grpc::InsecureChannelCredentials(), arguments));
    }

    void run(Load &load) override
    {
        std::vector<Call> calls(load.depth);

        request.set_data(load.payload());
        for (Call &call : calls)
            start(call);
        for (size_t in_flight = calls.size(); in_flight > 0;) {
            Call &call = *static_cast<Call *>(next_tag(queue, spins));

            if (!call.status.ok())
                errx(EXIT_FAILURE, "gRPC: %s", call.status.error_message().c_str());
            load.check(call.reply.data().data(), call.reply.data().size());
            if (load.wants_more())
                start(call);
            else
                in_flight--;
        }
    }

  private:
    void start(Call &call)
    {
        call.reader.reset();
        call.reader = stub->AsyncEcho(&call.context.emplace(), request, &queue);
        call.reader->Finish(&call.reply, &call.status, &call);
    }

    bool spins;
    std::unique_ptr<Bench::Stub> stub;
    grpc::CompletionQueue queue;
    Payload request;
};

std::unique_ptr<Client> connect(const Setup &setup)
{
    return std::make_unique<GrpcClient>(setup);
}
