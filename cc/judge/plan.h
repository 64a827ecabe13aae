// What is worked out once for all the states of a record: which fields are
// compared, under which rules, and what MuJoCo runs. judge/plan.py makes it.
#ifndef CC_JUDGE_PLAN_H_
#define CC_JUDGE_PLAN_H_

#include <functional>
#include <memory>

#include "cc/judge/dense.h"
#include "cc/judge/jitter.h"
#include "cc/judge/terms.h"
#include "cc/runner.h"

namespace mujoco_parity::judge {

// A row of core/fields.py.
struct Field {
  Key name;
  Rule rule;
  // It is not compared where MuJoCo is unstable, or a buffer overflowed.
  bool after_forces, after_contacts;
  bool solved;  // whether its stage is the solver's or a later one
  bool whole;   // whether MuJoCo cannot be given the inputs of its stage

  // The rest is for dense fields.
  Key array;
  // If it is a part of that array: the numbers that the array has for each
  // element, and the first of them to take.
  size_t stride = 0, first = 0;
  Terms::Method terms = nullptr;
  Ints bodies;  // the one that carries each element, if one does
  // whether it is judged whole and depends on where the contacts are
  bool from_contacts = false;
};

// A program of engines/reference/staged.py on one engine.
struct Program {
  const Runner* runner = nullptr;  // null if the plan has no such program
  size_t index = 0;
  std::vector<Key> writes, reads;  // the names of its inputs and outputs
};

struct Plan {
  std::shared_ptr<const Model> model;
  std::vector<Edit> edits;  // of each state's world
  Batch batch;              // the states, and the backend's record of them

  // The dense fields; then, if they are compared, Contacts::kNames and
  // Rows::kNames. A ledger has an account for each.
  std::vector<Field> fields;
  size_t dense = 0;
  bool contacts = false, rows = false;
  size_t row_length = 0;   // of the backend's rows
  bool residuals = false;  // whether qacc_smooth.residual must be zero
  bool sensors_whole = false, step_whole = false;

  Program reference;   // every stage, and then the step of `other_forces`
  Program other_step;  // the latter again, on what the former left in mjData
  Program of_forces;   // as the first, without collisions and gradients
  Program plain;       // given nothing; only for a step of several passes
  // On the model rounded to float32. Sample k of state i is the engine's state
  // i + k * batch.states, which sets how far its convex searches go.
  Program emulated;
  Program single, exact;  // on our native builds

  Numbers probe;  // see batch.probe
  std::unique_ptr<Jitter> jitter;

  // Rare cases, for which Python is called back.
  // Returns a state's qpos, as a sample moves it within a pose's rounding.
  std::function<Numbers(size_t state, int sample)> within_rounding;
  // Runs MuJoCo with its contacts where the backend has put them.
  std::function<void(size_t state, Arrays& reached)> placed;
};

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_PLAN_H_
