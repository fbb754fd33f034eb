#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <zlib.h>

#include <rt/api.hpp>

/// Reads an IDX file of bytes, the format of MNIST, as a uint8 tensor. The file is `name`.gz as
/// published, or `name` if it has been unpacked.
inline rt::Tensor read_idx(rt::AbstractContext& ctx, const std::filesystem::path& name) {
  const std::string path = name.string() + (std::filesystem::is_regular_file(name) ? "" : ".gz");
  const auto close = [](gzFile open) { gzclose(open); };
  const std::unique_ptr<gzFile_s, decltype(close)> file(gzopen(path.c_str(), "rb"), close);
  if (!file) {
    throw std::runtime_error("cannot open " + path +
                             ": install dataset-fashion-mnist, or name the folder with the data");
  }
  const auto read = [&](std::uint8_t* bytes, std::size_t count) {
    if (gzfread(bytes, 1, count, file.get()) != count) {
      throw std::runtime_error(path + " is cut short or damaged");
    }
  };

  std::array<std::uint8_t, 4> word{};
  read(word.data(), word.size());
  if (word[0] != 0 || word[1] != 0 || word[2] != 8 || word[3] > rt::max_rank) {
    throw std::runtime_error(path + " is not an IDX file of bytes");
  }
  rt::Shape shape;
  double declared = 1;
  for (int axes = word[3]; axes > 0; --axes) {
    read(word.data(), word.size());
    shape.push_back(std::int64_t{word[0]} << 24 | word[1] << 16 | word[2] << 8 | word[3]);
    declared *= static_cast<double>(shape.back());
  }

  // In pieces, so that a damaged header cannot ask for more memory than the file fills.
  std::vector<std::uint8_t> values;
  while (static_cast<double>(values.size()) < declared) {
    const std::size_t start = values.size();
    values.resize(static_cast<std::size_t>(std::min(declared, static_cast<double>(start) + 1e7)));
    read(&values[start], values.size() - start);
  }
  // Reading on to the end has zlib verify the checksum.
  if (gzread(file.get(), word.data(), 1) != 0) {
    throw std::runtime_error(path + " is damaged, or longer than its header says");
  }
  return ctx.tensor(values, shape);
}
