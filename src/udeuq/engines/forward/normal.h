// The normal equations of a batch of fits, packed as `normal.py` describes. It knows no model.
//
// XLA's products and LAPACK's factorisation are several times slower at these sizes. They cannot
// know that most of a Jacobian is zero, or skip a fit that has ended, which is marked by NaN.
#pragma once
#include "compiler/ffi.h"
#include "native/batch.h"

// A call costs little beside such a loop, and a copy at each call is slow to compile.
#define SHARED NOINLINE inline

namespace udeuq {

// Which free values there are: `shared` ones, and then `own` ones for each subject in turn. Each
// has a line of the curvature. Each shared value has a tangent, and so has each of one subject's.
struct Arrow {
  int64_t shared, own, subjects, tangents, lines;
  const double *places, *of_row;  // each line's place in a free vector, and each row's subject

  NOINLINE explicit Arrow(const XLA_FFI_CallFrame* frame) {
    const double* x = options_of(frame);
    shared = x[0], own = x[1], subjects = x[2];
    tangents = shared + own, lines = shared + subjects * own;
    places = x + 3, of_row = places + lines;
  }
  int64_t place(int64_t line) const { return places[line]; }
  // Returns the first line of a row's subject.
  int64_t line_of(int64_t row) const { return shared + own * int64_t(of_row[row]); }
};

INLINE void store(double* to, V x) { std::memcpy(to, &x, sizeof(V)); }

// Fills y[size] with zeros, and returns true; but with NaN if x[count] holds one.
SHARED bool begin_sums(const double* x, int64_t count, double* y, int64_t size) {
  const bool skipped = has_nan(x, count);
  std::memset(y, skipped ? 0xff : 0, sizeof(double) * size);
  return !skipped;
}

INLINE bool is_zero(const double* x, int64_t count) {
  Mask found{};
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) found |= unaligned(x + i) != 0;
  for (; i < count; ++i)
    if (x[i] != 0) return false;
  return !any(found);
}

SHARED void add_scaled(double* __restrict sum, double factor, const double* x, int64_t count) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES)
    store(sum + i, unaligned(sum + i) + factor * unaligned(x + i));
  for (; i < count; ++i) sum[i] += factor * x[i];
}

SHARED double dot(const double* a, const double* b, int64_t count) {
  V sums{};
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) sums += unaligned(a + i) * unaligned(b + i);
  double sum = sum_of_lanes(&sums);
  for (; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// Fills [i, i + B) by [j, j + B) of the first `dim` rows times their transpose, from their first
// `length` columns. The lines of `square` are `pitch` apart.
template <int B>
INLINE void square_block(const double* rows, int64_t stride, int64_t dim, int64_t i, int64_t j,
                         int64_t length, double* square, int64_t pitch) {
  const double *left[B], *right[B];
  const auto row = [&](int64_t at) { return at < dim ? at : dim - 1; };
  UNROLL for (int a = 0; a < B; ++a)
    left[a] = rows + row(i + a) * stride, right[a] = rows + row(j + a) * stride;
  V sum[B][B] = {};
  for (int64_t k = 0; k < length; k += LANES)
    UNROLL for (int a = 0; a < B; ++a)
      UNROLL for (int b = 0; b < B; ++b)
        sum[a][b] += unaligned(left[a] + k) * unaligned(right[b] + k);
  double sums[B][B];
  UNROLL for (int a = 0; a < B; ++a) UNROLL for (int b = 0; b < B; ++b)
    sums[a][b] = sum_of_lanes(&sum[a][b]);
  for (int a = 0; a < B && i + a < dim; ++a)
    for (int b = 0; b < B && j + b < dim; ++b)
      square[(i + a) * pitch + j + b] = square[(j + b) * pitch + i + a] = sums[a][b];
}

// Fills sums[row] with the sum over the arguments of factors[argument][row] times the same of `x`.
SHARED void weigh(const double* factors, const double* x, int64_t rows, int64_t size,
                  double* sums) {
  int64_t r = 0;
  for (; r + LANES <= rows; r += LANES) {
    V sum{};
    for (int64_t at = r; at < size; at += rows)
      sum += op_scale(unaligned(factors + at), unaligned(x + at));
    store(sums + r, sum);
  }
  for (; r < rows; ++r) {
    sums[r] = 0;
    for (int64_t at = r; at < size; at += rows)
      if (factors[at] != 0) sums[r] += factors[at] * x[at];
  }
}

// Arguments: jacobian[tangent][argument][row], roots[residual][argument][row],
// scores[argument][row], and the old slopes and curvature, which the results overwrite.
// Results: slopes[tangent][residual and row], curvature[line][tangent] and gradient[dim].
// Where a root or a score is zero, the Jacobian may hold anything. If a score is NaN or the
// gradient overflows, the gradient holds NaN, and the rest is left as it was.
template <class>
void square(XLA_FFI_CallFrame* frame) {
  const Buffer<> jacobians(frame->args.args[0]), roots(frame->args.args[1]),
      scores(frame->args.args[2]), all_slopes(frame->rets.rets[0]), curvatures(frame->rets.rets[1]),
      gradients(frame->rets.rets[2]);
  const Arrow arrow(frame);
  const int64_t shared = arrow.shared, tangents = arrow.tangents, dim = gradients.last;
  const int64_t rows = scores.last, size = all_slopes.last, stride = (size / LANES + 1) * LANES;
  constexpr int B = LANES == 8 ? 4 : 3;  // as many as the registers hold
  List<double> weighted;
  List<int64_t> extent;  // of each block of rows: all after it is zero
  double* padded = reinterpret_cast<double*>(scratch(tangents * stride / LANES));
  for (int64_t i = 1; i <= tangents; ++i) store(padded + i * stride - LANES, V{});
  weighted.resize(rows + LANES), extent.resize(tangents / B + 1);
  for (int64_t fit = 0; fit < gradients.size / dim; ++fit) {
    const double *root = roots.data + fit * size / rows * size, *score = scores.data + fit * size;
    double* curvature = curvatures.data + fit * arrow.lines * tangents;
    double* gradient = gradients.data + fit * dim;
    double* slopes = all_slopes.data + fit * tangents * size;
    const double* jacobian = jacobians.data + fit * tangents * size;
    if (!begin_sums(score, size, gradient, dim)) continue;
    for (int64_t i = 0; i < tangents; ++i) {
      weigh(score, jacobian + i * size, rows, size, weighted.begin());
      if (i < shared) {
        V sum{};
        for (int64_t r = 0; r < rows; r += LANES) sum += unaligned(weighted.begin() + r);
        gradient[arrow.place(i)] = sum_of_lanes(&sum);
      } else {
        for (int64_t r = 0; r < rows; ++r)
          gradient[arrow.place(arrow.line_of(r) + i - shared)] += weighted[r];
      }
    }
    if (!(dot(gradient, gradient, dim) < 1e300)) {
      gradient[0] = NOT_A_NUMBER;
      continue;
    }
    if (arrow.own) zero_bytes(curvature, sizeof(double) * arrow.lines * tangents);
    zero_bytes(extent.begin(), sizeof(int64_t) * extent.size);
    for (int64_t i = 0; i < tangents; ++i, jacobian += size) {
      double* out = padded + i * stride;
      for (int64_t at = 0; at < size; at += rows)
        weigh(root + at / rows * size, jacobian, rows, size, out + at);
      copy_bytes(slopes + i * size, out, sizeof(double) * size);
      if (i >= shared) continue;
      int64_t end = (size + LANES - 1) / LANES * LANES;
      while (end > extent[i / B] && !any(unaligned(out + end - LANES) != 0)) end -= LANES;
      extent[i / B] = end;
    }
    for (int64_t i = 0; i < shared; i += B)
      for (int64_t j = 0; j <= i; j += B) {
        const int64_t length = extent[i / B] < extent[j / B] ? extent[i / B] : extent[j / B];
        square_block<B>(padded, stride, shared, i, j, length, curvature, tangents);
      }
    for (int64_t k = 0; k < arrow.own; ++k)
      for (int64_t at = 0; at < size; ++at) {
        const double slope = padded[(shared + k) * stride + at];
        if (slope == 0) continue;
        double* line = curvature + (arrow.line_of(at % rows) + k) * tangents;
        for (int64_t i = 0; i < tangents; ++i) line[i] += slope * padded[i * stride + at];
      }
  }
}

// Calls `use(fit, x, y)` for each fit whose last argument `x` holds no NaN, with its result `y` at
// zero. The results of the others are NaN.
template <class Use>
INLINE void each_fit(XLA_FFI_CallFrame* frame, Use use) {
  const Buffer<> x(frame->args.args[frame->args.size - 1]), y(frame->rets.rets[0]);
  for (int64_t fit = 0; fit < y.size / y.last; ++fit) {
    double *given = x.data + fit * x.last, *sums = y.data + fit * y.last;
    if (begin_sums(given, x.last, sums, y.last)) use(fit, given, sums);
  }
}

// Arguments: the curvature and a vector [dim]. Result: their product.
template <class>
void multiply(XLA_FFI_CallFrame* frame) {
  const Arrow arrow(frame);
  const int64_t shared = arrow.shared, tangents = arrow.tangents;
  List<double> packed, sums;
  packed.resize(tangents), sums.resize(shared);
  each_fit(frame, [&](int64_t fit, const double* x, double* y) {
    const double* curvature = Buffer<>(frame->args.args[0]).data + fit * arrow.lines * tangents;
    for (int64_t i = 0; i < shared; ++i) packed[i] = x[arrow.place(i)];
    for (int64_t i = 0; i < shared; ++i)
      sums[i] = dot(curvature + i * tangents, packed.begin(), shared);
    for (int64_t first = shared; first < arrow.lines; first += arrow.own) {
      for (int64_t k = 0; k < arrow.own; ++k) packed[shared + k] = x[arrow.place(first + k)];
      for (int64_t k = 0; k < arrow.own; ++k) {
        const double* line = curvature + (first + k) * tangents;
        y[arrow.place(first + k)] = dot(line, packed.begin(), tangents);
        add_scaled(sums.begin(), packed[shared + k], line, shared);
      }
    }
    for (int64_t i = 0; i < shared; ++i) y[arrow.place(i)] = sums[i];
  });
}

// Arguments: the slopes and a vector [residual and row]. Result: their product [dim].
template <class>
void pull(XLA_FFI_CallFrame* frame) {
  const Arrow arrow(frame);
  const Buffer<> all_slopes(frame->args.args[0]);
  const int64_t size = all_slopes.last;
  const int64_t rows = static_cast<XLA_FFI_Array*>(frame->attrs.attrs[0])->size - 3 - arrow.lines;
  each_fit(frame, [&](int64_t fit, const double* x, double* y) {
    const double* slopes = all_slopes.data + fit * arrow.tangents * size;
    for (int64_t i = 0; i < arrow.shared; ++i, slopes += size)
      y[arrow.place(i)] = dot(slopes, x, size);
    for (int64_t k = 0; k < arrow.own; ++k, slopes += size)
      for (int64_t first = 0; first < size; first += rows)
        for (int64_t r = 0; r < rows; ++r)
          y[arrow.place(arrow.line_of(r) + k)] += slopes[first + r] * x[first + r];
  });
}

// Solves damped normal equations by the factorisation U'U. The subjects' lines are eliminated
// first, which leaves the Schur complement on the shared ones: the work is linear in the subjects.
class Cholesky {
  static constexpr int ROWS = 4, CHUNK = 2 * LANES;
  const Arrow& arrow;
  // Rows of U: first the subjects' and then the shared ones. They hold the shared columns, and then
  // the right-hand side. `inner` has the subjects' own columns.
  const int64_t shared, own, private_lines, stride;
  double *upper, *inner, *inverses, *solution;

  // Makes a row of U from what the earlier rows have left. An infinite pivot gives zeros.
  NOINLINE double scale(int64_t row, int64_t from, double pivot) {
    const double inverse = inverses[row] = 1 / __builtin_sqrt(pivot);
    for (double* x = upper + row * stride + from; x < upper + (row + 1) * stride; x += LANES)
      store(x, inverse * unaligned(x));
    return inverse;
  }

  void eliminate_subjects(const double* curvature, const double* added) {
    for (int64_t row = 0; row < private_lines; ++row) {
      const int64_t k = row % own;
      double* block = inner + row * own;
      copy_bytes(block, curvature + (shared + row) * arrow.tangents + shared, sizeof(double) * own);
      for (int64_t before = row - k; before < row; ++before) {
        const double factor = -inner[before * own + k];
        add_scaled(upper + row * stride, factor, upper + before * stride, stride);
        for (int64_t j = k; j < own; ++j) block[j] += factor * inner[before * own + j];
      }
      const double inverse = scale(row, 0, block[k] + added[arrow.place(shared + row)]);
      for (int64_t j = k + 1; j < own; ++j) block[j] *= inverse;
    }
  }

  void eliminate_shared(const double* added) {
    for (int64_t i = 0; i < shared; i += ROWS) {
      double* const block = upper + (private_lines + i) * stride;
      const int64_t from = i / CHUNK * CHUNK;
      for (int64_t j = from; j < stride; j += CHUNK) {
        V sum[ROWS][2];
        UNROLL for (int a = 0; a < ROWS; ++a)
          UNROLL for (int b = 0; b < 2; ++b)
            sum[a][b] = unaligned(block + a * stride + j + b * LANES);
        for (const double* row = upper; row != block; row += stride)
          UNROLL for (int a = 0; a < ROWS; ++a)
            UNROLL for (int b = 0; b < 2; ++b)
              sum[a][b] -= row[i + a] * unaligned(row + j + b * LANES);
        UNROLL for (int a = 0; a < ROWS; ++a)
          UNROLL for (int b = 0; b < 2; ++b) store(block + a * stride + j + b * LANES, sum[a][b]);
      }
      for (int64_t a = 0; a < ROWS && i + a < shared; ++a) {
        double* row = block + a * stride;
        for (const double* before = block; before != row; before += stride)
          add_scaled(row + from, -before[i + a], before + from, stride - from);
        scale(private_lines + i + a, from, row[i + a] + added[arrow.place(i + a)]);
        for (int64_t j = from; j <= i + a; ++j) row[j] = 0;
      }
    }
  }

 public:
  explicit Cholesky(const Arrow& arrow)
      : arrow(arrow), shared(arrow.shared), own(arrow.own), private_lines(arrow.lines - shared),
        stride((shared / CHUNK + 1) * CHUNK) {
    const int64_t rows = arrow.lines + ROWS, size = rows * (stride + own + 1) + stride;
    upper = reinterpret_cast<double*>(scratch(size / LANES + 1));
    zero_bytes(upper, sizeof(double) * size);
    solution = upper + rows * stride, inverses = solution + stride, inner = inverses + rows;
  }

  // Fills y with the solution for the right-hand side x, once `added` is on the diagonal.
  void solve(const double* curvature, const double* added, const double* x, double* y) {
    for (int64_t line = 0; line < arrow.lines; ++line) {
      double* row = upper + (line < shared ? private_lines + line : line - shared) * stride;
      store(row + stride - CHUNK, V{}), store(row + stride - LANES, V{});
      copy_bytes(row, curvature + line * arrow.tangents, sizeof(double) * shared);
      row[shared] = x[arrow.place(line)];
    }
    eliminate_subjects(curvature, added);
    eliminate_shared(added);
    zero_bytes(solution, sizeof(double) * stride);
    const auto remainder = [&](int64_t row, int64_t from) {
      const double* entries = upper + row * stride;
      return entries[shared] - dot(entries + from, solution + from, stride - from);
    };
    for (int64_t i = shared; i--;) {
      const int64_t row = private_lines + i;
      y[arrow.place(i)] = solution[i] = inverses[row] * remainder(row, i / CHUNK * CHUNK);
    }
    for (int64_t row = private_lines; row--;) {
      double sum = remainder(row, 0);
      for (int64_t k = row % own, j = k + 1; j < own; ++j)
        sum -= inner[row * own + j] * y[arrow.place(shared + row - k + j)];
      y[arrow.place(shared + row)] = inverses[row] * sum;
    }
  }
};

// Arguments: the curvature, what is added to its diagonal [dim], and a right-hand side [dim].
// Result: the solution, which is zero where infinity is added.
template <class>
void solve(XLA_FFI_CallFrame* frame) {
  const Arrow arrow(frame);
  const Buffer<> curvatures(frame->args.args[0]), added(frame->args.args[1]);
  Cholesky cholesky(arrow);
  each_fit(frame, [&](int64_t fit, const double* x, double* y) {
    const double* curvature = curvatures.data + fit * arrow.lines * arrow.tangents;
    cholesky.solve(curvature, added.data + fit * added.last, x, y);
  });
}

}  // namespace udeuq
