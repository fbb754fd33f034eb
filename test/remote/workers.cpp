#include "remote/workers.hpp"

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace rt::test {
namespace {

std::vector<std::string> worker_command(const std::vector<std::string>& arguments) {
  std::vector<std::string> command{RT_WORKER, "--listen", "127.0.0.1:0"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

}  // namespace

Process::Process(const std::vector<std::string>& command) {
  // The GPUs stay out, so that the devices are the same on every machine.
  std::vector<std::string> words{"env", "RT_WORKER_TOKEN=" + std::string(token),
                                 "CUDA_VISIBLE_DEVICES=", "GRPC_VERBOSITY=NONE"};
  words.insert(words.end(), command.begin(), command.end());
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  id_ = fork();
  if (id_ < 0) throw std::system_error(errno, std::generic_category());
  if (id_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // NOLINT(*-vararg)
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(ends[1], stream);
    execvp(pointers[0], pointers.data());
    _exit(127);
  }
  close(ends[1]);
  output_ = ends[0];
}

Process::~Process() {
  if (id_ > 0) {
    signal(SIGKILL);
    wait();
  }
  close(output_);
}

std::string Process::read_line() const {
  std::string line;
  for (char next = 0; read(output_, &next, 1) == 1 && next != '\n';) line += next;
  return line;
}

void Process::signal(int number) const {
  if (id_ <= 0) return;
  kill(id_, number);
  if (number == SIGSTOP) waitpid(id_, nullptr, WUNTRACED);
}

int Process::wait() {
  int status = 0;
  waitpid(std::exchange(id_, 0), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

WorkerProcess::WorkerProcess(const std::vector<std::string>& arguments)
    : Process(worker_command(arguments)), greeting(read_line()) {
  constexpr std::string_view prefix = "listening on ";
  if (greeting.starts_with(prefix)) address = greeting.substr(prefix.size());
}

RemoteOptions options_for(std::initializer_list<std::string> addresses) {
  return {.workers = addresses, .token = std::string(token)};
}

bool eventually(const std::function<bool()>& condition) {
  using namespace std::chrono_literals;
  const auto end = std::chrono::steady_clock::now() + 20s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(20ms);
  }
  return true;
}

}  // namespace rt::test
