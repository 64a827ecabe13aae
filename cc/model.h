// An mjModel at this build's precision.
#ifndef CC_MODEL_H_
#define CC_MODEL_H_

#include <mujoco/mujoco.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace mujoco_parity {

class Model {
 public:
  // Gives a field by its name in mjModel, such as "nv", "body_mass" or
  // "opt.gravity", and by the number of values that this build needs. It is
  // not asked for an empty field.
  using Source = std::function<std::optional<std::vector<double>>(
      const std::string& name, size_t count)>;

  // Copies a compiled model, rounding to mjtNum. Throws std::invalid_argument
  // if the source lacks a field, or gives one of the wrong length.
  explicit Model(const Source& source);

  // Shares the arrays of a model of this very library, which must outlive it.
  explicit Model(const mjModel& borrowed) : model_(borrowed) {}

  const mjModel* get() const { return &model_; }

 private:
  mjModel model_{};
  std::vector<std::shared_ptr<void>> arrays_;
};

}  // namespace mujoco_parity

#endif  // CC_MODEL_H_
