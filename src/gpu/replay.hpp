#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "script.hpp"
#include "stream.hpp"

namespace rt::gpu {

/// Runs a script again and again, through CUDA graphs when that is quicker. Any thread may use it.
///
/// A graph is launched only after its nodes have been given this run's words. So it holds no memory
/// between runs, and touches none that the current call does not hold.
class Replay {
 public:
  /// It refers to the script, which is compiled.
  Replay(Queue& queue, const Script& script);
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  ~Replay();

  void run(std::byte* const* buffers);
  /// Why CUDA refused a graph, after which none is tried; empty if it has not.
  [[nodiscard]] std::string refusal();

 private:
  class Graph;

  /// Up to date, or null if the commands are better launched one by one.
  Graph* graph_for(std::span<const Word> words);
  bool has_recurred(std::span<const Word> words);

  Queue& queue_;
  const Script& script_;
  std::mutex mutex_;
  std::size_t runs_ = 0;
  std::string refusal_;
  std::optional<OwnStream> capture_stream_;
  std::vector<std::unique_ptr<Graph>> graphs_;  ///< The last was used last.
  std::deque<std::vector<Word>> missed_;        ///< Of the latest runs that had no graph.
};

}  // namespace rt::gpu
