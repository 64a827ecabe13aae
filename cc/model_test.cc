#include "cc/model.h"

#include <gtest/gtest.h>

#include <stdexcept>

namespace mujoco_parity {
namespace {

// A model of one body, all zeros, whose source lacks the field `missing`.
Model Without(const std::string& missing) {
  return Model([&](const std::string& name,
                   size_t count) -> std::optional<std::vector<double>> {
    if (name == missing) return std::nullopt;
    return std::vector<double>(count, name == "nbody");
  });
}

TEST(Model, RefusesAMissingFieldByName) {
  for (const std::string name : {"nv", "opt.gravity", "body_mass"}) {
    try {
      Without(name);
      ADD_FAILURE() << name << " became zero";
    } catch (const std::invalid_argument& error) {
      EXPECT_EQ(error.what(), "there is no value for " + name);
    }
  }
}

TEST(Model, NeedsNoValueForAnEmptyField) {
  EXPECT_EQ(Without("geom_size").get()->nbody, 1);
}

}  // namespace
}  // namespace mujoco_parity
