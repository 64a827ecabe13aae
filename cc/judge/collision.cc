#include "cc/judge/collision.h"

#include "cc/judge/spatial.h"

namespace mujoco_parity::judge {
namespace {

// a search may stop short by this many times ccd_tolerance
constexpr double kStop = 4;
// the most that any allowance lets a normal turn
constexpr double kMostTurn = 0.1;
// a tangent may turn this many times as far as its normal
constexpr double kTangentTurn = 4;

bool IsRounded(const Model& m, int type) {
  return type == m.mjGEOM_SPHERE || type == m.mjGEOM_CAPSULE;
}

// Returns how far the normal turns if a search stops short of a surface that
// has this radius of curvature.
double Turn(double shortfall, double radius) {
  return std::fmin(std::sqrt(2 * shortfall / radius), kMostTurn);
}

// Returns a geom's or a flex's largest coordinate.
double Farthest(const Model& m, const Arrays& poses, int id) {
  if (id < m.ngeom)
    return Size(&poses.Sized("geom_xpos", 3 * m.ngeom)[3 * id], 3);
  const int flex = id - m.ngeom;
  return Size(poses.Sized("flexvert_xpos", 3 * m.nflexvert).data() +
                  3 * m.flex_vertadr[flex],
              3 * m.flex_vertnum[flex]);
}

Ints GeomsOf(const Model& m, int type, int id) {
  if (type == m.mjOBJ_GEOM) return {id};
  Ints geoms;
  for (int geom = 0; geom < m.ngeom; ++geom) {
    if (m.geom_bodyid[geom] == id) geoms.push_back(geom);
  }
  return geoms;
}

double SearchInSensor(const Model& m, int sensor) {
  const bool segment = m.sensor_type[sensor] == m.mjSENS_GEOMFROMTO;
  if (!segment && m.sensor_type[sensor] != m.mjSENS_GEOMNORMAL) return 0;
  const Ints others =
      GeomsOf(m, m.sensor_reftype[sensor], m.sensor_refid[sensor]);
  double room = 0;
  for (const int one :
       GeomsOf(m, m.sensor_objtype[sensor], m.sensor_objid[sensor])) {
    for (const int two : others) {
      if (!IsIterative(m, one, two)) continue;
      const auto [least, most] =
          std::minmax(m.usual.geom_rbound[one], m.usual.geom_rbound[two]);
      const double turn = Turn(kStop * m.ccd_tolerance, least);
      room = std::max(room, segment ? turn * (2 * most) : turn);
    }
  }
  return room;
}

}  // namespace

bool IsIterative(const Model& m, int one, int two) {
  const int low = std::min(m.ColliderType(one), m.ColliderType(two));
  const int high = std::max(m.ColliderType(one), m.ColliderType(two));
  return !(
      low == m.mjGEOM_PLANE ||
      (IsRounded(m, low) && (IsRounded(m, high) || high == m.mjGEOM_BOX)) ||
      (low == m.mjGEOM_SPHERE && high == m.mjGEOM_CYLINDER));
}

Numbers SearchInSensors(const Model& m) {
  const Numbers room = Each(m.sensor_type.size(), [&](int sensor) {
    return SearchInSensor(m, sensor);
  });
  return Each(m.nsensordata, [&](int i) { return room[m.sensor_of[i]]; });
}

Placement::Placement(const Model& m, const Parameters& own, const Arrays& poses,
                     int64_t pair, double dist)
    : size_(kInfinity), largest_(0) {
  const int ids[] = {int(pair / m.colliders), int(pair % m.colliders)};
  const int types[] = {m.ColliderType(ids[0]), m.ColliderType(ids[1])};
  double reach = 0;
  for (const int id : ids) {
    const double radius =
        id < m.ngeom ? own.geom_rbound[id] : m.flex_radius[id - m.ngeom];
    reach = Max(reach, Farthest(m, poses, id) + radius);
    if (radius > 0) size_ = std::min(size_, radius);
    largest_ = Max(largest_, radius);
  }
  if (size_ == kInfinity) size_ = 1;

  const double depth = 8 * kEpsilon * reach;
  const Sizes rounding = Room(depth, 4 * depth / size_);
  for (int i = 0; i < kGeometry; ++i) tolerances[i] = {rounding[i]};

  if (IsIterative(m, ids[0], ids[1])) {
    const double shortfall = depth + kStop * m.ccd_tolerance;
    Sizes room = Room(shortfall, Turn(shortfall, size_));
    // in float32, the search stalls at a small share of a deep overlap
    room[kDist] += 1e-3 * std::fmax(-dist, 0);
    Allow(Allowance::kConvexSearch, room);
  }

  if (types[0] != m.mjGEOM_PLANE && types[1] != m.mjGEOM_PLANE &&
      (IsRounded(m, types[0]) || IsRounded(m, types[1]))) {
    // the normal is the difference of two points this far apart
    double radii = 0;
    for (const int side : {0, 1}) {
      if (IsRounded(m, types[side])) radii += own.geom_size[3 * ids[side]];
    }
    const double apart = std::abs(dist + radii);
    Allow(Allowance::kNearCenters,
          Room(0, std::fmin(4 * depth / apart, kMostTurn)));
  }

  if (types[0] == m.mjGEOM_CAPSULE && types[1] == m.mjGEOM_CAPSULE) {
    // the nearest points slide as the axes become parallel
    auto axis = [&](int geom) -> Vector {
      const double* mat = &poses.Sized("geom_xmat", 9 * m.ngeom)[9 * geom];
      return {mat[2], mat[5], mat[8]};
    };
    const Vector across = Cross(axis(ids[0]), axis(ids[1]));
    const double sine = Max(std::sqrt(Dot(across.data(), across.data())), 1e-9);
    const double slide = std::fmin(depth / (sine * sine), largest_);
    Sizes room = Room(depth, (4 * depth + slide * sine) / size_);
    room[kPos] += slide;
    Allow(Allowance::kParallelCapsules, room);
  }
}

Placement::Sizes Placement::Room(double depth, double turn) const {
  return {depth, turn, 2 * depth + size_ * turn, kTangentTurn * turn};
}

void Placement::Allow(Allowance allowance, const Sizes& room) {
  for (int i = 0; i < kGeometry; ++i) tolerances[i].Allow(allowance, room[i]);
}

void Placement::AllowForNormal(double turn) {
  Allow(Allowance::kTurnedNormal, {largest_ * (turn * turn), 0,
                                   2 * largest_ * turn, kTangentTurn * turn});
}

}  // namespace mujoco_parity::judge
