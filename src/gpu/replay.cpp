#include "replay.hpp"

#include <algorithm>
#include <variant>

#include "status.hpp"

namespace rt::gpu {
namespace {

/// Fewer launches cost no more than a graph's launch and its updates.
constexpr std::size_t fewest_commands = 3;
/// So a function that is called once or twice makes no graph, and all that a capture needs is
/// loaded.
constexpr std::size_t runs_before_graph = 2;
/// Variables go round a few blocks of the allocator, and each turn of that gets a graph.
constexpr std::size_t most_graphs = 4;

struct Destroy {
  void operator()(cudaGraph_t graph) const noexcept { succeeded(cudaGraphDestroy(graph)); }
  /// A launch that is queued still runs.
  void operator()(cudaGraphExec_t graph) const noexcept { succeeded(cudaGraphExecDestroy(graph)); }
};

using OwnGraph = std::unique_ptr<CUgraph_st, Destroy>;

/// The stream is not the compute stream, where other threads' work would be captured too.
OwnGraph capture(const LibraryCommand& product, std::span<const Word> words, cudaStream_t stream) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a capture");
  cudaGraph_t graph = nullptr;
  try {
    product.issue(words, stream);
  } catch (...) {
    if (succeeded(cudaStreamEndCapture(stream, &graph))) Destroy{}(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "capture a product");
  return OwnGraph(graph);
}

/// Calls `on_kernel` with the parameters of a kernel's node, or `on_child` with the graph of a
/// product. CUDA copies either.
template <class OnKernel, class OnChild>
cudaError_t with_node(const Command& command, std::span<const Word> words, cudaStream_t for_capture,
                      const OnKernel& on_kernel, const OnChild& on_child) {
  const auto* launch = std::get_if<KernelCommand>(&command.action);
  if (launch == nullptr) {
    const auto& product = std::get<LibraryCommand>(command.action);
    return on_child(capture(product, command.words_in(words), for_capture).get());
  }
  Arguments arguments = launch->arguments(command.words_in(words));
  void* argument = arguments.data();
  const cudaKernelNodeParams node{launch->module->kernel(),
                                  dim3(launch->schedule.blocks),
                                  dim3(launch->schedule.threads),
                                  0,
                                  &argument,
                                  nullptr};
  return on_kernel(&node);
}

}  // namespace

/// A chain with a node for each command. All of its functions need the GPU current.
class Replay::Graph {
 public:
  Graph(std::span<const Command> commands, std::span<const Word> words, cudaStream_t for_capture)
      : commands_(commands), words_(words.begin(), words.end()), for_capture_(for_capture) {
    cudaGraph_t graph = nullptr;
    check(cudaGraphCreate(&graph, 0), "make a graph");
    graph_.reset(graph);
    for (const Command& command : commands) {
      const cudaGraphNode_t* last = nodes_.empty() ? nullptr : &nodes_.back();
      const std::size_t count = nodes_.empty() ? 0 : 1;
      cudaGraphNode_t node = nullptr;
      const auto add_kernel = [&](const cudaKernelNodeParams* launch) {
        return cudaGraphAddKernelNode(&node, graph, last, count, launch);
      };
      const auto add_child = [&](cudaGraph_t child) {
        return cudaGraphAddChildGraphNode(&node, graph, last, count, child);
      };
      check(with_node(command, words, for_capture, add_kernel, add_child), "make a graph");
      nodes_.push_back(node);
    }
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph, 0), "make a graph");
    executable_.reset(executable);
  }

  [[nodiscard]] std::size_t count_stale(std::span<const Word> words) const {
    return static_cast<std::size_t>(std::ranges::count_if(
        commands_, [&](const Command& command) { return is_stale(command, words); }));
  }

  /// Launches that are queued keep the words that they had.
  void update(std::span<const Word> words) {
    for (std::size_t i = 0; i < commands_.size(); ++i) {
      if (!is_stale(commands_[i], words)) continue;
      const auto set_kernel = [&](const cudaKernelNodeParams* launch) {
        return cudaGraphExecKernelNodeSetParams(executable_.get(), nodes_[i], launch);
      };
      const auto set_child = [&](cudaGraph_t child) {
        return cudaGraphExecChildGraphNodeSetParams(executable_.get(), nodes_[i], child);
      };
      check(with_node(commands_[i], words, for_capture_, set_kernel, set_child), "update a graph");
    }
    std::ranges::copy(words, words_.begin());
  }

  void launch(cudaStream_t stream) {
    check(cudaGraphLaunch(executable_.get(), stream), "launch a graph");
  }

 private:
  [[nodiscard]] bool is_stale(const Command& command, std::span<const Word> words) const {
    return !std::ranges::equal(command.words_in(words), command.words_in(words_));
  }

  std::span<const Command> commands_;
  std::vector<Word> words_;
  cudaStream_t for_capture_;
  OwnGraph graph_;  ///< Kept because its nodes name those of the executable one.
  std::vector<cudaGraphNode_t> nodes_;
  std::unique_ptr<CUgraphExec_st, Destroy> executable_;
};

Replay::Replay(Queue& queue, const Script& script) : queue_(queue), script_(script) {}

Replay::~Replay() {
  if (!capture_stream_) return;
  const CurrentGpu current(queue_.gpu());
  graphs_.clear();
  capture_stream_.reset();
}

void Replay::run(std::byte* const* buffers) {
  script_.run(buffers, [this](std::span<const Word> words) {
    std::unique_lock lock(mutex_);
    try {
      if (Graph* graph = graph_for(words)) return graph->launch(queue_.stream());
    } catch (const Error& error) {
      // Nothing has been queued. If the GPU itself has failed, the launches say so.
      refusal_ = error.what();
      graphs_.clear();
    }
    lock.unlock();
    script_.launch_each(words);
  });
}

std::string Replay::refusal() {
  const std::scoped_lock lock(mutex_);
  return refusal_;
}

Replay::Graph* Replay::graph_for(std::span<const Word> words) {
  if (script_.commands().size() < fewest_commands || !refusal_.empty() ||
      ++runs_ <= runs_before_graph)
    return nullptr;
  const auto stale = [&](const std::unique_ptr<Graph>& graph) { return graph->count_stale(words); };
  auto chosen = std::ranges::min_element(graphs_, {}, stale);
  // An update costs about as much as a launch.
  if (chosen == graphs_.end() || 2 * stale(*chosen) > script_.commands().size()) {
    if (!graphs_.empty() && !has_recurred(words)) return nullptr;
    if (graphs_.size() < most_graphs) {
      if (!capture_stream_) capture_stream_.emplace();
      graphs_.push_back(
          std::make_unique<Graph>(script_.commands(), words, capture_stream_->handle()));
      return graphs_.back().get();
    }
    chosen = graphs_.begin();
  }
  std::rotate(chosen, chosen + 1, graphs_.end());
  graphs_.back()->update(words);
  return graphs_.back().get();
}

bool Replay::has_recurred(std::span<const Word> words) {
  const auto is_same = [&](const std::vector<Word>& old) { return std::ranges::equal(old, words); };
  if (std::erase_if(missed_, is_same) > 0) return true;
  if (missed_.size() == most_graphs) missed_.pop_front();
  missed_.emplace_back(words.begin(), words.end());
  return false;
}

}  // namespace rt::gpu
