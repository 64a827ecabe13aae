// A short program of engine calls, reads and writes, bound to one mjData.
#ifndef CC_ROUTINE_H_
#define CC_ROUTINE_H_

#include <optional>
#include <string>
#include <vector>

#include "cc/fields.h"
#include "cc/runner.h"

namespace mujoco_parity {

struct Op {
  enum Kind {
    kCall,   // the engine function mj_<name>
    kGet,    // read a field of fields.h
    kSet,    // write one
    kRound,  // round one to float32
  };
  Kind kind;
  std::string name;
  // for Evaluator::Run, what kSet writes: `width` values a state
  const double* values = nullptr;
  size_t width = 0;
};

// Returns the field that an operation reads or writes, or throws
// std::invalid_argument.
Field FieldOf(const mjModel* m, mjData* d, const Op& op);

class Routine {
 public:
  // Looks every name up once. Throws std::invalid_argument for a wrong one.
  Routine(const mjModel* m, mjData* d, const std::vector<Op>& program);

  // Takes what a kGet has read, given its place among them.
  using Take = std::function<void(size_t read, Span values)>;

  // Runs the program, given the values of each kSet. If MuJoCo raises an error,
  // returns its message; what was yet to be read is then NaN or an empty table.
  std::optional<std::string> Run(const Span* inputs, const Take& take);

 private:
  struct Step {
    Op::Kind kind;
    std::string name;
    std::function<void()> call;
    Field field;
  };

  const mjModel* m_;
  mjData* d_;
  std::vector<Step> steps_;
  std::vector<size_t> sizes_;  // of each read; 0 for a table
  std::vector<double> scratch_;
};

}  // namespace mujoco_parity

#endif  // CC_ROUTINE_H_
