#include "cc/error.h"

#include <csetjmp>
#include <cstdio>
#include <mutex>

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

}  // namespace

void Guard(const std::function<void()>& call) {
  static std::once_flag installed;
  std::call_once(installed, InstallHandler<Handle>);

  std::jmp_buf here;
  if (setjmp(here)) {
    trap = nullptr;
    throw EngineError(message);
  }
  trap = &here;
  call();
  trap = nullptr;
}

}  // namespace mujoco_parity
