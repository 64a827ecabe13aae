// Reads and writes mjData by name, as doubles, in layouts that all versions
// share. engines/python_evaluator.py is the same in Python.
#ifndef CC_FIELDS_H_
#define CC_FIELDS_H_

#include <mujoco/mujoco.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace mujoco_parity {

struct Field {
  // Number of values; 0 for the tables, whose length depends on the state.
  size_t size = 0;
  // Appends the field's values.
  std::function<void(std::vector<double>&)> read;
  // Overwrites them, except where the new value is not finite.
  std::function<void(const double* values, size_t count)> write;
  // Where mjData has just those values, if it does.
  const double* in_place = nullptr;
};

// Besides the arrays and scalars of mjData there are:
//   M                        in the layout of mjData.M
//   ten_J, actuator_moment   dense
//   rne                      read only; mj_rne without acceleration
//   solver_niter             the largest over the islands
//   warning                  counts of instability and of full buffers;
//                            reading clears them
// and the names of constraints.h.
std::optional<Field> FindField(const mjModel* m, mjData* d,
                               const std::string& name);

}  // namespace mujoco_parity

#endif  // CC_FIELDS_H_
