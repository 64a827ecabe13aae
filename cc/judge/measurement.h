// Judges one state: runs MuJoCo and its shadows, and compares every field.
#ifndef CC_JUDGE_MEASUREMENT_H_
#define CC_JUDGE_MEASUREMENT_H_

#include <optional>

#include "cc/judge/contacts.h"
#include "cc/judge/plan.h"
#include "cc/judge/rows.h"

namespace mujoco_parity::judge {

// What core/ledger.py keeps of one state.
struct Outcome {
  std::vector<Account> accounts;  // one for each field of the plan
  bool native = false, ambiguous = false, unstable = false;
  // Every state has the same names.
  std::vector<std::pair<const char*, double>> measures;
  std::vector<int64_t> active;  // see Active
  Ints actuators;               // those that have a force
};

// One thread's memory for the work. It carries nothing from state to state.
class Measurement {
 public:
  // The plan must outlive it. `thread` is this thread's number for a Runner.
  Measurement(const Plan& plan, size_t thread);

  // The result is valid until the next call.
  const Outcome& Judge(size_t state);

 private:
  // A dense field, and what may leave its failure in doubt.
  struct Compared {
    const Field& field;
    Dense dense;
    bool carried;
    bool unbalanced = false, crossed = false;
    Numbers our_part = {}, their_part = {};  // if it is part of an array
  };

  Dense* Find(Name name);
  bool Call(const Program& program, size_t state, const Arrays& inputs,
            Arrays& reads);
  void Run(const Program& program, Arrays& inputs, Arrays& results,
           int sample = 0);

  void RunReference();
  void AddImbalance();
  void Start();
  void Sample(int sample);
  bool ShadowNatively();
  void AllowForClockAndSearch();
  void AllowForSolver();
  void OfferStepOfForces();
  void OfferAllowedContacts();
  void CrossThresholds();
  void DoubtImbalance();
  void Measure();
  void Enter();
  void Qualify(const Field& field, bool threshold, bool unbalanced,
               Account& account) const;
  bool Failing() const;

  const Plan& plan_;
  const Model& m_;
  const size_t thread_;
  World world_;
  Numbers search_in_sensors_, search_in_history_;

  size_t state_ = 0;
  Arrays given_, ours_;  // the backend's results with the state; MuJoCo's
  Arrays moved_, other_, exact_;  // the inputs and results of further runs
  std::vector<Span> inputs_;
  Numbers parts_[2];

  // MuJoCo's own imbalance, if it was added to the step of M qacc. If its
  // solver converged all the same, `balanced_` has that step without it.
  double imbalance_ = 0;
  Arrays balanced_;

  std::vector<Compared> compared_;
  std::vector<Rule> table_rules_;  // those of contacts, then those of rows
  std::optional<Contacts> contacts_;
  std::optional<Rows> rows_;
  Outcome outcome_;
};

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_MEASUREMENT_H_
