#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <print>
#include <string>
#include <utility>

#include <unistd.h>

/// Shows how far a pass over the images has come. On a terminal it redraws its line; anywhere else
/// it prints only the finished one.
class ProgressBar {
 public:
  ProgressBar(std::string label, std::int64_t images) : label_(std::move(label)), images_(images) {}

  /// Whether it is time to draw, with this many images done.
  [[nodiscard]] bool is_due(std::int64_t done) const {
    return done == images_ ||
           (is_terminal_ && Clock::now() - drawn_ > std::chrono::milliseconds(50));
  }

  void draw(std::int64_t done, double loss) {
    constexpr std::int64_t width = 30;
    drawn_ = Clock::now();
    const std::string filled(static_cast<std::size_t>(width * done / images_), '#');
    const double seconds = std::chrono::duration<double>(drawn_ - start_).count();
    std::print("{}{} [{:30}] loss {:.3f} {:9.0f} images/s{}", is_terminal_ ? "\r" : "", label_,
               filled, loss, static_cast<double>(done) / seconds, done == images_ ? "\n" : "");
    std::fflush(stdout);
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  std::int64_t images_;
  bool is_terminal_ = isatty(STDOUT_FILENO) != 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point drawn_;
};
