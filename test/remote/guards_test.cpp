#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/io/files.hpp>
#include <rt/remote.hpp>
#include <rt/worker.hpp>

#include "remote/workers.hpp"
#include "support/checks.hpp"
#include "support/scratch_folder.hpp"

namespace rt::test {
namespace {

using namespace detail::remote;
using namespace std::chrono_literals;

/// A client that sends whatever it is told to, and no pings.
class RawClient {
 public:
  explicit RawClient(const std::string& address, std::string_view lease_ms = "0")
      : channel_(Address::parse(address), std::string(token), ""),
        call_(open(lease_ms)),
        stream(*call_) {
    stream.receive();
  }
  RawClient(const RawClient&) = delete;
  RawClient& operator=(const RawClient&) = delete;
  ~RawClient() { context_.TryCancel(); }

  void post(const Request& request) { stream.send(encode(request)); }
  Reply ask(const Request& request) {
    post(request);
    return stream.receive_reply();
  }
  /// The error of the tensor 9, once the request has made it.
  std::string error_of(Request request) {
    request.ids = {9};
    post(request);
    return ask({.verb = Verb::confirm, .ids = {9}}).payload;
  }
  /// The tensor 1 is 16 bytes.
  void write_bytes() {
    post({.verb = Verb::write,
          .ids = {1},
          .spec = Spec{uint8, {16}},
          .payload = "0123456789abcdef"});
  }

  grpc::Status ping() {
    grpc::ClientContext context;
    context.AddMetadata(context_key, name_);
    return status_of(*channel_.call(ping_method, context));
  }
  grpc::Status finish() {
    call_->WritesDone();
    return status_of(*call_);
  }

 private:
  std::unique_ptr<Channel::Call> open(std::string_view lease_ms) {
    context_.AddMetadata(context_key, name_);
    context_.AddMetadata(lease_key, std::string(lease_ms));
    return channel_.call(context_method, context_);
  }

  std::string name_ = random_name();
  Channel channel_;
  grpc::ClientContext context_;
  std::unique_ptr<Channel::Call> call_;

 public:
  MessageStream stream;
};

std::string op_named(std::string_view name) {
  return encode(detail::saved::OpRecord{.name = name});
}

/// It runs in this process, where the sanitizers see it.
class WorkerGuards : public testing::Test {
 protected:
  [[nodiscard]] std::size_t in_use() const { return served->device("CPU").memory().in_use; }
  [[nodiscard]] bool still_serves() const {
    const ContextPtr ctx = make_remote({.remote = options_for({address})});
    return holds(ctx->ones({2}) + 1, {2, 2});
  }

  ContextPtr served = make_remote({});
  Worker worker{*served, {.token = std::string(token), .memory_limit = 8 << 20, .most_clients = 8}};
  std::string address = worker.address();
};

TEST_F(WorkerGuards, RefuseAWrongTokenWithoutShowingEither) {
  RemoteOptions options = options_for({address});
  for (const std::string& wrong : {options.token + '!', options.token.substr(0, 20)}) {
    options.token = wrong;
    try {
      make_remote({.remote = options});
      ADD_FAILURE() << "it connected";
    } catch (const Error& error) {
      EXPECT_TRUE(mentions(error.what(), {address, "refuses the token"}));
      EXPECT_FALSE(mentions(error.what(), {"a secret"}));
    }
  }
  for (const char* method : {context_method, ping_method, pull_method}) {
    grpc::ClientContext context;
    const Channel channel(Address::parse(address), "", "");
    EXPECT_EQ(status_of(*channel.call(method, context)).error_code(), grpc::UNAUTHENTICATED);
  }
}

TEST_F(WorkerGuards, RefuseAnotherVersion) {
  grpc::ClientContext context;
  context.AddMetadata(version_key, "2");  // The first of a key counts.
  const Channel channel(Address::parse(address), std::string(token), "");
  const grpc::Status status = status_of(*channel.call(context_method, context));
  EXPECT_EQ(status.error_code(), grpc::FAILED_PRECONDITION);
  EXPECT_TRUE(mentions(status.error_message(), {"version 1", "version 2"}));
}

TEST_F(WorkerGuards, KeepClientsFromEachOthersTensors) {
  RawClient one(address);
  RawClient other(address);
  one.write_bytes();
  const Request read{.verb = Verb::read, .operands = {{1}}};
  EXPECT_EQ(one.ask(read).payload, "0123456789abcdef");
  EXPECT_EQ(other.ask(read).error, Code::not_found);
  other.post({.verb = Verb::release, .ids = {1}});
  EXPECT_FALSE(other.ask({.verb = Verb::confirm}).error);
  EXPECT_EQ(one.ask(read).payload, "0123456789abcdef");
}

TEST_F(WorkerGuards, EndALeaseThatIsNotRenewed) {
  RawClient client(address, "1000");
  const std::string iota =
      encode(detail::saved::OpRecord{.name = "iota", .ints = {1000}, .dtype = int32});
  EXPECT_EQ(client.error_of({.verb = Verb::run, .payload = iota}), "");
  for (int i = 0; i < 6; ++i) {
    std::this_thread::sleep_for(250ms);
    EXPECT_TRUE(client.ping().ok());
  }
  EXPECT_GE(in_use(), 4000U);
  EXPECT_TRUE(eventually([&] { return in_use() == 0; }));
  EXPECT_TRUE(eventually([&] { return client.ping().error_code() == grpc::INVALID_ARGUMENT; }));
}

TEST_F(WorkerGuards, FreeAClientThatStopsReading) {
  RawClient client(address, "300");
  const std::string iota =
      encode(detail::saved::OpRecord{.name = "iota", .ints = {1'500'000}, .dtype = int32});
  EXPECT_EQ(client.error_of({.verb = Verb::run, .payload = iota}), "");
  for (int i = 0; i < 20; ++i) client.post({.verb = Verb::read, .operands = {{9}}});
  EXPECT_TRUE(eventually([&] { return in_use() == 0; }));
}

TEST_F(WorkerGuards, RefuseViewsOutsideTheirTensor) {
  RawClient client(address);
  client.write_bytes();
  const std::string copy = op_named("copy");
  const auto error_of = [&](const Reference& view) {
    return client.error_of({.verb = Verb::run, .operands = {view}, .payload = copy});
  };
  EXPECT_EQ(error_of({1, Spec{uint8, {16}}, {-1}, 15}), "");
  for (const Reference& view : std::vector<Reference>{{1, Spec{uint8, {17}}, {1}},
                                                      {1, Spec{uint8, {16}}, {1}, 1},
                                                      {1, Spec{uint8, {16}}, {-1}, 14},
                                                      {1, Spec{uint8, {1}}, {1}, UINT64_MAX},
                                                      {1, Spec{float64, {16}}, {1}}}) {
    EXPECT_TRUE(mentions(error_of(view), {"does not lie in"}));
  }
  EXPECT_TRUE(mentions(error_of({1, Spec{uint8, {3}}, {INT64_MAX}}), {"overflows"}));
  EXPECT_TRUE(mentions(error_of({1, Spec{uint8, {1LL << 40}}, {0}}), {"memory_limit"}));
}

TEST_F(WorkerGuards, RunOnlyOpsThatPassTheirChecks) {
  RawClient client(address);
  client.write_bytes();
  for (const std::string_view name : {"load", "composite", "control", "random_key", "system"}) {
    EXPECT_TRUE(mentions(client.error_of({.verb = Verb::run, .payload = op_named(name)}),
                         {"does not run", name}));
  }
  const std::string add = op_named("add");
  EXPECT_TRUE(mentions(client.error_of({.verb = Verb::run, .operands = {{1}}, .payload = add}),
                       {"takes 2"}));
  EXPECT_TRUE(
      mentions(client.error_of({.verb = Verb::run, .device = 1, .payload = add}), {"device"}));
  EXPECT_TRUE(mentions(client.error_of({.verb = Verb::call, .number = 1}), {"has defined"}));
  EXPECT_TRUE(
      mentions(client.error_of({.verb = Verb::write, .spec = Spec{bool_, {1}}, .payload = "\2"}),
               {"bools"}));
}

TEST_F(WorkerGuards, ConnectOnlyToTheirPeers) {
  RawClient client(address);
  const Reply reply = client.ask({.verb = Verb::pull,
                                  .ids = {1},
                                  .spec = Spec{uint8, {1}},
                                  .payload = "key",
                                  .peer = address});
  EXPECT_TRUE(mentions(reply.payload, {"not among its peers"}));
}

TEST_F(WorkerGuards, EndASessionThatIsOutOfStep) {
  const std::string short_write =
      encode(Request{.verb = Verb::write, .ids = {1}, .spec = Spec{uint8, {2}}, .payload = "1"});
  for (const std::string& message : {std::string("\xff\xff"), short_write}) {
    RawClient client(address);
    client.stream.send(message);
    EXPECT_EQ(client.finish().error_code(), grpc::INVALID_ARGUMENT);
  }
  RawClient client(address);
  EXPECT_THROW(
      {
        client.write_bytes();
        client.stream.send(std::string(largest_message + 1, '\0'));
        client.ask({.verb = Verb::confirm});
      },
      EndedStream);
  EXPECT_TRUE(still_serves());
}

TEST_F(WorkerGuards, SurviveDamagedRequests) {
  using namespace detail::saved;
  const Spec spec{uint8, {4, 4}};
  const std::string add = encode(OpRecord{.name = "add", .inputs = {0, 0}, .results = {spec}});
  const std::string graph = encode(GraphRecord{.ops = {add}, .outputs = {1}});
  const std::string function = encode(FunctionRecord{.inputs = {spec}, .graph = graph});
  const Reference view{1, spec, {1, 4}};
  const std::string batch =
      encode(Request{.verb = Verb::define, .ids = {2}, .payload = function}) +
      encode(Request{.verb = Verb::call, .ids = {3}, .operands = {view}, .number = 2}) +
      encode(Request{.verb = Verb::run, .ids = {4}, .operands = {{3}, view}, .payload = add}) +
      encode(Request{.verb = Verb::read, .operands = {{4}}});
  std::mt19937 random(1);  // NOLINT(*-msc32-c,*-msc51-cpp,*-random-generator-seed)
  std::size_t refused = 0;
  constexpr std::size_t rounds = 1000;
  for (std::size_t round = 0; round < rounds; ++round) {
    std::string damaged = batch;
    for (std::size_t i = 0; i <= round % 3; ++i) {
      damaged[random() % batch.size()] = static_cast<char>(random() % (round % 2 == 0 ? 12 : 256));
    }
    RawClient client(address);
    client.write_bytes();
    client.stream.send(damaged);
    refused += client.finish().ok() ? 0U : 1U;
  }
  EXPECT_GT(refused, 0U);
  EXPECT_LT(refused, rounds);
  EXPECT_TRUE(still_serves());
}

TEST_F(WorkerGuards, CountATensorThatOnlyAnOfferHolds) {
  RawClient client(address);
  const std::string iota =
      encode(detail::saved::OpRecord{.name = "iota", .ints = {1'500'000}, .dtype = int32});
  const Request make{.verb = Verb::run, .payload = iota};
  EXPECT_EQ(client.error_of(make), "");
  EXPECT_FALSE(client.ask({.verb = Verb::offer, .ids = {2}, .operands = {{9}}}).error);
  client.post({.verb = Verb::release, .ids = {9}});
  EXPECT_TRUE(mentions(client.error_of(make), {"memory_limit"}));
  client.post({.verb = Verb::release, .ids = {2}});
  EXPECT_EQ(client.error_of(make), "");
}

TEST_F(WorkerGuards, CountTheValuesBetweenThePartsOfAFunction) {
  const ContextPtr ctx = make_remote({.remote = options_for({address})});
  // The body of a loop keeps its composites, so the worker runs this one's own kernel.
  const auto last_total = jit([](const Tensor& start, std::int64_t size) {
    const auto turn = [&](const Tensor& x) {
      return max(cumulative_sum(broadcast_to(x, {size}), 0));
    };
    return while_loop([](const Tensor& x) { return x < 2; }, turn, start);
  });
  EXPECT_TRUE(holds(last_total(ctx->scalar(1.0F), 100), {100}));
  EXPECT_TRUE(fails(Code::resource_exhausted, {"memory_limit"}, [&] {
    static_cast<void>(last_total(ctx->scalar(1.0F), 4'000'000).item<float>());
  }));
}

TEST_F(WorkerGuards, CountTheScratchMemoryOfAFunction) {
  const ContextPtr ctx = make_remote({.remote = options_for({address})});
  const auto outer = jit([](const Tensor& x) { return max(matmul(x, matrix_transpose(x))); });
  EXPECT_TRUE(holds(outer(ctx->ones({100, 2})), {2}));
  EXPECT_TRUE(fails(Code::resource_exhausted, {"memory_limit"},
                    [&] { static_cast<void>(outer(ctx->ones({2000, 2})).item<float>()); }));
}

TEST_F(WorkerGuards, LimitTheSizeOfARequestAndTheNumberOfClients) {
  std::vector<ContextPtr> clients;
  const auto connect = [&] { clients.push_back(make_remote({.remote = options_for({address})})); };
  for (int i = 0; i < 8; ++i) connect();
  EXPECT_TRUE(fails(Code::unavailable, {"limit of 8 clients"}, connect));
  const std::vector<Tensor> many(most_operands + 1, clients[0]->ones({1}));
  EXPECT_TRUE(fails(Code::resource_exhausted, {"past the limit"}, [&] { concat(many, 0); }));
  const std::string function(largest_request, '\0');
  EXPECT_TRUE(fails(Code::resource_exhausted, {"past the limit"},
                    [&] { encode(Request{.verb = Verb::define, .payload = function}); }));
}

TEST(RemoteOptions, AreChecked) {
  const auto refuses = [](const RemoteOptions& options, Words words) {
    return fails(Code::invalid_argument, words, [&] { make_remote({.remote = options}); });
  };
  for (const char* address : {"", "localhost", "127.0.0.1:", "127.0.0.1:70000", "unix:/tmp/x:1"}) {
    EXPECT_TRUE(refuses(options_for({address}), {"is not an address"})) << address;
  }
  EXPECT_TRUE(refuses({.workers = {"127.0.0.1:1"}, .token = "short"}, {"token of 16"}));
  RemoteOptions hasty = options_for({"127.0.0.1:1"});
  hasty.deadline_seconds = 0;
  EXPECT_TRUE(refuses(hasty, {"deadline_seconds"}));
  EXPECT_TRUE(fails(Code::not_found, {"lacks Remote<>"},
                    [] { simulated_context({.remote = options_for({"127.0.0.1:1"})}); }));
  EXPECT_TRUE(fails(Code::unavailable, {"name no worker"},
                    [] { static_cast<void>(make_remote({})->device("REMOTE")); }));
}

TEST(RemoteAddresses, AreLoopbackOnlyByTheirNumbers) {
  for (const char* text : {"localhost:1", "127.0.0.1:1", "127.9.9.9:1", "[::1]:1"}) {
    EXPECT_TRUE(Address::parse(text).is_loopback()) << text;
  }
  for (const char* text : {"0.0.0.0:1", "[::]:1", "127.0.0.1.example:1", "localhost.example:1"}) {
    EXPECT_FALSE(Address::parse(text).is_loopback()) << text;
  }
}

TEST(WorkerProgram, RefusesWhatIsUnsafeOrWrong) {
  const WorkerProcess running;
  const ScratchFolder folder;
  std::ofstream(folder.path() + "/empty") << "\n";
  const auto refuses = [](const std::vector<std::string>& arguments, Words words) {
    WorkerProcess worker(arguments);
    return worker.address.empty() && worker.wait() == 1 ? mentions(worker.greeting, words)
                                                        : testing::AssertionFailure();
  };
  EXPECT_TRUE(refuses({"--listen", "0.0.0.0:0"}, {"only with TLS"}));
  EXPECT_TRUE(refuses({"--listen", running.address}, {"cannot listen", running.address}));
  EXPECT_TRUE(refuses({"--token-file", folder.path() + "/empty"}, {"token of 16"}));
  EXPECT_TRUE(refuses({"--token-file", folder.path() + "/absent"}, {"absent"}));
  EXPECT_TRUE(refuses({"--threads", "many"}, {"--threads", "number"}));
  EXPECT_TRUE(refuses({"--port", "1"}, {"no option --port"}));
}

TEST(WorkerProgram, ReadsATokenAsEditorsSaveIt) {
  const ScratchFolder folder;
  std::ofstream(folder.path() + "/token") << "\xEF\xBB\xBF" << "another secret, from a file\r\n";
  const WorkerProcess worker({"--token-file", folder.path() + "/token"});
  const ContextPtr ctx = make_remote(
      {.remote = {.workers = {worker.address}, .token = "another secret, from a file"}});
  EXPECT_TRUE(holds(ctx->ones({1}) + 1, {2}));
}

TEST(WorkerProgram, SpeaksTlsToThoseWhoTrustIt) {
  const ScratchFolder folder;
  const auto certify = [&](const std::string& name) {
    const std::string path = folder.path() + '/' + name;
    Process openssl({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                     "ec_paramgen_curve:prime256v1", "-nodes", "-subj", "/CN=" + name, "-addext",
                     "subjectAltName=IP:127.0.0.1", "-keyout", path + ".key", "-out", path});
    EXPECT_EQ(openssl.wait(), 0);
    detail::InputFile file(path);
    return std::string(file.read(file.size()));
  };
  const std::string own = certify("own");
  const std::string path = folder.path() + "/own";
  const WorkerProcess first({"--certificate", path, "--key", path + ".key"});
  const WorkerProcess second(
      {"--certificate", path, "--key", path + ".key", "--peer", first.address, "--trust", path});
  RemoteOptions options = options_for({first.address, second.address});
  for (const std::string& untrusting : {std::string(), certify("other")}) {
    options.trusted_certificates = untrusting;
    EXPECT_TRUE(
        fails(Code::unavailable, {first.address}, [&] { make_remote({.remote = options}); }));
  }
  options.trusted_certificates = own;
  const ContextPtr ctx = make_remote({.remote = options});
  EXPECT_TRUE(holds((ctx->ones({1}) + 1).to(task1), {2}));
}

}  // namespace
}  // namespace rt::test
