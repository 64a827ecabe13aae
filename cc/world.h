// A model whose parameters differ from one state to the next.
#ifndef CC_WORLD_H_
#define CC_WORLD_H_

#include <mujoco/mujoco.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace mujoco_parity {

// Some entries of one parameter, such as "body_mass" or "opt.gravity".
struct Edit {
  std::string name;
  std::vector<size_t> columns;
  const double* values;    // rows, each with a value for each column
  size_t rows = SIZE_MAX;  // state i takes row i % rows
};

// The number of values of a parameter, if this build has it.
std::optional<size_t> ParameterSize(const mjModel* m, const std::string& name);

// Shares all arrays with a model but those that are edited.
class World {
 public:
  // The model and the edits must outlive it. Throws std::invalid_argument for
  // an entry that the model lacks.
  World(const mjModel* m, const std::vector<Edit>& edits);
  World(const World&) = delete;

  const mjModel* get() const { return &model_; }

  // Takes on one state's values. Later edits overwrite earlier ones.
  void Load(size_t state) const;

 private:
  mjModel model_;
  std::vector<std::shared_ptr<void>> arrays_;
  std::vector<std::function<void(size_t)>> writers_;
};

// Makes a World for each thread. An array that is edited alike in all states is
// copied once for them all.
class Worlds {
 public:
  // The model and the edits' values must outlive it.
  Worlds(const mjModel* m, const std::vector<Edit>& edits);

  std::unique_ptr<World> ForThread() const {
    return std::make_unique<World>(shared_.get(), varying_);
  }

 private:
  std::vector<Edit> constant_, varying_;
  World shared_;
};

}  // namespace mujoco_parity

#endif  // CC_WORLD_H_
