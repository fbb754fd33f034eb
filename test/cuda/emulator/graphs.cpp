// Graphs whose nodes form a chain.
#include <memory>
#include <utility>
#include <vector>

#include "cuda/emulator/counts.hpp"
#include "cuda/emulator/machine.hpp"

struct CUgraphNode_st {
  cudaGraph_t graph = nullptr;
  std::size_t place = 0;
  std::vector<emulator::Work> work;
};

struct CUgraph_st {
  std::vector<std::unique_ptr<CUgraphNode_st>> nodes;
};

struct CUgraphExec_st {
  cudaGraph_t graph = nullptr;
  int gpu = 0;
  std::vector<std::vector<emulator::Work>> nodes{};
};

namespace emulator {
namespace {

cudaGraphNode_t append(cudaGraph_t graph, std::vector<Work> work) {
  const std::size_t place = graph->nodes.size();
  return graph->nodes.emplace_back(new CUgraphNode_st{graph, place, std::move(work)}).get();
}

void require_chain(cudaGraph_t graph, const cudaGraphNode_t* after, std::size_t count) {
  require(graph->nodes.empty() ? count == 0 : count == 1 && *after == graph->nodes.back().get(),
          "each node follows the last");
}

std::vector<Work> work_of(cudaGraph_t graph) {
  std::vector<Work> all;
  for (const auto& node : graph->nodes) all.insert(all.end(), node->work.begin(), node->work.end());
  return all;
}

cudaError_t update(cudaGraphExec_t exec, cudaGraphNode_t node, std::vector<Work> work) {
  require(node->graph == exec->graph, "a node of the graph that was instantiated");
  if (work.size() != node->work.size()) return refuse(cudaErrorInvalidValue);
  exec->nodes.at(node->place) = std::move(work);
  ++counts().node_updates;
  return cudaSuccess;
}

}  // namespace

Counts& counts() {
  static Counts all;
  return all;
}

void add_captured(cudaGraph_t graph, Work work) { append(graph, {std::move(work)}); }

}  // namespace emulator

using namespace emulator;

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) {
  return succeed([&](Lock&) { *graph = new CUgraph_st; });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return succeed([](Lock&) {});
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                   const cudaGraphNode_t* after, std::size_t count,
                                   const cudaKernelNodeParams* launch) {
  require_chain(graph, after, count);
  return succeed([&](Lock&) { *node = append(graph, {launch_of(*launch)}); });
}

cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                       const cudaGraphNode_t* after, std::size_t count,
                                       cudaGraph_t child) {
  require_chain(graph, after, count);
  return succeed([&](Lock&) { *node = append(graph, work_of(child)); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return succeed([&](Lock&) {
    require(resolve(stream) == stream && stream->capture == nullptr, "a free stream of rt's own");
    require(mode != cudaStreamCaptureModeGlobal, "a capture leaves other threads alone");
    stream->capture = new CUgraph_st;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return succeed([&](Lock&) { *graph = std::exchange(resolve(stream)->capture, nullptr); });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* exec, cudaGraph_t graph, unsigned long long) {
  if (counts().refuses_graphs) return refuse(cudaErrorNotSupported);
  return succeed([&](Lock&) {
    *exec = new CUgraphExec_st{graph, current_gpu()};
    for (const auto& node : graph->nodes) (*exec)->nodes.push_back(node->work);
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) {
  delete exec;
  return succeed([](Lock&) {});
}

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t exec, cudaGraphNode_t node,
                                             const cudaKernelNodeParams* launch) {
  return call([&](Lock&) { return update(exec, node, {launch_of(*launch)}); });
}

cudaError_t cudaGraphExecChildGraphNodeSetParams(cudaGraphExec_t exec, cudaGraphNode_t node,
                                                 cudaGraph_t child) {
  return call([&](Lock&) { return update(exec, node, work_of(child)); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
  return succeed([&](Lock&) {
    require(exec->gpu == current_gpu(), "a graph of this GPU");
    ++counts().graph_launches;
    post(stream, [nodes = exec->nodes] {
      for (const std::vector<Work>& node : nodes) {
        for (const Work& work : node) work();
      }
    });
  });
}
