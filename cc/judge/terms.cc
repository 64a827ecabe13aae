#include "cc/judge/terms.h"

#include <stdexcept>

namespace mujoco_parity::judge {

Terms::Method Terms::Find(const std::string& name) {
  static constexpr std::pair<const char*, Method> kMethods[] = {
      {"none", &Terms::None},
      {"one", &Terms::One},
      {"reach", &Terms::Reach},
      {"motion_axis", &Terms::MotionAxis},
      {"moment", &Terms::Moment},
      {"mass", &Terms::Mass},
      {"body_speed", &Terms::BodySpeed},
      {"axis_rate", &Terms::AxisRate},
      {"passive", &Terms::Passive},
      {"bias", &Terms::Bias},
      {"applied", &Terms::Applied},
      {"smooth_force", &Terms::SmoothForce},
      {"unseen_forces", &Terms::UnseenForces},
      {"acceleration", &Terms::Acceleration},
      {"constraint_force", &Terms::ConstraintForce},
      {"inverse_force", &Terms::InverseForce},
      {"velocity", &Terms::Velocity},
      {"position", &Terms::Position},
      {"tendon_lever", &Terms::TendonLever},
      {"tendon_speed", &Terms::TendonSpeeds},
      {"actuator_lever", &Terms::ActuatorLever},
      {"actuator_speed", &Terms::ActuatorSpeed},
      {"actuator", &Terms::Actuator},
      {"joint_actuator", &Terms::JointActuator},
      {"activation_rate", &Terms::ActivationRate},
      {"activation", &Terms::Activation},
      {"momentum", &Terms::Momentum},
      {"body_acceleration", &Terms::BodyAcceleration},
      {"wrench", &Terms::Wrench},
      {"energy", &Terms::Energy},
      {"sensor", &Terms::Sensor},
      {"history", &Terms::History},
  };
  for (const auto& [each, method] : kMethods) {
    if (name == each) return method;
  }
  throw std::invalid_argument("there are no terms called " + name);
}

Numbers Terms::Of(Method method, const Ints& bodies) {
  if (method != &Terms::Reach || bodies.empty()) return (this->*method)();
  const Numbers& reach = BodyReach();
  return Each(bodies.size(), [&](int i) { return reach[bodies[i]]; });
}

// The largest coordinate in each body's tree.
const Numbers& Terms::BodyReach() {
  if (!reach_) {
    const Numbers& frames = ours_.Sized("xpos", 3 * m_.nbody);
    const Numbers& centers = ours_.Sized("xipos", 3 * m_.nbody);
    reach_ = PooledBy(Each(m_.nbody,
                           [&](int i) {
                             return std::max(Size(&frames[3 * i], 3),
                                             Size(&centers[3 * i], 3));
                           }),
                      m_.body_rootid);
  }
  return *reach_;
}

double Terms::LargestReach() { return Largest(BodyReach()); }

Numbers Terms::Reach() { return {LargestReach()}; }

Numbers Terms::MotionAxis() {
  const Numbers& reach = BodyReach();
  return Each(m_.nv, [&](int i) { return Max(reach[m_.dof_bodyid[i]], 1); });
}

Numbers Terms::Moment() {
  const Numbers& reach = BodyReach();
  return Each(m_.nbody, [&](int i) { return reach[i] * own_.body_mass[i]; });
}

// The parallel-axis terms of M, as MuJoCo's parity recipe bounds them. Entry
// (i, j) gets the geometric mean of the sizes at (i, i) and (j, j).
Numbers Terms::Mass() {
  Numbers crb = Abs(ours_.Sized("cinert", 10 * m_.nbody));
  for (int body = m_.nbody - 1; body > 0; --body) {
    for (int k = 0; k < 10; ++k) {
      crb[10 * m_.body_parentid[body] + k] += crb[10 * body + k];
    }
  }
  const Numbers axes = Abs(ours_.Sized("cdof", 6 * m_.nv));
  const Numbers root = Each(m_.nv, [&](int i) {
    const double *in = &crb[10 * m_.dof_bodyid[i]], *axis = &axes[6 * i];
    const double xx = in[0], yy = in[1], zz = in[2], xy = in[3], xz = in[4],
                 yz = in[5], hx = in[6], hy = in[7], hz = in[8], mass = in[9];
    const double a = axis[0], b = axis[1], c = axis[2], x = axis[3],
                 y = axis[4], z = axis[5];
    const double cross = xy * a * b + xz * a * c + yz * b * c +
                         hx * (b * z + c * y) + hy * (a * z + c * x) +
                         hz * (a * y + b * x);
    const double diagonal = xx * a * a + yy * b * b + zz * c * c + 2 * cross +
                            mass * (x * x + y * y + z * z) +
                            own_.dof_armature[i];
    // MuJoCo takes a simple body's entries from the model, so no shadow sees
    // the rounding of its inertia
    return std::sqrt(diagonal * (m_.dof_simplenum[i] ? 8 : 1));
  });
  Numbers sizes(m_.nC);
  for (int i = 0; i < m_.nv; ++i) {
    for (int at = m_.M_rowadr[i]; at <= m_.Diagonal(i); ++at) {
      sizes[at] = root[i] * root[m_.M_colind[at]];
    }
  }
  return sizes;
}

// For each body, sums the motions of the dofs that move with its root.
Numbers Terms::OverTree(const Numbers& rates) {
  const Numbers& axes = ours_.Sized("cdof", 6 * m_.nv);
  Numbers sums(m_.nbody);
  for (int i = 0; i < m_.nv; ++i) {
    sums[m_.body_rootid[m_.dof_bodyid[i]]] +=
        Size(&axes[6 * i], 6) * std::abs(rates[i]);
  }
  sums[0] = Largest(sums);  // the world's subtree is everything
  return Each(m_.nbody, [&](int i) { return sums[m_.body_rootid[i]]; });
}

Numbers Terms::BodySpeed() {
  if (!speed_) speed_ = OverTree(qvel());
  return *speed_;
}

Numbers Terms::AxisRate() {
  const Numbers speed = BodySpeed();
  const Numbers& axes = ours_.Sized("cdof", 6 * m_.nv);
  return Each(m_.nv, [&](int i) {
    return speed[m_.dof_bodyid[i]] * Size(&axes[6 * i], 6);
  });
}

// A ball or free joint's force is rotated as a whole.
Numbers Terms::Passive() {
  Numbers sizes = PooledBy(Abs(ByDof("qfrc_passive")), m_.dof_jntid);
  const double unstored = Unstored() * PassiveTension();
  for (double& size : sizes) size += unstored;
  return sizes;
}

// The terms of qfrc_bias: gravity, and products of velocities. Gravity counts
// even at zero torque, since its lever arm is rounded.
Numbers Terms::Bias() {
  const Numbers speed = Abs(qvel());
  auto if_linear = [&](int i) {
    const int joint = m_.dof_jntid[i], type = m_.jnt_type[joint];
    return speed[i] * (type == m_.mjJNT_SLIDE ||
                       (type == m_.mjJNT_FREE && i - m_.jnt_dofadr[joint] < 3));
  };
  const Numbers linear = PooledBy(Each(m_.nv, if_linear), m_.dof_treeid);
  const Numbers fastest = PooledBy(speed, m_.dof_treeid);
  const Numbers momentum = Inertial(speed);
  const Numbers& reach = BodyReach();
  const double g = gravity();
  return Each(m_.nv, [&](int i) {
    const int body = m_.dof_bodyid[i];
    const double fall = g * reach[body] + linear[i] * linear[i];
    return (own_.body_subtreemass[body] * fall + momentum[i] * fastest[i]) / 4;
  });
}

// The terms of the forces that the record lacks, which MuJoCo supplies.
const Numbers& Terms::Lacking() {
  if (!lacking_) {
    Numbers sum(m_.nv);
    auto add = [&](const Numbers& terms) {
      for (size_t i = 0; i < terms.size(); ++i) sum[i] += terms[i];
    };
    if (!given_.Has("qfrc_bias")) add(Bias());
    if (!given_.Has("qfrc_passive")) add(Passive());
    if (!given_.Has("qfrc_actuator")) add(JointActuator());
    lacking_ = std::move(sum);
  }
  return *lacking_;
}

Numbers Terms::Applied() {
  const Numbers &passive = ByDof("qfrc_passive"), &bias = ByDof("qfrc_bias"),
                &smooth = ByDof("qfrc_smooth"), &lacking = Lacking();
  auto largest = [&](int i) {
    return Max(Max(std::abs(passive[i]), std::abs(bias[i])),
               std::abs(smooth[i]));
  };
  const Numbers sizes = PooledBy(Each(m_.nv, largest), m_.dof_jntid);
  return Each(m_.nv, [&](int i) { return sizes[i] + lacking[i]; });
}

// The backward error of a Cholesky solve, within each tree.
Numbers Terms::Inertial(const Numbers& acceleration) {
  const Numbers& mass = ours_.Sized("M", m_.nC);
  const Numbers root = Each(
      m_.nv, [&](int i) { return std::sqrt(std::abs(mass[m_.Diagonal(i)])); });
  const Numbers largest = PooledBy(
      Each(m_.nv, [&](int i) { return root[i] * std::abs(acceleration[i]); }),
      m_.dof_treeid);
  return Each(m_.nv, [&](int i) { return root[i] * largest[i]; });
}

Numbers Terms::SmoothForce() { return Inertial(ByDof("qacc_smooth")); }

// What the forces that a record lacks do to an acceleration. An entry (i, j) of
// M's inverse is at most the geometric mean of its entries (i, i) and (j, j).
Numbers Terms::UnseenForces() {
  const Numbers& lacking = Lacking();
  const Numbers root =
      Each(m_.nv, [&](int i) { return std::sqrt(m_.dof_invweight0[i]); });
  const Numbers largest = PooledBy(
      Each(m_.nv, [&](int i) { return root[i] * lacking[i]; }), m_.dof_treeid);
  return Each(m_.nv, [&](int i) { return root[i] * largest[i]; });
}

// The solver starts from the warm start or qacc_smooth, so both count.
Numbers Terms::Acceleration() {
  if (!acceleration_) {
    const Numbers &qacc = ByDof("qacc"), &smooth = ByDof("qacc_smooth"),
                  &start = given_.Sized("state.qacc_warmstart", m_.nv);
    const Numbers unseen = UnseenForces();
    acceleration_ = Each(m_.nv, [&](int i) {
      return Max(Max(std::abs(qacc[i]), std::abs(smooth[i])),
                 Max(std::abs(start[i]), unseen[i]));
    });
  }
  return *acceleration_;
}

Numbers Terms::ConstraintForce() { return Inertial(Acceleration()); }

// The terms of qfrc_inverse at the given qacc, but for the constraint force.
Numbers Terms::InverseForce() {
  const Numbers inertial = Inertial(given_.Sized("qacc", m_.nv)), bias = Bias(),
                passive = Passive(), &force = ByDof("qfrc_bias");
  return Each(m_.nv, [&](int i) {
    return inertial[i] + bias[i] + passive[i] + std::abs(force[i]);
  });
}

Numbers Terms::Velocity() {
  const Numbers acceleration = Acceleration(), &speed = qvel();
  return Each(m_.nv, [&](int i) {
    return Max(std::abs(speed[i]), m_.timestep * acceleration[i]);
  });
}

Numbers Terms::Position() {
  Numbers sizes = Abs(given_.Sized("state.qpos", m_.nq));
  for (size_t joint = 0; joint < m_.jnt_type.size(); ++joint) {
    const bool free = m_.jnt_type[joint] == m_.mjJNT_FREE;
    if (free || m_.jnt_type[joint] == m_.mjJNT_BALL) {
      std::fill_n(&sizes[m_.jnt_qposadr[joint] + 3 * free], 4, 1);
    }
  }
  return sizes;
}

}  // namespace mujoco_parity::judge
