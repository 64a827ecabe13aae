#include "cc/error.h"

#include <atomic>
#include <chrono>
#include <csetjmp>
#include <cstdint>
#include <cstdio>
#include <utility>

#include "cc/version.h"

namespace mujoco_parity {
namespace {

thread_local std::jmp_buf* trap = nullptr;
thread_local char message[1024];

// Returns false on threads outside Guard: the installed library is shared with
// the user's own code, which keeps its handler.
bool Handle(bool fatal, const char* text) {
  if (!trap) return false;
  if (!fatal) return true;
  std::snprintf(message, sizeof(message), "%s", text);
  std::longjmp(*trap, 1);
}

std::atomic<bool> timing{false};
std::atomic<int64_t> ended_nanoseconds{0};
thread_local struct Timer {
  int64_t nanoseconds = 0;
  ~Timer() { ended_nanoseconds += nanoseconds; }
} timer;

void Timed(const std::function<void()>& call) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  call();
  timer.nanoseconds += std::chrono::nanoseconds(Clock::now() - start).count();
}

}  // namespace

void Guard(const std::function<void()>& call) {
  [[maybe_unused]] static const bool installed =
      (InstallHandler<Handle>(), true);

  std::jmp_buf here;
  if (setjmp(here)) {
    trap = nullptr;
    throw EngineError(message);
  }
  trap = &here;
  timing ? Timed(call) : call();
  trap = nullptr;
}

double TimeCalls(bool on) {
  timing = on;
  return 1e-9 *
         (ended_nanoseconds.exchange(0) + std::exchange(timer.nanoseconds, 0));
}

}  // namespace mujoco_parity
