#include "cc/judge/ledger.h"

#include <atomic>
#include <chrono>
#include <future>

namespace mujoco_parity::judge {
namespace {

constexpr size_t kMostMeasures = 10;
// A dense field's excesses are thinned whenever there are this many more, so
// that a fault in every number of every state does not fill the memory.
constexpr size_t kUnthinned = 4096;
constexpr std::chrono::milliseconds kPollEvery(100);

// What one thread has found, besides its rows of the ledger.
struct Share {
  std::vector<std::vector<Excess>> excess;
  std::vector<size_t> thinned;  // the size of each list after it was thinned
  std::set<int64_t> active;
  std::vector<bool> actuators;
};

void Add(const Plan& plan, size_t state, const Outcome& outcome, Ledger& ledger,
         Share& share) {
  const size_t fields = plan.fields.size();
  for (size_t i = 0; i < fields; ++i) {
    const Account& account = outcome.accounts[i];
    ledger.errors[state * fields + i] = account.error;
    ledger.allowances[state * fields + i] = account.allowance;
    std::vector<Excess>& excess = share.excess[i];
    for (const Excess& each : account.excess) {
      excess.emplace_back(each).state = state;
    }
    if (i < plan.dense && excess.size() > 2 * share.thinned[i] + kUnthinned) {
      Thin(excess);
      share.thinned[i] = excess.size();
    }
  }
  ledger.native[state] = outcome.native;
  ledger.ambiguous[state] = outcome.ambiguous;
  ledger.unstable[state] = outcome.unstable;
  for (size_t i = 0; i < std::min(outcome.measures.size(), kMostMeasures);
       ++i) {
    const auto [name, value] = outcome.measures[i];
    ledger.measures[state * kMostMeasures + i] = value;
    if (!state) ledger.measure_names.push_back(name);
  }
  share.active.insert(outcome.active.begin(), outcome.active.end());
  for (const size_t actuator : outcome.actuators) {
    if (actuator >= share.actuators.size())
      share.actuators.resize(actuator + 1);
    share.actuators[actuator] = true;
  }
}

void Merge(const Plan& plan, const std::vector<Share>& shares, Ledger& ledger) {
  for (size_t i = 0; i < plan.fields.size(); ++i) {
    std::vector<Excess>& excess = ledger.excess.emplace_back();
    for (const Share& share : shares) {
      excess.insert(excess.end(), share.excess[i].begin(),
                    share.excess[i].end());
    }
    std::stable_sort(excess.begin(), excess.end(),
                     [](const Excess& one, const Excess& two) {
                       return one.state < two.state;
                     });
    if (i < plan.dense) Thin(excess);
  }
  for (const Share& share : shares) {
    ledger.active.insert(share.active.begin(), share.active.end());
    for (size_t i = 0; i < share.actuators.size(); ++i) {
      if (share.actuators[i]) ledger.actuators.insert(i);
    }
  }
}

}  // namespace

Ledger JudgeAll(const Plan& plan, size_t threads,
                const std::function<void()>& poll) {
  using Clock = std::chrono::steady_clock;
  const size_t states = plan.batch.states, fields = plan.fields.size();
  Ledger ledger;
  ledger.errors.resize(states * fields);
  ledger.allowances.resize(states * fields);
  ledger.native = ledger.ambiguous = ledger.unstable =
      std::vector<uint8_t>(states);
  ledger.measures.resize(states * kMostMeasures);

  // States differ in cost 24-fold, so each thread takes the next when it is
  // free.
  std::atomic<size_t> next{0};
  auto work = [&](size_t thread) {
    Share share{std::vector<std::vector<Excess>>(fields),
                std::vector<size_t>(fields)};
    try {
      Measurement measurement(plan, thread);
      auto polled = Clock::now();
      for (size_t state; (state = next++) < states;) {
        Add(plan, state, measurement.Judge(state), ledger, share);
        if (!thread && Clock::now() - polled > kPollEvery) {
          poll();
          polled = Clock::now();
        }
      }
    } catch (...) {
      next = states;  // which stops the others
      throw;
    }
    for (size_t i = 0; i < plan.dense; ++i) Thin(share.excess[i]);
    return share;
  };

  std::vector<std::future<Share>> others;
  for (size_t thread = 1; thread < threads; ++thread) {
    others.push_back(std::async(std::launch::async, work, thread));
  }
  std::vector<Share> shares;
  shares.push_back(work(0));
  for (auto& each : others) shares.push_back(each.get());
  Merge(plan, shares, ledger);
  return ledger;
}

}  // namespace mujoco_parity::judge
