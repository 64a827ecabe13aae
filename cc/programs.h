// The Runner of an Evaluator: some programs, for the judge's threads to call.
#ifndef CC_PROGRAMS_H_
#define CC_PROGRAMS_H_

#include <memory>
#include <string>
#include <vector>

#include "cc/evaluator.h"
#include "cc/runner.h"

namespace mujoco_parity {

class Programs {
 public:
  // The evaluator and the edits' values must outlive the last call.
  Programs(Evaluator& evaluator, std::vector<std::vector<Op>> programs,
           size_t threads, const std::vector<Edit>& edits);
  Programs(const Programs&) = delete;

  const Runner* runner() const { return &runner_; }

 private:
  // What a thread makes at its first call of each program.
  struct Thread {
    std::unique_ptr<World> world;
    std::vector<std::unique_ptr<Routine>> routines;
    std::string message;
  };

  static Runner::Outcome Run(void* self, Runner::Call* call);
  bool RunOrThrow(const Runner::Call& call);

  Evaluator& evaluator_;
  const std::vector<std::vector<Op>> programs_;
  const Worlds worlds_;
  std::vector<Thread> threads_;
  const Runner runner_{this, Run};
};

}  // namespace mujoco_parity

#endif  // CC_PROGRAMS_H_
