#include <algorithm>
#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <rt/by_name.hpp>
#include <rt/saved_function.hpp>
#include <rt/transforms.hpp>

#include "support/each_way.hpp"
#include "support/user_ops.hpp"

namespace rt::test {
namespace {

namespace fs = std::filesystem;
namespace format = detail::saved;

fs::path fixture_path() { return fs::path(RT_TEST_DATA) / "version_1.rtfn"; }

std::vector<std::string> version_1_names() {
  std::istringstream names(
      "abs add argmax argmin assign_variable bitcast bitwise_and bitwise_or bitwise_xor "
      "broadcast_to cast ceil checkpoint concat cond constant copy cos custom_gradient divide "
      "equal exp floor gather identity iota less less_equal log log_softmax matmul matmul_by_sum "
      "max maximum min minimum multiply negative nonzero normal not_equal permute_dims pow prod "
      "random_key read_of read_variable relu reshape round scan scatter_add shift_left "
      "shift_right sigmoid sin slice softmax sqrt stop_gradient subtract sum tanh threefry "
      "transfer trunc uniform update_slice where while_loop ");
  return {std::istream_iterator<std::string>(names), {}};
}

std::string contents_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// Writes a file with every kind of record into the working folder. Each version of the format
/// has one in data/, which is never changed.
TEST(SavedFixture, DISABLED_Write) {
  const ContextPtr owner = make_silent();
  AbstractContext& ctx = *owner;
  const Variable total(vector_of(ctx, {1, 1, 1}));
  const Variable table(vector_of(ctx, {10, 20, 30}).to("CPU"));
  const Tensor mask = ctx.tensor({true, false, true}, {3});
  const auto f = jit([&](const Tensor& x) {
    const auto add_up = [&](const Tensor& state, const Tensor& row) {
      total.assign(total + row);
      return std::pair(state + row, state);
    };
    const Tensor m = reshape(astype(x, int32), {1, 3});
    return std::vector<Tensor>{
        where(mask, (x * table).to("SIM"), -0.5),
        cond(
            sum(x) > 0, [&] { return relu(x); }, [&] { return -x; }),
        scan(add_up, ctx.scalar(0.0F), x, Direction::backwards).second,
        while_loop([](const Tensor& s) { return max(s) < 10; },
                   [&](const Tensor& s) { return s + x; }, x, 5),
        checkpoint([](const Tensor& a) { return apply_own(ruled_cube, a); })(x),
        custom_gradient([](const Tensor& a) { return a * 2; },
                        [](const Tensor&, const Tensor&, const Tensor& g) { return g; })(x),
        apply_sum_and_product(apply_own(kernel_cube, x), -2)[1],
        nonzero(mask, 2)[0] + argmax(x) + argmin(x) + reshape(matmul(m, matrix_transpose(m)), {1}),
        flip(softmax(x) + log_softmax(x) + sigmoid(x), 0),
        ctx.uniform({2}) + ctx.normal({2})};
  });
  save("fixture.rtfn", f, vector_of(ctx, {0, 0, 0}));
}

TEST(SavedFixture, Version1GivesItsValuesEverywhere) {
  on_each_target([](AbstractContext& ctx) {
    register_op(ctx, kernel_cube, 1);
    const Function f = load(ctx, fixture_path());
    ctx.seed(1);
    const Tensor x = vector_of(ctx, {1, -2, 3});
    const std::vector<Tensor> y = f({x});
    ASSERT_EQ(y.size(), 10U);
    EXPECT_TRUE(holds(y[0], {10, -0.5, 90}));
    EXPECT_TRUE(holds(y[1], {1, 0, 3}));
    EXPECT_TRUE(holds(y[2], {1, 3, 0}));
    EXPECT_TRUE(holds(y[3], {4, -8, 12}));
    EXPECT_TRUE(holds(y[4], {1, -8, 27}));
    EXPECT_TRUE(holds(y[5], {2, -4, 6}));
    EXPECT_TRUE(holds(y[6], {-2, 16, -54}));
    EXPECT_TRUE(holds(y[7], {17, 19}));
    EXPECT_TRUE(is_close(y[8], vector_of(ctx, {1.695329F, -5.007743F, -1.283287F})));
    EXPECT_TRUE(is_close(y[9], vector_of(ctx, {2.244476F, 0.214586F})));
    ASSERT_EQ(f.variables().size(), 2U);
    EXPECT_TRUE(holds(f.variables()[0], {10, 20, 30}));
    EXPECT_TRUE(holds(f.variables()[1], {3, 3, 3}));
  });
}

class SavedBytes : public OnCpu {
 protected:
  SavedBytes() { register_op(ctx, kernel_cube, 1); }

  Function load_text(std::string_view bytes) {
    return load_from_bytes(ctx, std::as_bytes(std::span(bytes)));
  }
  testing::AssertionResult refuses(std::string_view bytes, Words words,
                                   Code code = Code::invalid_argument) {
    return fails(code, words, [&] { load_text(bytes); });
  }

  /// A file with right checksums.
  static std::string sealed(std::string_view description,
                            const std::vector<std::string>& weights = {}) {
    std::vector<Spec> specs;
    specs.reserve(weights.size());
    for (const std::string& weight : weights) specs.push_back({uint8, {weight.size()}});
    std::string bytes;
    format::ContainerWriter writer([&](std::string_view more) { bytes += more; }, description,
                                   specs);
    for (const std::string& weight : weights) writer.add_weight(weight);
    return bytes;
  }

  /// A function of one float32[2], whose value 1 is a random key.
  static std::string with_op(const format::OpRecord& op) {
    const std::string key =
        encode(format::OpRecord{.name = "random_key", .results = {{uint64, {}}}});
    const std::string encoded = encode(op);
    const std::string graph = encode(format::GraphRecord{.ops = {key, encoded}, .outputs = {0}});
    return sealed(encode(format::FunctionRecord{.inputs = {{float32, {2}}}, .graph = graph}));
  }

  std::string fixture = contents_of(fixture_path());
};

TEST_F(SavedBytes, EachNameOfVersion1IsKnown) {
  for (const std::string& name : version_1_names()) {
    EXPECT_TRUE(refuses(with_op({.name = name, .results = {{bool_, {}}, {bool_, {}}}}), {name}));
  }
}

TEST_F(SavedBytes, EachTruncationIsRefused) {
  for (std::size_t size = 0; size < fixture.size(); ++size) {
    ASSERT_TRUE(refuses(fixture.substr(0, size), {"load", "truncated"})) << size;
  }
  EXPECT_TRUE(refuses(fixture + '\0', {"damaged"}));
}

TEST_F(SavedBytes, EachChangedByteIsRefused) {
  for (std::size_t place = 0; place < fixture.size(); ++place) {
    for (const int flipped : {0x01, 0x80, 0xff}) {
      std::string bytes = fixture;
      bytes[place] = static_cast<char>(bytes[place] ^ flipped);
      ASSERT_TRUE(refuses(bytes, {"damaged"})) << place;
    }
  }
}

TEST_F(SavedBytes, WhatIsNewerIsRefusedAsSuch) {
  std::string header = fixture.substr(0, format::header_bytes);
  header[8] = 2;
  format::Checksum checksum;
  checksum.add(header.data(), header.size());
  const Code newer = Code::unimplemented;
  EXPECT_TRUE(refuses(header + checksum.bytes(), {"version 2", "up to 1", "newer rt"}, newer));
  EXPECT_TRUE(refuses(with_op({.name = "fft\n\xff"}), {R"("fft\x0a\xff")", "newer rt"}, newer));
  EXPECT_TRUE(refuses(with_op({.name = "load"}), {"the op \"load\""}, newer));
  EXPECT_TRUE(refuses(sealed(format::Encoder().add(99, 1U).finish()), {"field 99"}, newer));
  const std::string spec = format::Encoder().add(1, "float8").finish();
  EXPECT_TRUE(refuses(sealed(format::Encoder().add(1, spec).finish()), {"float8"}, newer));
  EXPECT_NO_THROW(load_text(sealed(format::Encoder().add(100, "a note").finish())));
}

TEST_F(SavedBytes, WhatIsMalformedIsRefusedWithItsCause) {
  const Spec two{float32, {2}};
  const std::string nothing = encode(format::GraphRecord{.captures = {0}});
  const std::string first = encode(format::GraphRecord{.captures = {0}, .outputs = {0}});
  const std::vector<std::pair<format::OpRecord, std::string_view>> cases{
      {{.name = "exp", .inputs = {2}}, "value 2 is not defined"},
      {{.name = "exp", .inputs = {0}, .results = {{float32, {3}}}}, "float32[3]"},
      {{.name = "add", .inputs = {0, 1}}, "add: needs"},
      {{.name = "softmax", .inputs = {0}, .ints = {1}}, "softmax: needs"},
      {{.name = "constant", .results = {{bool_, {}}}, .number = 2}, "fit its dtype"},
      {{.name = "read_variable"}, "a variable"},
      {{.name = "control", .inputs = {0}}, "control"},
      {{.name = "checkpoint", .inputs = {0}, .bodies = {first}}, "a random key"},
      {{.name = "cond", .inputs = {1, 0}, .bodies = {first, first}}, "one bool"},
      {{.name = "scan", .inputs = {1, 0}, .ints = {3, 0, 0}, .bodies = {first}}, "its length"},
      {{.name = "scan", .inputs = {1, 0}, .ints = {3, 0, 1}, .bodies = {nothing}}, "next state"},
      {{.name = "while_loop", .inputs = {1, 0}, .ints = {3}, .bodies = {nothing, first}},
       "one condition"},
      {{.name = "custom_gradient", .inputs = {1}, .results = {two}}, "not numbers"}};
  for (const auto& [op, cause] : cases) EXPECT_TRUE(refuses(with_op(op), {"malformed", cause}));

  const auto with_weight = [](const Spec& spec, const std::string& elements) {
    return sealed(encode(format::FunctionRecord{.tensors = {{spec}}}), {elements});
  };
  EXPECT_TRUE(refuses(with_weight({bool_, {1}}, "\2"), {"neither 0 nor 1"}));
  EXPECT_TRUE(refuses(with_weight({float32, {1L << 50}}, "tiny"), {"weights need"}));
  EXPECT_TRUE(refuses(with_weight({float32, {-1}}, "tiny"), {"negative"}));
  EXPECT_TRUE(refuses(sealed("\x0a\x7f"), {"protobuf"}));
  EXPECT_TRUE(refuses(sealed("\x08\x01"), {"wrong type"}));
  EXPECT_TRUE(refuses("PK\3\4", {"not a function that rt saved"}));
}

TEST_F(SavedBytes, NestingIsLimited) {
  std::string graph = encode(format::GraphRecord{.outputs = {0}});
  for (int depth = 0; depth < 2000; ++depth) {
    const std::string op =
        encode(format::OpRecord{.name = "user_op", .inputs = {0}, .bodies = {graph}});
    graph = encode(format::GraphRecord{.ops = {op}, .outputs = {0}});
  }
  EXPECT_TRUE(refuses(with_op({.name = "user_op", .inputs = {0}, .bodies = {graph}}), {"32 deep"}));
}

TEST_F(SavedBytes, SizesBeyond4GiBAreExact) {
  constexpr std::uint64_t gib = std::uint64_t{1} << 30;
  const std::vector<Spec> weights{{float32, {5, gib / 4}}, {uint8, {4 * gib + 1}}};
  const std::uint64_t size = 64 + 5 * gib + 64 + 4 * gib + 1 + 4;
  EXPECT_EQ(format::file_bytes(3, weights), size);

  std::string start;
  const format::ContainerWriter writer([&](std::string_view more) { start += more; }, "abc",
                                       weights);
  std::size_t offset = 0;
  std::size_t asked = 0;
  format::ContainerReader reader({size, [&](std::size_t count) {
                                    asked = count;
                                    if (offset == start.size()) fail(Code::aborted, "far enough");
                                    return std::string_view(start).substr((offset += count) - count,
                                                                          count);
                                  }});
  reader.expect(weights);
  EXPECT_TRUE(fails(Code::aborted, {}, [&] { reader.next_weight(weights[0]); }));
  EXPECT_EQ(start.size() + asked, 64 + 5 * gib + 4);

  const std::vector<Spec> too_many(8, {float64, {1L << 59}});
  EXPECT_TRUE(fails(Code::invalid_argument, {"2^62"}, [&] { format::file_bytes(0, too_many); }));
}

/// Whether its values are few and its loops short. A valid function may be neither.
// NOLINTNEXTLINE(*-no-recursion)
bool is_quick(const detail::Graph& graph) {
  for (const detail::Node& node : graph.nodes) {
    if (node.spec.shape.product() > 1000) return false;
    if (!node.control) continue;
    if (!node.control->attributes.empty() && node.control->attributes[0] > 100) return false;
    for (const auto& body : node.control->bodies) {
      if (!is_quick(body->graph)) return false;
    }
  }
  return true;
}

class Mutator {
 public:
  std::string change_bytes(std::string bytes) {
    const std::size_t place = below(bytes.size());
    switch (below(4)) {
      case 0: return bytes.erase(place, 1);
      case 1: return bytes.replace(place, 8, bytes.substr(below(bytes.size()), 8));
      case 2: return bytes.replace(place, 1, 1, static_cast<char>(below(256)));
      default: return bytes.replace(place, 1, 1, static_cast<char>(below(8)));
    }
  }

  /// Keeps the wire data sound, so that the change reaches the checks of the ops.
  std::string change_an_op(std::string_view description) {
    format::FunctionRecord function = format::decode_function(description);
    const std::string graph = change_graph(function.graph);
    function.graph = graph;
    return encode(function);
  }

 private:
  std::size_t below(std::size_t end) { return random_() % end; }

  void change(format::ValueIds& ids) {
    if (ids.empty() || below(4) == 0) return ids.push_back(below(8));
    if (below(4) == 0) return ids.pop_back();
    std::uint64_t& id = ids[below(ids.size())];
    id = below(id + 2);
  }

  void change(Dims& ints) {
    constexpr std::array<std::int64_t, 9> values{0,  1,        2,         3,        -1,
                                                 64, 1L << 59, INT64_MAX, INT64_MIN};
    const std::int64_t value = values.at(below(values.size()));
    if (ints.empty() || below(4) == 0) return ints.push_back(value);
    ints[static_cast<int>(below(static_cast<std::size_t>(ints.rank())))] = value;
  }

  // NOLINTNEXTLINE(*-no-recursion)
  std::string change_graph(std::string_view bytes) {
    format::GraphRecord graph = format::decode_graph(bytes);
    if (graph.ops.empty() || below(10) == 0) {
      change(below(2) == 0 ? graph.captures : graph.outputs);
      return encode(graph);
    }
    std::string_view& chosen = graph.ops[below(graph.ops.size())];
    format::OpRecord op = format::decode_op(chosen);
    std::string body;
    if (!op.bodies.empty() && below(2) == 0) {
      std::string_view& old = op.bodies[below(op.bodies.size())];
      old = body = change_graph(old);
    } else {
      switch (below(6)) {
        case 0: change(op.inputs); break;
        case 1: change(op.ints); break;
        case 2: op.dtype = static_cast<DType>(below(13)); break;
        case 3: op.number = random_() >> below(64); break;
        default: op.name = names_[below(names_.size())];
      }
    }
    const std::string changed = encode(op);
    chosen = changed;
    return encode(graph);
  }

  std::mt19937_64 random_{1};  // NOLINT(*-msc32-c, *-msc51-cpp)
  std::vector<std::string> names_ = version_1_names();
};

TEST_F(SavedBytes, MutationsBehindRightChecksumsLoadOrThrowAnError) {
  std::string_view rest = fixture;
  format::ContainerReader reader({rest.size(), [&](std::size_t count) {
                                    return std::exchange(rest, rest.substr(count)).substr(0, count);
                                  }});
  const std::string original(reader.description());
  std::vector<std::string> weights;
  for (const Spec& spec : format::decode_function(original).weight_specs()) {
    weights.emplace_back(reader.next_weight(spec));
  }
  ASSERT_EQ(sealed(original, weights), fixture);

  Mutator mutator;
  const Tensor x = vec({1, -2, 3});
  int ran = 0;
  for (int round = 0; round < 3000; ++round) {
    const std::string description =
        round % 2 == 0 ? mutator.change_bytes(original) : mutator.change_an_op(original);
    try {
      const Function f = load_text(sealed(description, weights));
      if (!is_quick(f.state().definition().graph)) continue;
      f({x});
      ++ran;
    } catch (const Error& error) {
      ASSERT_NE(error.code(), Code::internal) << round << ": " << error.what();
    }
  }
  EXPECT_GT(ran, 200);
}

class SavedFile : public OnCpu {
 protected:
  SavedFile() {
    std::string pattern = (fs::temp_directory_path() / "rt-saving-XXXXXX").string();
    folder = ::mkdtemp(pattern.data());
    path = folder / "f.rtfn";
  }
  ~SavedFile() override { fs::remove_all(folder); }

  [[nodiscard]] std::ptrdiff_t files() const {
    return std::distance(fs::directory_iterator(folder), {});
  }

  void save_ones(const fs::path& target, std::int64_t count) {
    save(target, jit(ctx, [weight = ctx.ones({count})] { return sum(weight); }));
  }

  fs::path folder;
  fs::path path;
};

TEST_F(SavedFile, ReplacesTheOldFileAndKeepsItsPermissionsAndLinks) {
  save_ones(path, 1);
  const fs::perms shared = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_write;
  fs::permissions(path, shared);
  fs::create_symlink("f.rtfn", folder / "latest");
  save_ones(folder / "latest", 100000);
  save(path, load(ctx, path));
  EXPECT_TRUE(holds(load(ctx, path)({})[0], {100000}));
  EXPECT_TRUE(fs::is_symlink(folder / "latest"));
  EXPECT_EQ(fs::status(path).permissions(), shared);
  EXPECT_EQ(files(), 2);
}

TEST_F(SavedFile, AFailedWriteLeavesTheOldFileAndNothingElse) {
  save_ones(path, 1);
  const std::string before = contents_of(path);
  rlimit old{};
  ::getrlimit(RLIMIT_FSIZE, &old);
  const rlimit small{4096, old.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &small);
  const testing::AssertionResult failed =
      fails(Code::resource_exhausted, {"save", "f.rtfn", "cannot write"},
            [&] { save_ones(path, 100000); });
  ::setrlimit(RLIMIT_FSIZE, &old);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(failed);
  EXPECT_EQ(contents_of(path), before);
  EXPECT_EQ(files(), 1);
}

TEST_F(SavedFile, NothingChangesBeforeTheCommit) {
  using detail::AtomicFile;
  for (const auto naming : {AtomicFile::Naming::when_whole, AtomicFile::Naming::at_once}) {
    std::ofstream(path) << "old";
    {
      AtomicFile abandoned(path, naming);
      AtomicFile file(path, naming);
      abandoned.write("lost");
      file.write("new");
      EXPECT_EQ(contents_of(path), "old");
      file.commit();
    }
    EXPECT_EQ(contents_of(path), "new");
    EXPECT_EQ(files(), 1);
  }
}

TEST_F(SavedFile, BadPathsAreNamed) {
  EXPECT_TRUE(fails(Code::not_found, {"load", "f.rtfn"}, [&] { return load(ctx, path); }));
  EXPECT_TRUE(fails(Code::not_found, {"save", "folder"}, [&] { save_ones(path / "f", 1); }));
  EXPECT_TRUE(fails(Code::not_found, {"save"}, [&] { save_ones(folder / "a" / "", 1); }));
  ASSERT_EQ(::mkfifo(path.c_str(), 0600), 0);
  for (const fs::path& special : {folder, path}) {
    EXPECT_TRUE(fails(Code::invalid_argument, {"regular"}, [&] { return load(ctx, special); }));
    EXPECT_TRUE(fails(Code::invalid_argument, {"regular"}, [&] { save_ones(special, 1); }));
  }
  EXPECT_EQ(files(), 1);
}

}  // namespace
}  // namespace rt::test
