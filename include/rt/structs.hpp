#pragma once

/// Lets a struct be an argument or a result of `jit`, `grad`, `scan` and the rest, once it is
/// declared with BOOST_HANA_DEFINE_STRUCT or BOOST_HANA_ADAPT_STRUCT. Include this before that use.

#include <boost/hana/accessors.hpp>
#include <boost/hana/adapt_struct.hpp>   // IWYU pragma: export
#include <boost/hana/define_struct.hpp>  // IWYU pragma: export
#include <boost/hana/for_each.hpp>
#include <boost/hana/second.hpp>

#include <rt/core/tree.hpp>

namespace rt::detail {

template <class T>
  requires(boost::hana::Struct<T>::value)
struct Members<T> {
  static constexpr bool is_adapted = true;

  template <class Value, class Visit>
  static void for_each(Value& value, const Visit& visit) {
    boost::hana::for_each(boost::hana::accessors<T>(),
                          [&](const auto& member) { visit(boost::hana::second(member)(value)); });
  }
};

}  // namespace rt::detail
