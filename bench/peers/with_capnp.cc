/* Cap'n Proto RPC with one event loop at each end, and messages sized to fit one segment. */
#include <capnp/ez-rpc.h>
#include <kj/async.h>

#include "echo.capnp.h"
#include "peer.h"

static capnp::MessageSize room_for(size_t bytes)
{
    return {bytes / sizeof(capnp::word) + 4, 0};
}

static void await(kj::Promise<void> promise, kj::WaitScope &scope, bool spins)
{
    while (spins && !promise.poll(scope))
        continue;
    promise.wait(scope);
}

class Service final : public Echoer::Server
{
    kj::Promise<void> echo(EchoContext context) override
    {
        capnp::Data::Reader data = context.getParams().getData();

        context.getResults(room_for(data.size())).setData(data);
        return kj::READY_NOW;
    }
};

void serve(const Setup &setup, const std::function<void(unsigned port)> &announce)
{
    capnp::EzRpcServer server(kj::heap<Service>(), setup.address.c_str());

    announce(server.getPort().wait(server.getWaitScope()));
    await(kj::NEVER_DONE, server.getWaitScope(), setup.spins);
}

class CapnpClient : public Client
{
  public:
    explicit CapnpClient(const Setup &setup)
        : spins(setup.spins), client(setup.address.c_str()), echoer(client.getMain<Echoer>())
    {
    }

    ~CapnpClient() noexcept override
    {
    }

    void run(Load &load) override
    {
        auto chains = kj::heapArrayBuilder<kj::Promise<void>>(load.depth);

        for (size_t i = 0; i < load.depth; i++)
            chains.add(keep_calling(load).eagerlyEvaluate(nullptr));
        await(kj::joinPromises(chains.finish()), client.getWaitScope(), spins);
    }

  private:
    kj::Promise<void> keep_calling(Load &load)
    {
        const std::string &payload = load.payload();
        auto request = echoer.echoRequest(room_for(payload.size()));

        request.setData(
            kj::arrayPtr(reinterpret_cast<const kj::byte *>(payload.data()), payload.size()));
        return request.send().then([this, &load](auto reply) -> kj::Promise<void> {
            load.check(reply.getData().begin(), reply.getData().size());
            return load.wants_more() ? keep_calling(load) : kj::READY_NOW;
        });
    }

    bool spins;
    capnp::EzRpcClient client;
    Echoer::Client echoer;
};

std::unique_ptr<Client> connect(const Setup &setup)
{
    return std::make_unique<CapnpClient>(setup);
}
