#include "support/checks.hpp"

#include <string>
#include <thread>

#include "support/array.hpp"

namespace rt::test {
namespace {

testing::AssertionResult verdict(const std::string& fault) {
  return fault.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << fault;
}

}  // namespace

Tensor vector_of(AbstractContext& context, const Floats& values) {
  return context.tensor(values, {values.size()});
}

testing::AssertionResult holds(const Tensor& tensor, std::initializer_list<double> values) {
  const Array actual = download(tensor);
  const Array flat{float64, {actual.values.size()}, actual.values};
  const Array expected{float64, {values.size()}, {values.begin(), values.end()}};
  const std::string fault = mismatch(flat, {expected}, {.ignores_sign_of_zero = true});
  return verdict(fault.empty() ? fault : "it is " + to_string(tensor));
}

testing::AssertionResult identical(const Tensor& actual, const Tensor& expected) {
  return verdict(mismatch(download(actual), {download(expected)}));
}

testing::AssertionResult mentions(std::string_view text, Words words) {
  for (const std::string_view word : words) {
    if (!text.contains(word)) {
      return verdict(detail::join('"', word, "\" is missing from: ", text));
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult fails(Code code, Words words, const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    if (error.code() == code) return mentions(error.what(), words);
    return verdict(detail::join("the code is ", static_cast<int>(error.code()), " and not ",
                                static_cast<int>(code), ": ", error.what()));
  }
  return verdict("nothing was thrown");
}

void on_each_target(const std::function<void(AbstractContext&)>& test, Settings settings) {
  for (const Target& target : targets()) {
    SCOPED_TRACE(target.name);
    test(*target.make(settings));
  }
}

void in_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::thread> threads;
  threads.reserve(static_cast<std::size_t>(count));
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace rt::test
