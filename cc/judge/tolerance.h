// The tolerance of one number: the largest allowance that applies to it.
// judge/tolerance/allowances.py and docs/method.md describe each allowance.
#ifndef CC_JUDGE_TOLERANCE_H_
#define CC_JUDGE_TOLERANCE_H_

#include <cstdint>

#include "cc/judge/numbers.h"

namespace mujoco_parity::judge {

inline constexpr double kEpsilon = std::numeric_limits<float>::epsilon();
// a backend may be off by this many times the largest change among the shadows
inline constexpr double kSafety = 8;
// the share of a field's scale past which a change is no longer called rounding
inline constexpr double kMostNoise = 0.01;
// float32 flushes numbers below this to zero, and MuJoCo clamps at 1e-15
inline constexpr double kTiny = 1e-14;
// the most samples of a shadow, for a state that still fails
inline constexpr int kMostSamples = 24;

// The first codes of allowances.ALL.
enum class Allowance : int8_t {
  kRounding,
  kEmulatedShadow,
  kNativeShadow,
  kTable,
  kSolverStop,
  kSolverDrift,
  kUnseenSolve,
  kHistoryClock,
  kConvexSearch,
  kParallelCapsules,
  kNearCenters,
  kTurnedNormal,
  kContactThreshold,
};

struct Tolerance {
  double size = 0;
  double noise = 0;  // the largest change that a shadow has shown, uncapped
  Allowance source = Allowance::kRounding;

  // An allowance that is NaN allows nothing.
  void Allow(Allowance allowance, double room) {
    source = room > size ? allowance : source;
    size = std::isnan(size) ? room : std::max(size, room);
  }

  // Allows for a number that rounding was seen to move.
  void Widen(double moved, double cap,
             Allowance allowance = Allowance::kEmulatedShadow) {
    noise = Max(noise, moved);
    Allow(allowance, Min(kSafety * moved, cap));
  }

  // Whether a difference is too large, yet finite. No shadow can excuse a NaN.
  bool IsExceededBy(double difference) const {
    return difference > size && difference / size < kInfinity;
  }
};

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_TOLERANCE_H_
