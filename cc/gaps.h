// The inner loops of comparing batches. judge/tolerance/gaps.py has them in
// NumPy.
#ifndef CC_GAPS_H_
#define CC_GAPS_H_

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace mujoco_parity {

// Writes the largest |value - reference| of each of `count` runs of `width`
// numbers. A value that is not finite counts as `bad`; otherwise a reference
// that is not finite counts as 0. A null `reference` is all zeros.
inline void Gaps(const double* value, const double* reference, size_t count,
                 size_t width, double bad, double* out) {
  for (size_t run = 0; run < count; ++run) {
    double largest = 0;
    for (size_t i = run * width; i < (run + 1) * width; ++i) {
      double gap = std::abs(value[i] - (reference ? reference[i] : 0));
      if (!std::isfinite(gap)) gap = std::isfinite(value[i]) ? 0 : bad;
      largest = std::max(largest, gap);
    }
    out[run] = largest;
  }
}

// Writes value + pattern * size for one row; a null `size` is all ones.
inline void Nudge(const double* value, const double* size,
                  const double* pattern, size_t width, double* out) {
  for (size_t i = 0; i < width; ++i) {
    out[i] = value[i] + pattern[i] * (size ? size[i] : 1);
  }
}

}  // namespace mujoco_parity

#endif  // CC_GAPS_H_
