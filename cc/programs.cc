#include "cc/programs.h"

#include <exception>
#include <new>

namespace mujoco_parity {

Programs::Programs(Evaluator& evaluator, std::vector<std::vector<Op>> programs,
                   size_t threads, const std::vector<Edit>& edits)
    : evaluator_(evaluator),
      programs_(std::move(programs)),
      worlds_(evaluator.model(), edits),
      threads_(threads) {
  evaluator.Reserve(threads);
}

Runner::Outcome Programs::Run(void* self, Runner::Call* call) {
  auto& programs = *static_cast<Programs*>(self);
  if (call->thread >= programs.threads_.size()) {
    call->message = "there is no such thread";
    return Runner::kRefused;
  }
  try {
    return programs.RunOrThrow(*call) ? Runner::kDone : Runner::kFailed;
  } catch (const std::bad_alloc&) {
    return Runner::kNoMemory;
  } catch (const std::exception& error) {
    std::string& message = programs.threads_[call->thread].message;
    message = error.what();
    call->message = message.c_str();
    return Runner::kRefused;
  }
}

// Returns false if MuJoCo raised an error.
bool Programs::RunOrThrow(const Runner::Call& call) {
  Thread& own = threads_[call.thread];
  if (!own.world) {
    own.world = worlds_.ForThread();
    own.routines.resize(programs_.size());
  }
  auto& routine = own.routines.at(call.program);
  if (!routine) {
    routine = std::make_unique<Routine>(own.world->get(),
                                        evaluator_.Data(call.thread),
                                        programs_[call.program]);
  }
  own.world->Load(call.state);
  return !routine->Run(call.inputs, [&](size_t read, Span values) {
    if (!call.take(call.taker, read, values)) throw std::bad_alloc();
  });
}

}  // namespace mujoco_parity
