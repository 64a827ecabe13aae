#include "cc/judge/dense.h"

#include <stdexcept>
#include <type_traits>

#include "cc/judge/spatial.h"

namespace mujoco_parity::judge {
namespace {

// Calls loop(width). The usual widths are constants, so that the compiler
// unrolls the loops over an element's numbers.
template <typename Loop>
void WithWidth(size_t width, Loop loop) {
  if (width == 1) return loop(std::integral_constant<size_t, 1>());
  if (width == 3) return loop(std::integral_constant<size_t, 3>());
  if (width == 6) return loop(std::integral_constant<size_t, 6>());
  if (width == 9) return loop(std::integral_constant<size_t, 9>());
  loop(width);
}

}  // namespace

void Dense::RequireSize(const Numbers& values, size_t size) const {
  if (values.size() != size) {
    throw std::invalid_argument("a comparison of " + std::to_string(size) +
                                " numbers is given " +
                                std::to_string(values.size()));
  }
}

void Dense::Start(const Numbers& reference, const Numbers& value,
                  const Numbers& terms) {
  const size_t elements = reference.size() / rule_->per_element;
  RequireSize(reference, elements * rule_->per_element);
  RequireSize(value, reference.size());
  if (terms.size() > 1) RequireSize(terms, elements);
  unmoved_ = &reference;
  given_ = &value;
  aligned_.clear();
  preferred_.clear();
  for (const size_t at : rule_->quaternions) {
    if (at + 4 > value.size()) throw std::out_of_range("no such quaternion");
    if (Dot(&value[at], &reference[at], 4) < 0) {
      if (aligned_.empty()) aligned_ = value;
      for (size_t i = at; i < at + 4; ++i) aligned_[i] = -value[i];
    }
  }

  const size_t count = reference.size() / width_;
  const size_t per_element = rule_->per_element / width_;
  differences_.resize(count);
  table_.resize(count);
  tolerances_.resize(count);
  const double rounding = rule_->epsilons * kEpsilon;
  const Fixed table = rule_->table;
  const double* theirs = this->value().data();
  double largest = 0;
  bool within = true;
  WithWidth(width_, [&](auto width) {
    for (size_t element = 0, i = 0; element < elements; ++element) {
      const double summed =
          terms.empty() ? 0 : terms[terms.size() > 1 ? element : 0];
      for (const size_t end = i + per_element; i < end; ++i) {
        const double* ours = &reference[i * width];
        const double size = Size(ours, width), scale = std::max(size, summed);
        differences_[i] = Difference(theirs + i * width, ours, width);
        table_[i] = table.Around(size);
        tolerances_[i] = {rounding * scale + kTiny};
        largest = std::max(largest, scale);
        within &= differences_[i] <= tolerances_[i].size;
      }
    }
  });
  within_rounding_ = within;
  most_noise_ = kMostNoise * largest;
  if (!rule_->measured) Allow(Allowance::kTable, table_);
}

bool Dense::Failing() const {
  if (within_rounding_) return false;
  for (size_t i = 0; i < tolerances_.size(); ++i) {
    if (tolerances_[i].IsExceededBy(differences_[i])) return true;
  }
  return false;
}

void Dense::Allow(Allowance allowance, const Numbers& room) {
  RequireSize(room, tolerances_.size());
  for (size_t i = 0; i < room.size(); ++i) {
    tolerances_[i].Allow(allowance, room[i]);
  }
}

void Dense::Allow(Allowance allowance, double room) {
  for (Tolerance& each : tolerances_) each.Allow(allowance, room);
}

void Dense::Widen(const Numbers& sample) {
  RequireSize(sample, value().size());
  const double *moved = sample.data(), *ours = unmoved_->data();
  const double* table = table_.data();
  const double most_noise = most_noise_;
  WithWidth(width_, [&](auto width) {
    for (Tolerance& each : tolerances_) {
      each.Widen(Spread(moved, ours, width), *table++ + most_noise);
      moved += width;
      ours += width;
    }
  });
}

void Dense::WidenBy(Allowance allowance, const Numbers& moved,
                    const Numbers& caps) {
  RequireSize(moved, tolerances_.size());
  if (!caps.empty()) RequireSize(caps, moved.size());
  for (size_t i = 0; i < moved.size(); ++i) {
    const double cap = caps.empty() ? table_[i] + most_noise_ : caps[i];
    tolerances_[i].Widen(moved[i], cap, allowance);
  }
}

void Dense::Prefer(const Numbers& other) {
  RequireSize(other, value().size());
  const size_t size = rule_->per_element;
  for (size_t at = 0; at < other.size(); at += size) {
    const bool nearer = Difference(&value()[at], &other[at], size) <
                        Difference(&value()[at], &reference()[at], size);
    if (!nearer || !AllFinite(&other[at], size)) continue;
    within_rounding_ = false;
    if (preferred_.empty()) preferred_ = *unmoved_;
    std::copy_n(&other[at], size, &preferred_[at]);
    for (size_t i = at; i < at + size; i += width_) {
      differences_[i / width_] = Difference(&value()[i], &other[i], width_);
    }
  }
}

bool Dense::ShadowNatively(const Numbers& single, const Numbers& exact) {
  if (single.size() != value().size() || exact.size() != value().size()) {
    return false;
  }
  const Numbers noise = Each(tolerances_.size(), [&](size_t i) {
    return Difference(&single[i * width_], &exact[i * width_], width_);
  });
  const double largest = Largest(noise);
  if (largest == kInfinity) return false;
  for (size_t i = 0; i < noise.size(); ++i) {
    const double apart =
        Difference(&exact[i * width_], &(*unmoved_)[i * width_], width_);
    if (!(apart <= Max(largest, tolerances_[i].size / kSafety))) return false;
  }
  for (size_t i = 0; i < noise.size(); ++i) {
    tolerances_[i].Allow(Allowance::kNativeShadow,
                         std::min(kSafety * noise[i], table_[i]));
  }
  return true;
}

void Dense::Enter(Account& account) const {
  if (within_rounding_ && most_noise_ < kInfinity && !tolerances_.empty()) {
    size_t worst = 0;
    double largest = 0;
    for (size_t i = 0; i < tolerances_.size(); ++i) {
      const double error = differences_[i] / tolerances_[i].size;
      worst = error > largest ? i : worst;
      largest = std::max(largest, error);
    }
    account.Enter(differences_[worst], tolerances_[worst]);
    return;
  }
  // Among equal errors, an account names the allowance of the last entered.
  for (size_t i = tolerances_.size(); i--;) {
    Excess* excess = account.Enter(differences_[i], tolerances_[i]);
    if (!excess) continue;
    size_t at = i * width_;
    while (Difference(&value()[at], &reference()[at]) < differences_[i]) ++at;
    excess->element = at / rule_->per_element;
    excess->column = at % rule_->per_element;
    excess->reference = reference()[at];
    excess->value = value()[at];
  }
  std::reverse(account.excess.begin(), account.excess.end());
}

}  // namespace mujoco_parity::judge
