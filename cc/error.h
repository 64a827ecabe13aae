// Turns MuJoCo's fatal errors into C++ exceptions.
#ifndef CC_ERROR_H_
#define CC_ERROR_H_

#include <functional>
#include <stdexcept>

namespace mujoco_parity {

class EngineError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Runs `call`, silencing MuJoCo's warnings on this thread, and throws
// EngineError if MuJoCo raises an error. The error leaves `call` by longjmp,
// so `call` must not own anything that has a destructor.
void Guard(const std::function<void()>& call);

// For benchmarks: starts or stops timing the calls of Guard. Returns their
// seconds since the last call, summed over this thread and those that ended.
double TimeCalls(bool on);

}  // namespace mujoco_parity

#endif  // CC_ERROR_H_
