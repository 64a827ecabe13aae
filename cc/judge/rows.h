// Compares constraint rows, matched by what they constrain.
#ifndef CC_JUDGE_ROWS_H_
#define CC_JUDGE_ROWS_H_

#include <array>

#include "cc/judge/account.h"
#include "cc/judge/dense.h"
#include "cc/judge/tables.h"
#include "cc/judge/terms.h"

namespace mujoco_parity::judge {

// The backend's rows in one state, against those that MuJoCo makes from the
// same contacts.
class Rows {
 public:
  static constexpr const char* kNames[] = {
      "efc.count", "efc_pos",  "efc_vel",   "efc_frictionloss",
      "efc_D",     "efc_aref", "efc_force", "efc_J"};

  // Takes a rule for each of kNames, and the length of the backend's rows.
  // Without their Jacobian, the last name is left out. The arguments must
  // outlive it.
  Rows(const Model& m, const Rule* rules, size_t row_length)
      : m_(m),
        rules_(rules + 1),
        row_length_(row_length),
        fields_(row_length > row::kJacobian ? kFields : kJ) {}

  // Begins anew. The backend's arrays must not change until Enter.
  void Start(const Arrays& ours, const Arrays& given, Terms& terms);

  // Whether a finite number is out of tolerance, or a row is missing or extra.
  bool Failing() const;

  // Widens the tolerances by how far a shadow's rows are from MuJoCo's.
  void Widen(const Numbers& sample);

  // Whether rounding explains a missing or extra row.
  bool AtThreshold() const;

  void Enter(Account* accounts) const;

 private:
  enum Field { kPos, kVel, kFrictionLoss, kD, kAref, kForce, kJ, kFields };
  using Values = std::array<double, kFields>;

  struct Row {
    int64_t key;
    size_t slot;  // in its table
    Values values;
  };
  struct Compared {
    Values value, difference, cap;
    std::array<Tolerance, kFields> tolerance;
  };
  // A row that only one engine has.
  struct Odd {
    int64_t key;
    bool ours, excused = false;
  };

  static const Row* Find(const std::vector<Row>& rows, int64_t key);
  void Read(const Numbers& table, size_t length, std::vector<Row>& rows) const;
  void Allow(const Numbers& kbip, Terms& terms);
  bool IsContact(int64_t key) const;
  const double* ContactOf(int64_t key) const;
  bool Matters(const Row& extra) const;
  void Identify(int64_t key, Excess& excess) const;

  const Model& m_;
  const Rule* rules_;  // of each Field
  const size_t row_length_;
  const int fields_;
  const Numbers* contacts_ = nullptr;  // the backend's
  bool has_forces_ = false;
  std::vector<Row> ours_, others_;
  std::vector<Compared> compared_;  // beside ours_
  std::vector<Odd> odd_;
};

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_ROWS_H_
