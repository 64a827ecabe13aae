// The outcome of comparing one field; core/ledger.py describes its parts.
#ifndef CC_JUDGE_ACCOUNT_H_
#define CC_JUDGE_ACCOUNT_H_

#include <cstdint>
#include <vector>

#include "cc/judge/tolerance.h"

namespace mujoco_parity::judge {

// Those of ledger.Doubt that arise here.
enum class Doubt : int8_t {
  kNone = 0,
  kIllConditioned = 1,
  kThreshold = 2,
  kDisclaimed = 3,
  kUnbalanced = 6,
};

// One number that is out of tolerance.
struct Excess {
  int64_t state = 0, element = 0;
  int32_t column = 0;
  double reference = 0, value = 0, error = 0;
  float tolerance = 0;
  Allowance allowance = Allowance::kRounding;
  Doubt doubt = Doubt::kNone;
};

// One field in one state.
struct Account {
  double error = 0;  // the largest difference over its tolerance
  Allowance allowance = Allowance::kRounding;
  std::vector<Excess> excess;

  // Enters a number. If it is out of tolerance, returns its Excess, in which
  // the caller says what number it is.
  Excess* Enter(double difference, const Tolerance& tolerance) {
    const double own = difference / tolerance.size;
    // without branches, which would be hard to predict
    allowance = own >= error ? tolerance.source : allowance;
    error = Max(error, own);
    return own > 1 ? &Exceed(difference, tolerance) : nullptr;
  }

  // Marks the field as not compared.
  void Drop() {
    error = NAN;
    excess.clear();
  }

 private:
  Excess& Exceed(double difference, const Tolerance& tolerance);
};

// Whole numbers are compared in units of a half.
inline constexpr Tolerance kHalf{0.5, 0, Allowance::kContactThreshold};

// Keeps only the worst excesses of each state and of each element, in their
// order. Those with a doubt and those without are ranked separately.
void Thin(std::vector<Excess>& excess);

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_ACCOUNT_H_
