// rt-worker: serves this machine's devices until SIGTERM or SIGINT.
#include <charconv>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <span>
#include <string>
#include <string_view>
#include <thread>

#include <rt/io/files.hpp>
#include <rt/rt.hpp>
#include <rt/worker.hpp>

#ifdef RT_WORKER_CUDA
#include <rt/device/cuda.hpp>
using Devices = rt::Devices<rt::Cuda<>, rt::Cpu<>>;
#else
using Devices = rt::Devices<rt::Cpu<>>;
#endif

namespace {

constexpr std::string_view usage = R"(usage: rt-worker [options]
  --listen HOST:PORT   127.0.0.1:5200 by default; port 0 takes a free one
  --token-file FILE    the clients' secret; or set RT_WORKER_TOKEN
  --certificate FILE   with --key FILE, both PEM; any host but loopback needs them
  --peer HOST:PORT     a worker to pull tensors from directly; may be repeated
  --trust FILE         the certificates that vouch for the peers
  --memory-mib N       what clients may take in all; half of the RAM by default
  --clients N          64 by default
  --threads N          for each CPU op; every processor by default
  --cpus N             how many CPU devices to offer
)";

struct Settings {
  rt::WorkerOptions worker{.address = "127.0.0.1:5200"};
  rt::Options context;
};

std::string text_of(std::string_view path) {
  return rt::detail::in_the_name_of(rt::detail::join("reading \"", path, '"'), [&] {
    rt::detail::InputFile file(path);
    return std::string(file.read(file.size()));
  });
}

/// Without what editors put around a line.
std::string trimmed(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return std::string(text.substr(0, text.find_last_not_of(" \t\r\n") + 1));
}

int count_of(std::string_view option, std::string_view text) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error == std::errc() && end == text.end() && count > 0) return count;
  rt::fail(rt::Code::invalid_argument, option, " needs a positive whole number");
}

void set(Settings& settings, std::string_view option, std::string_view value) {
  rt::WorkerOptions& worker = settings.worker;
  const auto size = [&] { return static_cast<std::size_t>(count_of(option, value)); };
  if (option == "--listen") {
    worker.address = value;
  } else if (option == "--token-file") {
    worker.token = trimmed(text_of(value));
  } else if (option == "--certificate") {
    worker.certificate = text_of(value);
  } else if (option == "--key") {
    worker.private_key = text_of(value);
  } else if (option == "--peer") {
    worker.peers.emplace_back(value);
  } else if (option == "--trust") {
    worker.trusted_certificates = text_of(value);
  } else if (option == "--memory-mib") {
    worker.memory_limit = size() << 20;
  } else if (option == "--clients") {
    worker.most_clients = size();
  } else if (option == "--threads") {
    settings.context.threads = count_of(option, value);
  } else if (option == "--cpus") {
    settings.context.device_count = {{"CPU", count_of(option, value)}};
  } else {
    // Only its name: the rest might be a token.
    rt::fail(rt::Code::invalid_argument, "there is no option ",
             option.starts_with("--") ? option.substr(0, option.find('=')) : "like that", '\n',
             usage);
  }
}

Settings settings_of(std::span<char*> arguments) {
  Settings settings;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread so far
  if (const char* token = std::getenv("RT_WORKER_TOKEN")) settings.worker.token = token;
  for (std::size_t i = 0; i < arguments.size(); i += 2) {
    set(settings, arguments[i], i + 1 < arguments.size() ? arguments[i + 1] : "");
  }
  return settings;
}

/// A kernel cannot be cancelled, so the wait for one ends after a while, or at a second signal.
[[noreturn]] void exit_after_grace(const sigset_t& stops) {
  constexpr timespec grace{.tv_sec = 10, .tv_nsec = 0};
  sigtimedwait(&stops, nullptr, &grace);
  std::cerr << "rt-worker: a kernel was still running\n";
  std::_Exit(1);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::span<char*> arguments = std::span(argv, static_cast<std::size_t>(argc)).subspan(1);
  if (!arguments.empty() && std::string_view(arguments[0]) == "--help") {
    std::cout << usage;
    return 0;
  }
  const Settings settings = settings_of(arguments);

  // Blocked before any thread starts, so that only `sigwait` gets them.
  sigset_t stops;
  sigemptyset(&stops);
  for (const int stop : {SIGTERM, SIGINT}) sigaddset(&stops, stop);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);

  rt::Context<Devices> ctx(settings.context);
  const rt::Worker worker(ctx, settings.worker);
  std::cout << "listening on " << worker.address() << '\n' << std::flush;
  int stop = 0;
  sigwait(&stops, &stop);
  std::thread(exit_after_grace, stops).detach();
} catch (const std::exception& error) {
  std::cerr << "rt-worker: " << error.what() << '\n';
  return 1;
}
