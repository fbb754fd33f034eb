#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include <rt/core/error.hpp>

namespace rt::gpu {

/// Source code under construction, indented by its braces.
class Text {
 public:
  template <class... Parts>
  void line(const Parts&... parts) {
    text_ += detail::join(std::string(2 * depth_, ' '), parts..., '\n');
  }
  template <class... Parts>
  void open(const Parts&... parts) {
    line(parts..., " {");
    ++depth_;
  }
  void close() {
    --depth_;
    line('}');
  }

  std::string finish() && { return std::move(text_); }

 private:
  std::string text_;
  std::size_t depth_ = 0;
};

}  // namespace rt::gpu
