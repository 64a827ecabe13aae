// Judges the states of a plan on several threads, and gathers their outcomes.
#ifndef CC_JUDGE_LEDGER_H_
#define CC_JUDGE_LEDGER_H_

#include <functional>
#include <set>

#include "cc/judge/measurement.h"

namespace mujoco_parity::judge {

// See core/ledger.py. None of it depends on the number of threads.
struct Ledger {
  // a row for each state, and a column for each field
  std::vector<float> errors;
  std::vector<Allowance> allowances;
  std::vector<std::vector<Excess>> excess;  // for each field, sorted by state

  std::vector<uint8_t> native, ambiguous, unstable;
  std::vector<const char*> measure_names;
  Numbers measures;  // a row for each state
  std::set<int64_t> active, actuators;
};

// `poll` is called now and then, on this thread. What it throws ends the work.
Ledger JudgeAll(const Plan& plan, size_t threads,
                const std::function<void()>& poll);

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_LEDGER_H_
