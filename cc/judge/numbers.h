// Arithmetic on one state's arrays.
#ifndef CC_JUDGE_NUMBERS_H_
#define CC_JUDGE_NUMBERS_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <vector>

namespace mujoco_parity::judge {

using Numbers = std::vector<double>;
using Ints = std::vector<int>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Unlike std::max and std::fmax, these give NaN if either number is NaN.
inline double Max(double a, double b) { return b != b ? b : std::max(a, b); }
inline double Min(double a, double b) { return b != b ? b : std::min(a, b); }
inline double Clip(double x, double low, double high) {
  return Min(Max(x, low), high);
}

inline bool AllFinite(const double* values, size_t count) {
  return std::all_of(values, values + count,
                     [](double each) { return std::isfinite(each); });
}

// Returns the largest absolute value.
inline double Largest(const double* values, size_t count) {
  double largest = 0, sum = 0;
  for (size_t i = 0; i < count; ++i) {
    largest = std::max(largest, std::abs(values[i]));
    sum += std::abs(values[i]);
  }
  return std::isnan(sum) ? NAN : largest;
}
inline double Largest(const Numbers& values) {
  return Largest(values.data(), values.size());
}

// Returns function(0), ..., function(count - 1).
template <typename Function>
Numbers Each(size_t count, Function function) {
  Numbers result(count);
  for (size_t i = 0; i < count; ++i) result[i] = function(i);
  return result;
}

inline Numbers Abs(Numbers values) {
  for (double& value : values) value = std::abs(value);
  return values;
}

// Gives each value the largest in its run of equal `groups`.
inline Numbers PooledBy(Numbers values, const Ints& groups) {
  for (size_t begin = 0, end; begin < values.size(); begin = end) {
    double largest = values[begin];
    for (end = begin + 1; end < values.size() && groups[end] == groups[begin];
         ++end) {
      largest = Max(largest, values[end]);
    }
    std::fill(values.begin() + begin, values.begin() + end, largest);
  }
  return values;
}

// Returns the largest |value - reference| of `count` numbers. A value that is
// not finite counts as `bad`; otherwise a reference that is not counts as 0.
inline double Gap(const double* value, const double* reference, size_t count,
                  double bad) {
  // Nearly all numbers are finite, and one sum shows that without a branch
  // each.
  double largest = 0, sum = 0;
  for (size_t i = 0; i < count; ++i) {
    const double gap = std::abs(value[i] - reference[i]);
    largest = std::max(largest, gap);
    sum += gap;
  }
  if (sum < kInfinity) return largest;
  largest = 0;
  for (size_t i = 0; i < count; ++i) {
    const double gap = std::abs(value[i] - reference[i]);
    if (gap < kInfinity) largest = std::max(largest, gap);
    if (!std::isfinite(value[i])) largest = std::max(largest, bad);
  }
  return largest;
}

// How far a backend is from the reference. Nothing excuses its NaN.
inline double Difference(const double* value, const double* reference,
                         size_t count = 1) {
  return Gap(value, reference, count, kInfinity);
}

// How far a shadow is from the reference. Its NaN shows nothing.
inline double Spread(const double* sample, const double* reference,
                     size_t count = 1) {
  return Gap(sample, reference, count, 0);
}

// Returns the largest absolute value that is finite.
inline double Size(const double* values, size_t count = 1) {
  double largest = 0;  // std::max keeps it if the other is NaN
  for (size_t i = 0; i < count; ++i) {
    largest = std::max(largest, std::abs(values[i]));
  }
  if (largest < kInfinity) return largest;
  largest = 0;
  for (size_t i = 0; i < count; ++i) {
    if (std::isfinite(values[i]))
      largest = std::max(largest, std::abs(values[i]));
  }
  return largest;
}

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_NUMBERS_H_
