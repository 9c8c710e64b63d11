/*
 * Another RPC framework doing what shunt-bench does: echo calls in a closed loop, each reply
 * checked.
 *
 *     PROGRAM tcp|unix spin|sleep SERVER_CPU CLIENT_CPU SECONDS SIZE:DEPTH...
 *
 * runs both ends, and prints the nanoseconds a call for each pair.
 *
 *     PROGRAM serve CPU
 *     PROGRAM call ADDRESS SERVER_PID CPU SECONDS SIZE:DEPTH
 *
 * each run one end, on TCP and without spinning. The client prints the nanoseconds of CPU time a
 * call of its own process, and then of the server's.
 *
 * peer.cc is the program, and a framework adds the two functions below. They exit on failure.
 */
#ifndef BENCH_PEER_H
#define BENCH_PEER_H

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

struct Setup {
    std::string address; /* 127.0.0.1:PORT or unix:PATH */
    bool spins;
};

/* One run's calls. */
class Load
{
  public:
    Load(size_t size, size_t depth, double seconds);

    const size_t depth;

    /* Whether to start another call. */
    bool wants_more();
    const std::string &payload() const;
    void check(const void *echo, size_t size);
    double nanoseconds_per_call() const;
    double nanoseconds_per_call(double seconds) const;

  private:
    std::string bytes;
    double started_at, stop_at;
    uint64_t calls = 0;
};

class Client
{
  public:
    virtual ~Client() = default;
    virtual void run(Load &load) = 0;
};

/* Tells the port that it was given, and serves until it is killed. */
void serve(const Setup &setup, const std::function<void(unsigned port)> &announce);

std::unique_ptr<Client> connect(const Setup &setup);

#endif
