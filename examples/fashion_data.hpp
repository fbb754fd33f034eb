#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>

#include <rt/api.hpp>

#include "idx.hpp"

constexpr int pixels = 28 * 28;
constexpr int classes = 10;
constexpr const char* installed_data = "/usr/share/datasets/fashion-mnist";

struct Dataset {
  rt::Tensor images;  // uint8[count, pixels]
  rt::Tensor labels;  // uint8[count]
};

/// `set` is "train" or "t10k".
inline Dataset load(rt::AbstractContext& ctx, const std::filesystem::path& folder,
                    const std::string& set) {
  const rt::Tensor images = read_idx(ctx, folder / (set + "-images-idx3-ubyte"));
  const rt::Tensor labels = read_idx(ctx, folder / (set + "-labels-idx1-ubyte"));
  if (labels.rank() != 1 || labels.size() == 0 ||
      images.shape() != rt::Shape{labels.size(), 28, 28}) {
    throw std::runtime_error("the " + set + " files hold images " + to_string(images.shape()) +
                             " and labels " + to_string(labels.shape()) +
                             ", and should hold [n, 28, 28] and [n]");
  }
  return {rt::reshape(images, {-1, pixels}), labels};
}
