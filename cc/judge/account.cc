#include "cc/judge/account.h"

#include <unordered_map>

namespace mujoco_parity::judge {
namespace {

// of an element's excesses; enough to tell rounding's tail from a fault
constexpr size_t kMostKept = 16;

double Error(const Excess& each) { return each.error; }

double Distance(const Excess& each) {
  const double gap = std::abs(each.value - each.reference);
  return std::isnan(gap) ? kInfinity : gap;
}

// Marks the `most` largest of each group; of equals, the first.
void KeepLargest(const std::vector<Excess>& excess, int64_t Excess::* group,
                 double (*size)(const Excess&), size_t most,
                 std::vector<bool>& kept) {
  std::unordered_map<int64_t, std::vector<size_t>> largest;
  for (size_t i = 0; i < excess.size(); ++i) {
    const Excess& each = excess[i];
    auto& best = largest[2 * (each.*group) + (each.doubt != Doubt::kNone)];
    auto place = best.end();
    while (place != best.begin() && size(excess[place[-1]]) < size(each)) {
      --place;
    }
    best.insert(place, i);
    if (best.size() > most) best.pop_back();
  }
  for (const auto& [key, best] : largest) {
    for (const size_t i : best) kept[i] = true;
  }
}

}  // namespace

Excess& Account::Exceed(double difference, const Tolerance& tolerance) {
  Excess& added = excess.emplace_back();
  added.error = difference / tolerance.size;
  added.tolerance = tolerance.size;
  added.allowance = tolerance.source;
  // noise past the shadows' cap does not pass a number, but leaves it in doubt
  if (difference <= kSafety * tolerance.noise) {
    added.doubt = Doubt::kIllConditioned;
  }
  return added;
}

void Thin(std::vector<Excess>& excess) {
  std::vector<bool> kept(excess.size());
  KeepLargest(excess, &Excess::state, Error, 1, kept);
  KeepLargest(excess, &Excess::element, Error, kMostKept, kept);
  KeepLargest(excess, &Excess::element, Distance, 1, kept);
  size_t count = 0;
  for (size_t i = 0; i < excess.size(); ++i) {
    if (kept[i]) excess[count++] = excess[i];
  }
  excess.resize(count);
}

}  // namespace mujoco_parity::judge
