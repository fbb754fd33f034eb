#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/io.hpp>

#include "support/checks.hpp"
#include "support/scratch_folder.hpp"

namespace rt::test {
namespace {

using namespace std::string_literals;
using detail::join;
using Metadata = std::map<std::string, std::string>;
using Tensors = std::map<std::string, Tensor>;

constexpr Code invalid = Code::invalid_argument;

/// NumPy and the safetensors library wrote the files in data/.
std::string fixture(std::string_view name) { return join(RT_TEST_DATA, '/', name); }

std::span<const std::byte> span_of(const std::string& bytes) {
  return std::as_bytes(std::span(bytes));
}

/// 1.5 and -2, as little-endian float32.
std::string two_floats() { return "\0\0\xc0\x3f\0\0\0\xc0"s; }

std::string npy(const std::string& header, const std::string& data = "", char version = 1) {
  return join("\x93NUMPY", version, '\0',
              detail::little_endian(header.size(), version == 1 ? 2 : 4), header, data);
}

std::string npy_of(std::string_view descr, std::string_view shape, const std::string& data = "") {
  return npy(join("{'descr': ", descr, ", 'fortran_order': False, 'shape': ", shape, "}"), data);
}

std::string safetensors(const std::string& header, const std::string& data = "") {
  return detail::little_endian(header.size(), 8) + header + data;
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape,
                  std::string_view offsets) {
  return join('"', name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)",
              offsets, '}');
}

std::string with_entries(const std::string& entries, const std::string& data = "") {
  return safetensors('{' + entries + '}', data);
}

/// Every dtype, and every kind of shape and view.
Tensors samples(AbstractContext& ctx) {
  const Tensor grid = reshape(ctx.arange(24), {2, 3, 4});
  Tensors all{{"rank 0", ctx.scalar(-0.0)},
              {"empty", ctx.zeros({2, 0, 3})},
              {"rank 8", reshape(grid, {1, 2, 1, 3, 1, 2, 2, 1})},
              {"permuted", permute_dims(grid, {2, 0, 1})},
              {"flipped", flip(slice(grid, 2, 1, 4, 2), 1)},
              {"broadcast", broadcast_to(ctx.scalar(true), {3})},
              {"\"é\\\n", vector_of(ctx, {std::numeric_limits<float>::quiet_NaN(), 1e-42F})},
              {"", ctx.scalar(std::numeric_limits<std::uint64_t>::max())}};
  for (int number = 0; number <= static_cast<int>(float64); ++number) {
    const auto dtype = static_cast<DType>(number);
    all[to_string(dtype)] = astype(ctx.arange(3), dtype);
  }
  return all;
}

class TensorFiles : public OnCpu {
 protected:
  const std::string& written(const std::string& bytes) {
    write_file(path, bytes);
    return path;
  }
  Tensor from_npy(const std::string& bytes) { return load_npy_from_bytes(ctx, span_of(bytes)); }
  Tensors from_safetensors(const std::string& bytes) {
    return load_safetensors_from_bytes(ctx, span_of(bytes));
  }

  testing::AssertionResult npy_fails(const std::string& bytes, Words words, Code code = invalid) {
    return is_refused(words, code, [&] { return load_npy(ctx, written(bytes)); });
  }
  testing::AssertionResult safetensors_fails(const std::string& bytes, Words words,
                                             Code code = invalid) {
    return is_refused(words, code, [&] { return load_safetensors(ctx, written(bytes)); });
  }

  [[nodiscard]] std::size_t allocations() const { return ctx.device("CPU").memory().allocations; }

  ScratchFolder folder;
  std::string path = folder / "file";

 private:
  /// With the path, and before any tensor takes memory.
  testing::AssertionResult is_refused(Words words, Code code, const std::function<void()>& load) {
    const std::size_t before = allocations();
    const testing::AssertionResult names_the_cause = fails(code, words, load);
    EXPECT_EQ(allocations(), before);
    return names_the_cause ? fails(code, {path}, load) : names_the_cause;
  }
};

using Npy = TensorFiles;
using Safetensors = TensorFiles;

TEST_F(Npy, EveryTensorComesBackOnEveryTarget) {
  on_each_target([&](AbstractContext& context) {
    for (const auto& [name, tensor] : samples(context)) {
      if (tensor.dtype() == bfloat16) continue;
      save_npy(path, tensor);
      for (const bool shares : {false, true}) {
        const Tensor loaded = load_npy(context, path, {.shares_mapping = shares});
        EXPECT_TRUE(identical(loaded, tensor)) << name;
        EXPECT_EQ(home(loaded), context.devices()[0]->name());
      }
    }
  });
}

TEST_F(Npy, WritesTheBytesThatNumPyDoes) {
  save_npy(path, reshape(ctx.arange(6, float32), {2, 3}));
  EXPECT_EQ(read_file(path), read_file(fixture("plain.npy")));
}

TEST_F(Npy, ReadsFortranOrderAndBigEndian) {
  EXPECT_TRUE(identical(load_npy(ctx, fixture("big_endian_fortran.npy"), {.shares_mapping = true}),
                        reshape(ctx.arange(6, int16), {2, 3})));
  const auto fortran = [&](std::string_view shape, const std::string& data) {
    return from_npy(npy(join("{'descr':'u1','fortran_order':True,'shape':", shape, '}'), data));
  };
  EXPECT_TRUE(holds(fortran("(2,3,2)", "\0\6\2\10\4\12\1\7\3\11\5\13"s),
                    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  EXPECT_TRUE(identical(fortran("()", "\7"), ctx.scalar(std::uint8_t{7})));
  EXPECT_EQ(fortran("(0,3)", "").shape(), Shape(0, 3));
  EXPECT_TRUE(holds(from_npy(npy_of("'>f8'", "(1,)", "\x3f\xf8\0\0\0\0\0\0"s)), {1.5}));
}

TEST_F(Npy, ReadsEveryVersionAndSpellingOfTheHeader) {
  for (const std::string& header :
       {"{'descr': '<f4', 'fortran_order': False, 'shape': (2L,), }\n"s,
        "{u'shape':(2 , ),u'fortran_order':False,u'descr':u'=f4'}"s,
        " { \"descr\" : \"float32\",\n\t\"fortran_order\": False, \"shape\": ( 2,) }"s,
        "{'descr': '<f', 'fortran_order': False, 'shape': (2,)}"s + std::string(60'000, ' ')}) {
    for (const char version : {'\1', '\2', '\3'}) {
      EXPECT_TRUE(identical(from_npy(npy(header, two_floats(), version)), vec({1.5, -2})));
    }
  }
  EXPECT_TRUE(holds(from_npy(npy_of("'<f4'", "()", two_floats())), {1.5})) << "more may follow";
}

TEST_F(Npy, AnyByteButZeroIsTrue) {
  const Tensor mask = load_npy(ctx, written(npy_of("'|b1'", "(3,)", "\0\2\xff"s)), {true});
  EXPECT_TRUE(holds(astype(mask, int32), {0, 1, 1}));
}

TEST_F(Npy, ADTypeThatEitherSideLacksIsNamed) {
  for (const auto& [descr, word] : {std::pair{"'<c8'", "complex dtype '<c8'"},
                                    {"'|O'", "Python object"},
                                    {"'<U3'", "string"},
                                    {"'<f16'", "long double"},
                                    {"'<M8[s]'", "datetime"},
                                    {"''", "unknown"},
                                    {"[('x', '<f4')]", "structured"}}) {
    EXPECT_TRUE(npy_fails(npy_of(descr, "(0,)"), {word}, Code::unimplemented));
  }
  EXPECT_TRUE(
      fails(invalid, {"bfloat16", "astype"}, [&] { save_npy(path, ctx.ones({1}, bfloat16)); }));
}

TEST_F(Npy, ADamagedHeaderIsRefused) {
  EXPECT_TRUE(npy_fails("GIF89a", {"not a .npy file", "GIF89a"}));
  EXPECT_TRUE(npy_fails(npy("{}", "", 4), {"version 4.0"}, Code::unimplemented));
  EXPECT_TRUE(npy_fails("\x93NUMPY\2\0\xff\xff\xff\xff"s, {"4294967295", "limit of 1048576"}));
  EXPECT_TRUE(npy_fails(npy("{'descr': '<f4'}"), {"lacks", "'shape'"}));
  EXPECT_TRUE(npy_fails(npy("{'descr': '<f4', 'descr': '<f8'}"), {"repeated", "'descr'"}));
  EXPECT_TRUE(npy_fails(npy("{'descr"), {"closing quote"}));
  EXPECT_TRUE(npy_fails(npy("{'fortran_order': 1}"), {"True or False"}));
  EXPECT_TRUE(npy_fails(npy_of("'<f4'", "(0,)} {"), {"its end"}));
  EXPECT_TRUE(npy_fails(npy_of("'<f4'", "(1.5,)"), {"damaged", ".5"}));
  EXPECT_TRUE(npy_fails(npy_of("'<f4'", "(-1,)"), {"negative"}));
  EXPECT_TRUE(npy_fails(npy_of("'<f4'", "(99999999999999999999,)"), {"2^63"}));
  EXPECT_TRUE(npy_fails(npy_of("'<f4'", "(4294967296, 4294967296)"), {"2^59"}));
  EXPECT_TRUE(npy_fails(npy_of("'<f4'", "(1,1,1,1,1,1,1,1,1)"), {"at most 8"}));
  EXPECT_TRUE(npy_fails(npy_of("'<f4'", "(1000000000000,)"), {"truncated", "4000000000000"}));
}

TEST_F(Safetensors, EveryTensorComesBackOnEveryTarget) {
  const Metadata metadata{{"format", "pt"}, {"", "\"\n✓"}};
  on_each_target([&](AbstractContext& context) {
    const Tensors saved = samples(context);
    save_safetensors(path, saved, metadata);
    EXPECT_EQ(load_safetensors_metadata(path), metadata);
    for (const bool shares : {false, true}) {
      const Tensors loaded = load_safetensors(context, path, {.shares_mapping = shares});
      ASSERT_EQ(loaded.size(), saved.size());
      for (const auto& [name, tensor] : saved) {
        EXPECT_TRUE(identical(loaded.at(name), tensor)) << name;
        EXPECT_EQ(home(loaded.at(name)), context.devices()[0]->name());
      }
    }
  });
  save_safetensors(path, {});
  EXPECT_TRUE(load_safetensors(ctx, path).empty());
  EXPECT_TRUE(load_safetensors_metadata(path).empty());
}

TEST_F(Safetensors, ReadsWhatTheReferenceLibraryWrote) {
  const std::string bytes = read_file(fixture("mixed.safetensors"));
  const Tensors loaded = from_safetensors(bytes);
  EXPECT_TRUE(identical(loaded.at("weight"), reshape(ctx.arange(6, float32), {2, 3})));
  EXPECT_TRUE(identical(loaded.at("step"), ctx.scalar(std::int64_t{7})));
  EXPECT_TRUE(identical(loaded.at("mask"), ctx.tensor({true, false, true}, {3})));
  EXPECT_EQ(loaded.at("none").spec(), (Spec{float16, {0, 2}}));
  EXPECT_EQ(load_safetensors_metadata_from_bytes(span_of(bytes)), (Metadata{{"format", "np"}}));
}

TEST_F(Safetensors, TheDataMayBeginAtAnyByte) {
  std::string header = '{' + entry("x", "F32", "[2]", "[0,8]") + '}';
  for (; header.size() <= 64; header += ' ') {
    for (const bool shares : {false, true}) {
      const Tensor x =
          load_safetensors(ctx, written(safetensors(header, two_floats())), {shares}).at("x");
      EXPECT_TRUE(holds(x * 2, {3, -4})) << header.size();
      EXPECT_TRUE(detail::is_aligned(x.state().data, float32));
    }
  }
}

TEST_F(Safetensors, AcceptsAnyOrderUnknownFieldsAndNullMetadata) {
  const Tensors loaded = from_safetensors(with_entries(
      join(entry("a", "F32", "[2]", "[1,9]"), ',', entry("hollow", "I64", "[0]", "[3,3]"),
           R"(,"__metadata__":null,"b":{"data_offsets":[0,1],"note":{"shape":[1.5,null,[]]},)",
           R"("shape":[],"dtype":"I8"})"),
      "\xff" + two_floats()));
  EXPECT_TRUE(holds(loaded.at("a"), {1.5, -2}));
  EXPECT_TRUE(holds(loaded.at("b"), {-1}));
  EXPECT_EQ(loaded.at("hollow").size(), 0);
}

TEST_F(Safetensors, ADTypeThatRtLacksIsNamedAndLeavesTheMetadataReadable) {
  const std::string file =
      with_entries(R"("__metadata__":{"a":"b"},)" + entry("w", "F8_E4M3", "[1]", "[0,1]"), "x");
  EXPECT_TRUE(safetensors_fails(file, {"\"w\"", "F8_E4M3"}, Code::unimplemented));
  EXPECT_EQ(load_safetensors_metadata(path).at("a"), "b");
}

TEST_F(Safetensors, EntriesMustFillTheDataExactly) {
  const auto two = [](std::string_view name, std::string_view offsets, std::size_t bytes) {
    return with_entries(
        entry("a", "U8", "[100]", "[0,100]") + ',' + entry(name, "U8", "[100]", offsets),
        std::string(bytes, 'x'));
  };
  EXPECT_EQ(from_safetensors(two("b", "[100,200]", 200)).size(), 2U);
  EXPECT_TRUE(safetensors_fails(two("b", "[99,199]", 199), {"\"b\" overlaps", "\"a\""}));
  EXPECT_TRUE(safetensors_fails(two("b", "[0,100]", 100), {"overlaps"}));
  EXPECT_TRUE(safetensors_fails(two("\\u0061", "[100,200]", 200), {"\"a\" twice"}));
  EXPECT_TRUE(safetensors_fails(two("b", "[101,201]", 201), {"100 to 101", "no tensor"}));
  EXPECT_TRUE(safetensors_fails(two("b", "[100,200]", 203), {"200 to 203", "no tensor"}));
  EXPECT_TRUE(safetensors_fails(two("b", "[100,200]", 199), {"truncated", "\"b\""}));
  EXPECT_TRUE(safetensors_fails(two("b", "[200,100]", 200), {"takes 100 bytes", "[200, 100]"}));
}

TEST_F(Safetensors, ADamagedHeaderIsRefused) {
  for (const auto& [header, words] : std::vector<std::pair<std::string, std::string>>{
           {"", "not valid JSON"},
           {"{} x", "not valid JSON"},
           {"{\"\xff\":{}}", "not valid JSON"},
           {"[]", "header is not a JSON object"},
           {R"({"w":null})", "\"w\" is not a JSON object"},
           {R"({"w":{}})", "needs a dtype"},
           {R"({"w":{"dtype":4}})", R"("dtype" of the tensor "w" is not a string)"},
           {R"({"w":{"shape":[],"shape":[]}})", "twice"},
           {R"({"__metadata__":{"k":1}})", "\"k\" of the metadata is not a string"},
           {R"({"__metadata__":{"k":"","k":""}})", "twice"},
           {R"({"__metadata__":{},"__metadata__":{}})", "twice"},
           {R"({"w":{"x":)" + std::string(100'000, '['), "limit of 16 levels"}}) {
    EXPECT_TRUE(safetensors_fails(safetensors(header), {words}));
  }
  for (const auto& [shape, words] : {std::pair{"[-1]", "list of sizes"},
                                     {"[1.0]", "list of sizes"},
                                     {"[[1]]", "list of sizes"},
                                     {"1", "list of sizes"},
                                     {"[9223372036854775808]", "list of sizes"},
                                     {"[4294967296,4294967296]", "2^59"},
                                     {"[1,1,1,1,1,1,1,1,1]", "limit of 8"}}) {
    EXPECT_TRUE(safetensors_fails(with_entries(entry("w", "U8", shape, "[0,1]"), "x"), {words}));
  }
  EXPECT_TRUE(safetensors_fails(with_entries(entry("w", "U8", "[]", "[0]"), "x"), {"two data_"}));
  EXPECT_TRUE(
      safetensors_fails(std::string(9, '\xff'), {"not a safetensors", "limit of 100000000"}));
}

TEST_F(Safetensors, ASizeThatLooksLikeAnotherFormatIsStillASize) {
  constexpr std::size_t gzip_signature = 0x088b1f;
  EXPECT_TRUE(from_safetensors(safetensors("{}" + std::string(gzip_signature - 2, ' '))).empty());
}

TEST_F(TensorFiles, EveryTruncationIsRefused) {
  const std::string array = read_file(fixture("plain.npy"));
  for (std::size_t size = 1; size < array.size(); ++size) {
    EXPECT_TRUE(npy_fails(array.substr(0, size), {"truncated"})) << size;
  }
  const std::string named = read_file(fixture("mixed.safetensors"));
  for (std::size_t size = 1; size < named.size(); ++size) {
    EXPECT_TRUE(safetensors_fails(named.substr(0, size), {"truncated"})) << size;
  }
}

TEST_F(TensorFiles, WellKnownWrongFilesAreNamed) {
  for (const auto& [bytes, words] :
       {std::pair{""s, "empty"},
        {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"},
        {"\n<!DOCTYPE html><html>", "HTML"},
        {"PK\3\4\0\0\x08\x08\0\0"s, "zip"},
        {"\x1f\x8b\x08\0\0\0\0\0\0\3"s, "gzip"}}) {
    EXPECT_TRUE(npy_fails(bytes, {words}));
    EXPECT_TRUE(safetensors_fails(bytes, {words}));
  }
  EXPECT_TRUE(fails(Code::not_found, {"absent"}, [&] { return load_npy(ctx, folder / "absent"); }));
  EXPECT_TRUE(fails(invalid, {"regular"}, [&] { return load_safetensors(ctx, folder.path()); }));
}

TEST_F(TensorFiles, ALargeTensorIsCopiedWholeAndOutlivesAnyChangeToItsFile) {
  const Tensor large = ctx.arange((9 << 20) / 4 + 3, int32);
  save_npy(path, large);
  const ContextPtr far = make_without_cpu();
  const std::vector loaded{load_npy(ctx, path), load_npy(*far, path)};
  write_file(path, "short");
  for (const Tensor& each : loaded) {
    EXPECT_TRUE(each.to_vector<std::int32_t>() == large.to_vector<std::int32_t>());
  }
}

TEST_F(TensorFiles, ASharedMappingTakesNoMemoryAndOutlivesTheFile) {
  const Tensors saved{{"a", ctx.ones({101}, int8)}, {"b", ctx.arange(100)}};
  const std::size_t before = allocations();
  save_safetensors(path, saved);
  const Variable b(load_safetensors(ctx, path, {.shares_mapping = true}).at("b"));
  EXPECT_EQ(allocations(), before);
  save_safetensors(path, {});
  std::filesystem::remove(path);
  jit(ctx, [&] { b.assign(b + 1); })();
  EXPECT_TRUE(identical(b, saved.at("b") + 1));
}

TEST_F(TensorFiles, ASaveThatFailsLeavesTheOldFile) {
  write_file(path, "old");
  const Tensor x = vec({1});
  EXPECT_TRUE(fails(invalid, {"reserved"}, [&] { save_safetensors(path, {{"__metadata__", x}}); }));
  EXPECT_TRUE(fails(invalid, {"UTF-8"}, [&] { save_safetensors(path, {{"\xff", x}}); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {path, "\"w\""},
                    [&] { save_safetensors(path, {{"w", Tensor()}}); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"traced"},
                    [&] { jit([&](const Tensor& traced) { save_npy(path, traced); })(x); }));
  EXPECT_EQ(read_file(path), "old");
  EXPECT_TRUE(folder.files(".tmp").empty());
}

TEST_F(TensorFiles, ATensorLoadedInsideJitIsAConstant) {
  const auto add = jit([&](const Tensor& x) {
    const Tensor loaded = load_npy(ctx, fixture("big_endian_fortran.npy"));
    EXPECT_FALSE(loaded.is_traced());
    return x + loaded;
  });
  EXPECT_TRUE(holds(add(ctx.scalar(std::int16_t{1})), {1, 2, 3, 4, 5, 6}));
}

}  // namespace
}  // namespace rt::test
