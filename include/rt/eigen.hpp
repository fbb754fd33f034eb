#pragma once

/// Shares memory with Eigen's matrices and arrays, both ways. See docs/interop.md.

#include <bit>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include <Eigen/Core>

#include <rt/interop.hpp>  // IWYU pragma: export

namespace rt {
namespace detail::eigen {

template <class Scalar>
constexpr DType dtype_for() {
  if constexpr (std::is_same_v<Scalar, Eigen::half>) {
    return float16;
  } else if constexpr (std::is_same_v<Scalar, Eigen::bfloat16>) {
    return bfloat16;
  } else {
    return dtype_of<Scalar>();
  }
}

template <class T>
constexpr bool is_map = false;
template <class Plain, int Options, class Stride>
constexpr bool is_map<Eigen::Map<Plain, Options, Stride>> = true;

/// `matrix` has its elements in memory. It is constant if there is a keeper.
template <class Matrix>
Tensor borrow_matrix(AbstractContext& context, const Matrix& matrix,
                     std::shared_ptr<const void> keeper) {
  constexpr bool is_vector = Matrix::IsVectorAtCompileTime != 0;
  const Shape shape = is_vector ? Shape{matrix.size()} : Shape{matrix.rows(), matrix.cols()};
  const BorrowOptions options{.strides = is_vector
                                             ? Strides{matrix.innerStride()}
                                             : Strides{matrix.rowStride(), matrix.colStride()},
                              .is_constant = keeper != nullptr};
  return borrow(context, matrix.data(), {dtype_for<typename Matrix::Scalar>(), shape}, options,
                std::move(keeper));
}

using AnyStride = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;

inline bool fits(std::int64_t size, int most, int exact) {
  return (exact == Eigen::Dynamic || size == exact) && (most == Eigen::Dynamic || size <= most);
}

/// The elements of a host tensor, with a stride for rows and one for columns.
template <class Matrix>
Layout checked_layout(const Tensor& value) {
  Layout layout{value.shape(), value.state().strides};
  if (Matrix::IsVectorAtCompileTime != 0 && value.rank() == 1) {
    const Shape shape =
        Matrix::ColsAtCompileTime == 1 ? Shape{value.size(), 1} : Shape{1, value.size()};
    layout = {shape, Strides::filled(2, layout.strides[0])};
  }
  if (layout.shape.rank() != 2 ||
      !fits(layout.shape[0], Matrix::MaxRowsAtCompileTime, Matrix::RowsAtCompileTime) ||
      !fits(layout.shape[1], Matrix::MaxColsAtCompileTime, Matrix::ColsAtCompileTime)) {
    fail(Code::invalid_argument, "to_eigen: the shape ", value.shape(),
         " does not suit a matrix of ",
         Shape{int{Matrix::RowsAtCompileTime}, int{Matrix::ColsAtCompileTime}},
         ", where -1 is any size; reshape it first");
  }
  return layout;
}

}  // namespace detail::eigen

/// A tensor on the CPU, of rank 1 for a vector type and otherwise 2. It borrows a named matrix,
/// block or `Ref`, and any `Map`. It owns all else: a matrix that is moved in, and the value of an
/// expression or of a temporary block, which may be part of a temporary matrix.
template <class Expression, class Type = std::remove_cvref_t<Expression>>
  requires requires { typename Type::PlainObject; }
[[nodiscard]] Tensor from_eigen(AbstractContext& context, Expression&& expression) {
  constexpr bool is_in_memory = (Type::Flags & Eigen::DirectAccessBit) != 0;
  if constexpr (is_in_memory &&
                (std::is_lvalue_reference_v<Expression> || detail::eigen::is_map<Type>)) {
    return detail::eigen::borrow_matrix(context, expression, nullptr);
  } else {
    const auto owned =
        std::make_shared<typename Type::PlainObject>(std::forward<Expression>(expression));
    return detail::eigen::borrow_matrix(context, *owned, owned);
  }
}

/// A read-only `Eigen::Map` of a host tensor, which it keeps alive.
template <class Matrix>
class EigenMap : public Eigen::Map<const Matrix, Eigen::Unaligned, detail::eigen::AnyStride> {
 public:
  using Map = Eigen::Map<const Matrix, Eigen::Unaligned, detail::eigen::AnyStride>;

  /// The scalar must match the dtype. The tensor has rank 2, or 1 for a vector type.
  explicit EigenMap(const Tensor& x) : EigenMap(with_positive_strides(x), {}) {}

 private:
  struct Ready {};

  EigenMap(Tensor value, Ready /*tag*/) : Map(map_of(value)), tensor_(std::move(value)) {}

  static Tensor with_positive_strides(const Tensor& x) {
    const Tensor value =
        detail::readable("to_eigen", x, detail::eigen::dtype_for<typename Matrix::Scalar>());
    return detail::has_stride_below(1, value) ? detail::dense_copy(value) : value;
  }

  static Map map_of(const Tensor& value) {
    const detail::Layout layout = detail::eigen::checked_layout<Matrix>(value);
    const int inner = Matrix::IsRowMajor ? 1 : 0;
    return {std::bit_cast<const typename Matrix::Scalar*>(value.state().data),
            layout.shape[0],
            layout.shape[1],
            {layout.strides[1 - inner], layout.strides[inner]}};
  }

  Tensor tensor_;
};

/// As in `to_eigen<Eigen::MatrixXf>(x)`. Either storage order maps any tensor; only one that is
/// broadcast or flipped is copied, since `Eigen::Ref` takes a stride of 0 for the default.
template <class Matrix>
[[nodiscard]] EigenMap<Matrix> to_eigen(const Tensor& x) {
  return EigenMap<Matrix>(x);
}

}  // namespace rt
