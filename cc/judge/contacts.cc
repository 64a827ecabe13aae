#include "cc/judge/contacts.h"

#include "cc/judge/spatial.h"

namespace mujoco_parity::judge {
namespace {

using Point = Contacts::Point;
using Points = Contacts::Points;
using Row = std::array<double, contact::kColumns>;

// The columns of each field after the count.
constexpr struct {
  int first, count;
} kColumns[Contacts::kFields] = {{contact::kDist, 1},
                                 {contact::kNormal, 3},
                                 {contact::kPos, 3},
                                 {contact::kTangent, 3},
                                 {contact::kDim, 1},
                                 {contact::kMargin, 1},
                                 {contact::kFriction, 5},
                                 {contact::kSolref, 2},
                                 {contact::kSolrefFriction, 2},
                                 {contact::kSolimp, 5}};

Points OfPair(const std::vector<Point>& points, int64_t code) {
  const Point *begin = points.data(), *end = begin + points.size();
  const Point* first = std::partition_point(
      begin, end, [&](const Point& each) { return each.pair < code; });
  return {first, std::find_if(first, end, [&](const Point& each) {
            return each.pair != code;
          })};
}

// Whether a contact is too deep for rounding to remove it.
bool IsSure(const Point& point, double grazing) {
  return !(point.row[contact::kDist] >= point.reach - grazing);
}

int CountSure(Points points, double grazing) {
  return std::count_if(points.begin(), points.end(), [&](const Point& each) {
    return IsSure(each, grazing);
  });
}

double Deepest(Points points) {
  double deepest = kInfinity;
  for (const Point& each : points) {
    deepest = Min(deepest, each.row[contact::kDist]);
  }
  return deepest;
}

// Two <pair> elements of the same geoms give two contacts at each point. If the
// model may have such, the parameters tell them apart.
const Row& Nearest(const Model& m, Points points, const Row& row) {
  const Point* nearest = points.first;
  double least = kInfinity;
  for (const Point& each : points) {
    double distance = 0;
    auto add = [&](int field) {
      const auto [first, count] = kColumns[field];
      for (int i = first; i < first + count; ++i) {
        distance += (each.row[i] - row[i]) * (each.row[i] - row[i]);
      }
    };
    add(kPos);
    for (int i = kGeometry; m.repeats_pairs && i < Contacts::kFields; ++i)
      add(i);
    if (distance < least) {
      least = distance;
      nearest = &each;
    }
  }
  return nearest->row;
}

// Gives `partner` the position of `row`, clipped to the box around `points`.
void ClipInto(Points points, const Row& row, Row& partner) {
  for (int i = contact::kPos; i < contact::kPos + 3; ++i) {
    double low = kInfinity, high = -kInfinity;
    for (const Point& each : points) {
      low = Min(low, each.row[i]);
      high = Max(high, each.row[i]);
    }
    partner[i] = Clip(row[i], low, high);
  }
}

// Puts their first tangent in the form nearest to ours. Tangents that the
// symmetry of the friction cone makes equivalent count as equal.
void AlignTangent(const Model& m, const Row& ours, Row& theirs) {
  const double* friction = &ours[contact::kFriction];
  const bool round = friction[0] == friction[1] && friction[3] == friction[4];
  const double* tangent = &ours[contact::kTangent];
  auto aligned = [&](int column) {
    const double* own = &theirs[column];
    const double sign = Dot(tangent, own) < 0 ? -1 : 1;
    return Vector{sign * own[0], sign * own[1], sign * own[2]};
  };
  const Vector first = aligned(contact::kTangent);
  const Vector second = aligned(contact::kSecondTangent);
  const double* nearest = first.data();
  if (ours[contact::kDim] == 1 || (round && m.elliptic)) {
    nearest = tangent;
  } else if (round && Difference(second.data(), tangent, 3) <
                          Difference(first.data(), tangent, 3)) {
    nearest = second.data();
  }
  std::copy_n(nearest, 3, &theirs[contact::kTangent]);
}

// Calls visit(our row, their row) for each sure contact of either engine and
// the other's nearest.
template <typename Visit>
void Match(const Model& m, Points ours, Points theirs, double grazing,
           Visit visit) {
  if (!ours.size() || !theirs.size()) return;
  const bool uneven = ours.size() != theirs.size();
  const double our_depth = Deepest(ours), their_depth = Deepest(theirs);
  for (const bool from_ours : {true, false}) {
    const Points one = from_ours ? ours : theirs;
    const Points two = from_ours ? theirs : ours;
    for (const Point& point : one) {
      if (!IsSure(point, grazing)) continue;
      Row row = point.row, partner = Nearest(m, two, row);
      // where the counts differ, the smaller set of points must lie within the
      // bounding box of the larger
      if (one.size() < two.size()) ClipInto(two, row, partner);
      if (one.size() > two.size()) {
        std::copy_n(&row[contact::kPos], 3, &partner[contact::kPos]);
      }
      Row& our = from_ours ? row : partner;
      Row& their = from_ours ? partner : row;
      // and only the deepest contacts of the two sets must have the same depth
      if (uneven) {
        our[contact::kDist] = our_depth;
        their[contact::kDist] = their_depth;
      }
      // an adhesive contact loses its friction as it passes its margin
      if (std::abs(our[contact::kDist] - our[contact::kMargin]) < grazing) {
        their[contact::kDim] = our[contact::kDim];
      }
      AlignTangent(m, our, their);
      visit(our, their);
    }
  }
}

}  // namespace

int Contacts::Pair::Off() const {
  return std::max({their_sure - most, fewest - their_count, 0});
}

bool Contacts::Pair::IsMisplaced() const {
  for (int i = 0; i < kGeometry; ++i) {
    if (placement.tolerances[i].IsExceededBy(worst[i].difference)) return true;
  }
  return false;
}

// Keeps the contacts that have an effect, sorted by pair.
void Contacts::Read(const Numbers& table, std::vector<Point>& points) const {
  struct Found {
    int64_t pair;
    size_t at;
    bool operator<(const Found& other) const {
      return pair != other.pair ? pair < other.pair : at < other.at;
    }
  };
  std::vector<Found> order;
  order.reserve(table.size() / contact::kColumns);
  for (size_t at = 0; at < table.size(); at += contact::kColumns) {
    if (IsListed(m_, &table[at]))
      order.push_back({PairCode(m_, &table[at]), at});
  }
  std::sort(order.begin(), order.end());

  points.clear();
  for (const auto [pair, at] : order) {
    const double reach = Reach(m_, own_, &table[at]);
    // a NaN depth counts as touching, so that it is seen
    if (table[at + contact::kDist] >= reach) continue;
    Row& row = points.emplace_back(Point{pair, reach, {}}).row;
    std::copy_n(&table[at], row.size(), row.begin());
    if (row[0] > row[1]) {
      for (int i = 0; i < 3; ++i) row[contact::kNormal + i] *= -1;
    }
    // zeros stand for the contact's solref, and an engine may write either
    double* own = &row[contact::kSolrefFriction];
    if (std::equal(own, own + 2, &row[contact::kSolref])) own[0] = own[1] = 0;
  }
}

void Contacts::Start(const Arrays& ours, const Numbers& theirs) {
  Read(ours["contact"], ours_);
  Read(theirs, others_);
  std::vector<int64_t> codes;
  for (const Point& each : ours_) codes.push_back(each.pair);
  for (const Point& each : others_) codes.push_back(each.pair);
  std::sort(codes.begin(), codes.end());
  codes.erase(std::unique(codes.begin(), codes.end()), codes.end());
  pairs_.clear();
  for (const int64_t code : codes) AddPair(ours, code);
}

void Contacts::AddPair(const Arrays& poses, int64_t code) {
  const Points ours = OfPair(ours_, code), theirs = OfPair(others_, code);
  Pair& pair = pairs_.emplace_back(
      Pair{code, ours, Placement(m_, own_, poses, code, Deepest(ours))});
  for (int i = 0; i < kGeometry; ++i) {
    if (rules_[i].measured) continue;
    pair.placement.tolerances[i].Allow(Allowance::kTable,
                                       rules_[i].table.absolute);
  }
  pair.grazing = pair.placement.tolerances[kDist].size;
  pair.fewest = CountSure(ours, pair.grazing);
  pair.most = ours.size();
  pair.their_sure = CountSure(theirs, pair.grazing);
  pair.their_count = theirs.size();
  pair.worst = Compare(pair, theirs, kFields);
}

// Compares the first `fields` fields. The differences of parameters are
// relative.
Contacts::Differences Contacts::Compare(const Pair& pair, Points other,
                                        int fields) const {
  Differences worst;
  Match(m_, pair.ours, other, pair.grazing,
        [&](const Row& ours, const Row& theirs) {
          for (int field = 0; field < fields; ++field) {
            const auto [first, count] = kColumns[field];
            for (int i = first; i < first + count; ++i) {
              double gap = Difference(&theirs[i], &ours[i]);
              if (field >= kGeometry) gap /= std::abs(ours[i]) + 1e-9;
              if (gap > worst[field].difference || std::isnan(gap)) {
                worst[field] = {gap, ours[i], theirs[i], i - first};
              }
            }
          }
        });
  return worst;
}

void Contacts::Widen(const Numbers& sample) {
  Read(sample, others_);
  for (Pair& pair : pairs_) {
    const Points points = OfPair(others_, pair.code);
    pair.fewest = std::min(pair.fewest, CountSure(points, pair.grazing));
    pair.most = std::max(pair.most, points.size());
    if (!pair.IsMisplaced()) continue;
    const Differences moved = Compare(pair, points, kGeometry);
    for (int i = 0; i < kGeometry; ++i) {
      pair.placement.tolerances[i].Widen(
          Size(&moved[i].difference),
          kMostNoise * pair.placement.Scale(i) + rules_[i].table.absolute);
    }
  }
}

bool Contacts::Failing() const {
  return std::any_of(pairs_.begin(), pairs_.end(), [](const Pair& pair) {
    return pair.Off() || pair.IsMisplaced();
  });
}

bool Contacts::Ambiguous() const {
  return std::any_of(pairs_.begin(), pairs_.end(),
                     [](const Pair& pair) { return pair.fewest != pair.most; });
}

bool Contacts::Searched() const {
  for (const Pair& pair : pairs_) {
    for (const Tolerance& each : pair.placement.tolerances) {
      if (each.source != Allowance::kRounding) return true;
    }
  }
  return false;
}

void Contacts::Enter(Account* accounts) {
  for (Pair& pair : pairs_) {
    if (Excess* excess = accounts[0].Enter(pair.Off(), kHalf)) {
      excess->element = pair.code;
      excess->reference = pair.ours.size();
      excess->value = pair.their_count;
    }

    // One fault of a collider shows in both depth and normal. The normal
    // excuses the other fields only if its error is the larger.
    const auto& tolerances = pair.placement.tolerances;
    const double turn = pair.worst[kNormal].difference;
    if (tolerances[kNormal].IsExceededBy(turn) &&
        turn / tolerances[kNormal].size >
            pair.worst[kDist].difference / tolerances[kDist].size) {
      pair.placement.AllowForNormal(turn);
    }

    for (int field = 0; field < kFields; ++field) {
      Tolerance tolerance{8 * kEpsilon};
      if (field < kGeometry) {
        tolerance = tolerances[field];
      } else if (!rules_[field].measured) {
        tolerance.Allow(Allowance::kTable, rules_[field].table.relative);
      }
      const Worst& worst = pair.worst[field];
      if (Excess* excess =
              accounts[1 + field].Enter(worst.difference, tolerance)) {
        excess->element = pair.code;
        excess->column = worst.column;
        excess->reference = worst.reference;
        excess->value = worst.value;
      }
    }
  }
}

}  // namespace mujoco_parity::judge
