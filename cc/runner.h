// How the judge in cc/judge/ runs MuJoCo, which is in another extension. Each
// extension has its own C++ library, so only plain data crosses between them.
#ifndef CC_RUNNER_H_
#define CC_RUNNER_H_

#include <cstddef>

namespace mujoco_parity {

struct Span {
  const double* data;
  size_t size;
};

// Runs some programs of evaluator.h, one state at a time.
struct Runner {
  enum Outcome {
    kDone,
    kFailed,  // MuJoCo raised an error; what was yet to be read is NaN or empty
    kNoMemory,
    kRefused,  // the program or an input is wrong
  };
  struct Call {
    size_t thread;  // each thread has its own mjData, which calls carry over
    size_t program;
    size_t state;        // chooses the row of each edit
    const Span* inputs;  // one for each write of the program
    // Takes each read in turn, while it is valid. False means no memory.
    bool (*take)(void* taker, size_t read, Span values) noexcept;
    void* taker;
    const char* message;  // set if the call is refused
  };

  static constexpr char kCapsule[] = "mujoco_parity.Runner";

  void* self;
  Outcome (*run)(void* self, Call* call);
};

}  // namespace mujoco_parity

#endif  // CC_RUNNER_H_
