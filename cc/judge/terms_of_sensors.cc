#include "cc/judge/terms.h"

namespace mujoco_parity::judge {

// Angular momenta are summed about a distant point, and then translated.
Numbers Terms::Momentum() {
  const Numbers speed = BodySpeed(), &reach = BodyReach();
  return Each(m_.nbody, [&](int i) {
    return speed[i] * (m_.body_rootid[i] ? reach[i] : LargestReach()) *
           own_.body_subtreemass[i];
  });
}

Numbers Terms::BodyAcceleration() {
  const Numbers driven = OverTree(ByDof("qacc")), speed = BodySpeed();
  const double g = gravity();
  return Each(m_.nbody,
              [&](int i) { return driven[i] + speed[i] * speed[i] + g; });
}

// A body's wrench sums those of its subtree, on levers up to the reach.
Numbers Terms::Wrench() {
  const Numbers& outer = ours_.Sized("cfrc_ext", 6 * m_.nbody);
  const Numbers& inner = ours_.Sized("cfrc_int", 6 * m_.nbody);
  auto largest = [&](int i) {
    return std::max(Size(&outer[6 * i], 6), Size(&inner[6 * i], 6));
  };
  Numbers within = PooledBy(Each(m_.nbody, largest), m_.body_rootid);
  within[0] = Largest(within);
  const double tension = PassiveTension() + ActiveTension();
  const Numbers& reach = BodyReach();
  return Each(m_.nbody, [&](int i) {
    return (within[i] + 16 * tension) * Max(reach[i], 1);
  });
}

// The terms of the potential energy, and of the kinetic.
Numbers Terms::Energy() {
  const Numbers speed = Abs(qvel()), momentum = Inertial(speed);
  const Numbers& reach = BodyReach();
  double potential = 0, kinetic = 0;
  for (int i = 0; i < m_.nbody; ++i) {
    potential += reach[i] * (gravity() * own_.body_mass[i]);
  }
  for (int i = 0; i < m_.nv; ++i) kinetic += momentum[i] * speed[i];
  return {potential, kinetic};
}

Numbers Terms::Sensor() {
  return Sensed(ours_.Sized("sensordata", m_.nsensordata), m_.sensor_of);
}

// A sample in a sensor's history has the same terms as its reading.
Numbers Terms::History() {
  const Numbers& stored = ours_.Sized("step.history", m_.nhistory);
  const Ints& slots = m_.history_slots;
  Ints sensors;
  for (const int column : m_.history_columns) {
    sensors.push_back(m_.sensor_of[column]);
  }
  const Numbers sensed = Sensed(
      Each(slots.size(), [&](int i) { return stored[slots[i]]; }), sensors);
  Numbers sizes(m_.nhistory);
  for (size_t i = 0; i < slots.size(); ++i) sizes[slots[i]] = sensed[i];
  return sizes;
}

// Each sensor's largest component, and far more if it runs a search. `sensors`
// has the sensor of each reading.
Numbers Terms::Sensed(const Numbers& readings, const Ints& sensors) {
  Numbers sizes = PooledBy(Abs(readings), sensors);
  const double reach = LargestReach(), speed = Largest(qvel());
  const double by_stage[] = {reach, speed, Largest(ByDof("qacc"))};
  const double force = Largest(ByDof("qfrc_constraint"));
  const double tension = m_.nwrap ? PassiveTension() + ActiveTension() : 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    double& size = sizes[i];
    const int type = m_.sensor_type[sensors[i]];
    // a reading of zero may be a difference of the state's largest numbers
    size += by_stage[std::clamp(m_.sensor_needstage[sensors[i]], 1, 3) - 1] / 8;
    // moments are summed about a distant point, and then translated
    if (type == m_.mjSENS_CONTACT || type == m_.mjSENS_TORQUE) {
      size += reach * force / 4;
    }
    if (type == m_.mjSENS_SUBTREEANGMOM) {
      size += reach * speed * m_.usual.body_subtreemass[0] / 4;
    }
    // a tendon's direction is a difference of nearby points, whose rounding no
    // shadow sees
    if (type == m_.mjSENS_FORCE || type == m_.mjSENS_TORQUE)
      size += 16 * tension;
    if (type == m_.mjSENS_RANGEFINDER || type == m_.mjSENS_GEOMDIST ||
        type == m_.mjSENS_GEOMNORMAL || type == m_.mjSENS_GEOMFROMTO ||
        type == m_.mjSENS_TACTILE) {
      size = 32 * (size + 1);
    }
  }
  return sizes;
}

}  // namespace mujoco_parity::judge
