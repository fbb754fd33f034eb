#pragma once

/// Saves a traced function with its weights, for a program that lacks its source. Needs protozero
/// and zlib, so neither <rt/api.hpp> nor <rt/rt.hpp> includes this.

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include <rt/api.hpp>               // IWYU pragma: export
#include <rt/by_name/function.hpp>  // IWYU pragma: export
#include <rt/io/files.hpp>
#include <rt/io/function_reader.hpp>
#include <rt/io/function_writer.hpp>

namespace rt {
namespace detail::saved {

inline void refuse_saving_in_trace(const Runtime& runtime) {
  if (runtime.current_trace() == 0) return;
  fail(Code::failed_precondition, "it would act only while tracing; call it outside the trace");
}

inline FunctionWriter writer_of(const rt::Function& function) {
  const FunctionState& state = function.state();
  refuse_saving_in_trace(state.runtime());
  return {state.runtime(), state.definition(), state.definition().variables};
}

template <class F, class... Args>
FunctionWriter writer_of(const Jit<F>& function, const Args&... examples) {
  // With one handle in two places, a function that takes gradients is traced for just that case.
  std::tuple<std::decay_t<const Args>...> distinct(examples...);
  for_each_leaf<Tensor>(distinct, [](Tensor& leaf) {
    refuse_saving_in_trace(runtime_of(leaf));
    leaf = unary(Op::identity, leaf);
  });
  const auto use = [](Runtime& runtime, const Traced& traced, const FlatArguments& /*examples*/) {
    refuse_saving_in_trace(runtime);
    std::vector<Variable> variables;
    for (const Variable* variable : traced.variables) variables.push_back(*variable);
    return FunctionWriter(runtime, *traced.function, variables);
  };
  return std::apply([&](const auto&... each) { return function.with_trace(use, each...); },
                    distinct);
}

template <class... Args>
void save_file(const std::filesystem::path& path, const Args&... function) {
  in_the_name_of(join("save \"", path.string(), '"'), [&] {
    const FunctionWriter writer = writer_of(function...);
    AtomicFile file(path);
    writer.write([&](std::string_view bytes) { file.write(bytes); });
    file.commit();
  });
}

template <class... Args>
std::vector<std::byte> save_bytes(const Args&... function) {
  return in_the_name_of("save", [&] {
    const FunctionWriter writer = writer_of(function...);
    std::vector<std::byte> all;
    all.reserve(writer.size());
    writer.write([&](std::string_view text) {
      const std::span<const std::byte> bytes = std::as_bytes(std::span(text));
      all.insert(all.end(), bytes.begin(), bytes.end());
    });
    return all;
  });
}

}  // namespace detail::saved

/// Saves what `function` traces to for arguments like these, with the values of the tensors that
/// it captures and of the variables that it captures or is passed. Runs none of its ops. The file
/// is replaced all at once, or not at all.
template <class F, class... Args>
void save(const std::filesystem::path& path, const Jit<F>& function, const Args&... examples) {
  detail::saved::save_file(path, function, examples...);
}
inline void save(const std::filesystem::path& path, const Function& function) {
  detail::saved::save_file(path, function);
}

/// The bytes that `save` would write.
template <class F, class... Args>
[[nodiscard]] std::vector<std::byte> save_to_bytes(const Jit<F>& function,
                                                   const Args&... examples) {
  return detail::saved::save_bytes(function, examples...);
}
[[nodiscard]] inline std::vector<std::byte> save_to_bytes(const Function& function) {
  return detail::saved::save_bytes(function);
}

/// The saved function, with variables of its own, on the device where a new tensor would go. It
/// takes the tensors among the saved function's arguments, and gives those among its results.
[[nodiscard]] inline Function load(AbstractContext& context, const std::filesystem::path& path) {
  return detail::in_the_name_of(detail::join("load \"", path.string(), '"'), [&] {
    detail::InputFile file(path);
    return detail::saved::read_function(
        context.runtime(), {file.size(), [&](std::size_t count) { return file.read(count); }});
  });
}

/// The same from memory, which is not needed afterwards.
[[nodiscard]] inline Function load_from_bytes(AbstractContext& context,
                                              std::span<const std::byte> bytes) {
  const auto read = [&](std::size_t count) {
    const std::byte* next = bytes.data();
    bytes = bytes.subspan(count);
    return detail::bytes_at(next, count);
  };
  return detail::in_the_name_of("load", [&] {
    return detail::saved::read_function(context.runtime(), {bytes.size(), read});
  });
}

}  // namespace rt
