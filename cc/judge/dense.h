// Compares a field that has the same elements in every state.
#ifndef CC_JUDGE_DENSE_H_
#define CC_JUDGE_DENSE_H_

#include "cc/judge/account.h"
#include "cc/judge/model.h"

namespace mujoco_parity::judge {

// How one field is compared; see core/fields.py.
struct Rule {
  Fixed table;
  double epsilons = 0;
  size_t per_element = 1;  // numbers
  // A measured tolerance is shared by the numbers of an element. Under the
  // table, each number has its own.
  bool measured = true;
  Ints quaternions;  // where each begins; both of its signs are one rotation
};

// One field in one state, under a tolerance that can grow.
class Dense {
 public:
  // The rule must outlive it.
  explicit Dense(const Rule& rule)
      : rule_(&rule), width_(rule.measured ? rule.per_element : 1) {}

  // Begins anew. `terms` is the size of the terms that are summed into each
  // element; it may also hold one size for all, or none. The first two
  // arguments are borrowed.
  void Start(const Numbers& reference, const Numbers& value,
             const Numbers& terms);

  // Whether a finite number is out of tolerance.
  bool Failing() const;

  // Adds an allowance, with a size for each tolerance or one for all.
  void Allow(Allowance allowance, const Numbers& room);
  void Allow(Allowance allowance, double room);

  // Widens the tolerances by how far a shadow's sample is from the reference.
  void Widen(const Numbers& sample);

  // Widens them by how far rounding was seen to move each, up to `caps`; by
  // default, up to the caps of a shadow.
  void WidenBy(Allowance allowance, const Numbers& moved,
               const Numbers& caps = {});

  // Takes `other` as the reference of each element where that is nearer.
  void Prefer(const Numbers& other);

  // Allows for the rounding of our native builds, if the float64 build agrees
  // with the reference to within float32's noise: they may be of another
  // version of MuJoCo. Returns whether it does.
  bool ShadowNatively(const Numbers& single, const Numbers& exact);

  void Enter(Account& account) const;

  const Numbers& value() const { return aligned_.empty() ? *given_ : aligned_; }
  const Numbers& reference() const {
    return preferred_.empty() ? *unmoved_ : preferred_;
  }
  // These have an entry for each tolerance.
  const Numbers& table() const { return table_; }
  const std::vector<Tolerance>& tolerances() const { return tolerances_; }

 private:
  void RequireSize(const Numbers& values, size_t size) const;

  const Rule* rule_;
  size_t width_;  // of the numbers that share a tolerance
  const Numbers* given_ = nullptr;
  const Numbers* unmoved_ = nullptr;  // the reference that the shadows are near
  // Copies of those, if a quaternion was flipped or another reference
  // preferred.
  Numbers aligned_, preferred_;
  Numbers differences_, table_;
  std::vector<Tolerance> tolerances_;
  double most_noise_ = 0;
  bool within_rounding_ = false;  // if so, no allowance need be looked at
};

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_DENSE_H_
