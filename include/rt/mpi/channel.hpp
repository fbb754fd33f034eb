#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>

#include <rt/core/context.hpp>
#include <rt/mpi/agreement.hpp>
#include <rt/mpi/options.hpp>

namespace rt::mpi::detail {

/// The state behind a Communicator. Tapes and graphs hold its address and may outlive that handle,
/// so it stays, closed, until `MPI_Finalize`.
class Channel {
 public:
  static std::shared_ptr<Channel> open(AbstractContext& context, MPI_Comm given,
                                       CommunicatorOptions options) {
    require_running(constructor);
    std::shared_ptr<Channel> channel(new Channel(context, given, std::move(options)));
    keep_until_finalize(channel);
    return channel;
  }

  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { close(); }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const CommunicatorOptions& options() const { return options_; }

  /// The device on which `x` takes part in a collective.
  [[nodiscard]] const AbstractDevice& device_for(std::string_view op, const Tensor& x) const {
    require_open(op);
    if (x.state().runtime != runtime_) {
      fail(Code::invalid_argument, op, ": the tensor and the communicator have different contexts");
    }
    const AbstractDevice& home = x.device();
    if (gpu_ != nullptr && home.type() == gpu_->type()) return *gpu_;
    if (home.type() == "CPU" && home.space() == MemorySpace::host) return home;
    if (home.cpu() != nullptr) return *home.cpu();
    fail(Code::not_found, op, ": a tensor on ", home.name(),
         " goes through the host, which needs Cpu<> in the device list");
  }

  /// Returns when the output is written, or on a GPU when that is queued.
  void run(const Collective& collective, const KernelCall& call, bool is_on_gpu) {
    const std::string_view op = collective.name();
    if (!is_allowed_thread()) {
      fail(Code::failed_precondition, op,
           ": MPI's thread level allows only the thread that made the communicator; for async mode "
           "or other threads, ask MPI_Init_thread for MPI_THREAD_MULTIPLE");
    }
    const std::scoped_lock lock(mutex_);
    require_open(op);
    const Buffer& input = call.inputs[0];
    if (options_.checks) {
      require_agreement(op, describe(collective, input.spec, is_on_gpu), communicator_, size_);
    }
    if (input.spec.bytes() == 0) return;
    if (is_on_gpu && options_.gpu) return options_.gpu->run(collective, call);
    check(run_on_host(collective, input, call.outputs[0], communicator_, rank_), op);
  }

  /// Lets the queued collectives finish, and refuses later ones. On a thread that may not call MPI,
  /// it leaves the duplicate to be freed at `MPI_Finalize`.
  // NOLINTNEXTLINE(bugprone-exception-escape): waiting throws only after a fork, which MPI forbids
  void close() noexcept {
    if (context_) (*context_)->drain();
    const std::scoped_lock lock(mutex_);
    is_open_ = false;
    context_.reset();
    if (communicator_ != MPI_COMM_NULL && is_allowed_thread()) MPI_Comm_free(&communicator_);
  }

 private:
  static constexpr std::string_view constructor = "Communicator";

  Channel(AbstractContext& context, MPI_Comm given, CommunicatorOptions options)
      : options_(std::move(options)),
        runtime_(&context.runtime()),
        context_(context.runtime()),
        sole_thread_(sole_thread()) {
    communicator_ = duplicate(given, constructor);
    MPI_Comm_rank(communicator_, &rank_);
    MPI_Comm_size(communicator_, &size_);
    try {
      if (options_.gpu) gpu_ = &gpu_of(context, *options_.gpu);
    } catch (...) {
      MPI_Comm_free(&communicator_);
      throw;
    }
  }

  [[nodiscard]] const AbstractDevice& gpu_of(const AbstractContext& context,
                                             const GpuTransport& transport) const {
    if (transport.rank != rank_ || transport.size != size_) {
      fail(Code::invalid_argument, constructor, ": this process is rank ", rank_, " of ", size_,
           " for MPI, and rank ", transport.rank, " of ", transport.size, " on its GPU");
    }
    return context.device(rt::detail::join("GPU:", transport.gpu));
  }

  /// The calling thread, unless MPI allows any. Serialised calls would not do for the async queue,
  /// which cannot know when the application is inside MPI.
  static std::optional<std::thread::id> sole_thread() {
    int level = 0;
    int is_main = 0;
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    if (level == MPI_THREAD_MULTIPLE) return std::nullopt;
    if (level == MPI_THREAD_SERIALIZED || is_main != 0) return std::this_thread::get_id();
    fail(Code::failed_precondition, constructor,
         ": MPI's thread level allows only the thread that called MPI_Init_thread");
  }

  /// `MPI_Finalize` begins by deleting the attributes of `MPI_COMM_SELF`.
  static void keep_until_finalize(const std::shared_ptr<Channel>& channel) {
    const auto release = [](MPI_Comm /*self*/, int /*key*/, void* value, void* /*extra*/) -> int {
      const std::unique_ptr<std::shared_ptr<Channel>> kept(
          static_cast<std::shared_ptr<Channel>*>(value));
      (*kept)->close_at_finalize();
      return MPI_SUCCESS;
    };
    int key = MPI_KEYVAL_INVALID;
    check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, release, &key, nullptr), constructor);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, new std::shared_ptr(channel));
    MPI_Comm_free_keyval(&key);
  }

  void close_at_finalize() {
    close();
    if (communicator_ != MPI_COMM_NULL) MPI_Comm_free(&communicator_);
  }

  [[nodiscard]] bool is_allowed_thread() const {
    return !sole_thread_ || *sole_thread_ == std::this_thread::get_id();
  }

  void require_open(std::string_view op) const {
    if (is_open_) return;
    require_running(op);
    fail(Code::failed_precondition, op, ": its communicator has been destroyed");
  }

  CommunicatorOptions options_;
  const rt::detail::Runtime* runtime_;
  std::optional<rt::detail::RuntimeRef> context_;  ///< Held while it is open.
  std::optional<std::thread::id> sole_thread_;
  const AbstractDevice* gpu_ = nullptr;
  int rank_ = 0;
  int size_ = 0;
  std::atomic<bool> is_open_ = true;
  std::mutex mutex_;  ///< MPI allows one collective at a time on a communicator.
  MPI_Comm communicator_ = MPI_COMM_NULL;
};

}  // namespace rt::mpi::detail
