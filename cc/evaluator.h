// Runs one short program of engine calls, reads and writes for many states.
#ifndef CC_EVALUATOR_H_
#define CC_EVALUATOR_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cc/model.h"
#include "cc/routine.h"
#include "cc/world.h"

namespace mujoco_parity {

// One row a state, padded with NaN.
struct Table {
  std::unique_ptr<double[]> values;
  size_t width = 0;
};

struct Results {
  std::vector<Table> tables;  // one for each kGet, in order
  // MuJoCo's message, by state. What such a state had yet to read is NaN.
  std::map<size_t, std::string> errors;
};

// Owns an mjData for each of its threads. Not for two callers at once.
class Evaluator {
 public:
  explicit Evaluator(std::shared_ptr<const Model> model);

  // Field::size of a field, if this build has it.
  std::optional<size_t> Size(const std::string& field) const;

  const mjModel* model() const { return model_->get(); }

  // Runs `program` once for each state, on the model with that state's `edits`.
  // On one thread, mjData carries over from one state to the next, so a program
  // that does not write the state is a rollout. Throws std::invalid_argument if
  // the program itself is wrong.
  Results Run(const std::vector<Op>& program, size_t states, size_t threads = 1,
              const std::vector<Edit>& edits = {});

  // Makes room for the mjData of some threads.
  void Reserve(size_t threads);

  // Returns a thread's mjData, which is made at first use. Different threads
  // may call this at once.
  mjData* Data(size_t thread);

 private:
  std::shared_ptr<const Model> model_;
  std::vector<std::unique_ptr<mjData, void (*)(mjData*)>> data_;
};

}  // namespace mujoco_parity

#endif  // CC_EVALUATOR_H_
