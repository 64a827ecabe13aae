// A compiled model written out by hand: the source build has no XML parser.
#ifndef CC_TEST_MODEL_H_
#define CC_TEST_MODEL_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cc/model.h"
#include "cc/version.h"

namespace mujoco_parity {

using Fields = std::map<std::string, std::vector<double>>;

// A 2 kg mass on a vertical slider, with `changes` applied. Each version takes
// the fields that it has; the options are its defaults, and the rest is zero.
inline std::shared_ptr<Model> Slider(Fields changes = {}) {
  changes.merge(Fields{
      {"nq", {1}},
      {"nv", {1}},
      {"nbody", {2}},
      {"njnt", {1}},
      {"ntree", {1}},
      {"nM", {1}},
      {"nC", {1}},
      {"nD", {1}},
      {"njmax", {8}},
      {"nconmax", {8}},
      {"nstack", {10000}},
      {"narena", {100000}},
      {"stat.meaninertia", {2}},
      {"opt.timestep", {0.01}},
      {"opt.gravity", {0, 0, -9.81}},
      {"body_rootid", {0, 1}},
      {"body_weldid", {0, 1}},
      {"body_treeid", {-1, 0}},
      {"body_mocapid", {-1, -1}},
      {"body_jntnum", {0, 1}},
      {"body_jntadr", {-1, 0}},
      {"body_dofnum", {0, 1}},
      {"body_dofadr", {-1, 0}},
      {"body_quat", {1, 0, 0, 0, 1, 0, 0, 0}},
      {"body_iquat", {1, 0, 0, 0, 1, 0, 0, 0}},
      {"body_mass", {0, 2}},
      {"body_subtreemass", {2, 2}},
      {"body_inertia", {0, 0, 0, 1, 1, 1}},
      {"tree_bodyadr", {1}},
      {"tree_bodynum", {1}},
      {"tree_dofnum", {1}},
      {"jnt_type", {mjJNT_SLIDE}},
      {"jnt_bodyid", {1}},
      {"jnt_actuatorid", {-1}},
      {"jnt_axis", {0, 0, 1}},
      {"jnt_range", {-1, 1}},
      {"jnt_solref", {0.02, 1}},
      {"jnt_solimp", {0.9, 0.95, 0.001, 0.5, 2}},
      {"dof_bodyid", {1}},
      {"dof_parentid", {-1}},
      {"dof_invweight0", {0.5}},
      {"M_rownnz", {1}},
  });
  mjModel defaults{};
  mj_defaultOption(&defaults.opt);
  VisitSettings(&defaults, [&](const char* name, auto* values, size_t count) {
    changes.try_emplace(name, values, values + count);
  });
  return std::make_shared<Model>([&](const std::string& name, size_t count) {
    return changes.try_emplace(name, count).first->second;
  });
}

}  // namespace mujoco_parity

#endif  // CC_TEST_MODEL_H_
