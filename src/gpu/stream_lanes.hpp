#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include <rt/core/lanes.hpp>

#include "clock.hpp"
#include "events.hpp"
#include "stream.hpp"

namespace rt::gpu {

/// A GPU's lanes, as three streams. It is made and destroyed with that GPU current.
class StreamLanes final : public Lanes {
 public:
  /// Throws `Code::invalid_argument` if the application's stream is another GPU's.
  StreamLanes(const Gpu& gpu, std::optional<Stream> applications);

  [[nodiscard]] cudaStream_t stream(Lane lane) const;

  std::shared_ptr<Event> record(Lane lane, bool is_timed) override;
  void hold(Lane lane, const Event& event) override;
  /// With pageable host memory, a download waits for its lane, and an upload may.
  void copy(Lane lane, void* destination, const void* source, std::size_t bytes) override;
  void call(const CustomKernel& kernel, KernelCall arguments) override;
  void follow(Stream other) override;
  void precede(Stream other) override;

  void synchronize(Lane lane);

 private:
  void order(cudaStream_t earlier, cudaStream_t later);

  Gpu gpu_;
  std::optional<OwnStream> own_compute_;
  cudaStream_t compute_;
  OwnStream upload_;
  OwnStream download_;
  EventPool events_;
  Clock clock_{events_};
};

}  // namespace rt::gpu
