// Copies of every stage's inputs, each moved by up to one float32 step.
#ifndef CC_JUDGE_JITTER_H_
#define CC_JUDGE_JITTER_H_

#include <atomic>
#include <functional>
#include <mutex>

#include "cc/judge/model.h"
#include "cc/judge/tolerance.h"

namespace mujoco_parity::judge {

// Threads may share it.
class Jitter {
 public:
  struct Input {
    Key name;
    size_t row_length;  // if it is a table
  };
  // Returns, for a sample and each input, a relative error for each number.
  using Patterns = std::function<std::vector<Numbers>(int sample)>;

  // The model must outlive it.
  Jitter(const Model& m, std::vector<Input> inputs, Patterns patterns);

  // Writes the inputs of `given` to `moved`, as the sample moves them.
  void Move(int sample, const Arrays& given, Arrays& moved) const;

 private:
  // What a number's float32 step is relative to.
  enum class Scale {
    kExact,  // it is not moved
    kItself,
    kVector,  // the largest component of its vector
    kOne,
    kMass,
    kAcceleration,
    kContact,
    kRow,
  };

  Scale ScaleOf(const std::string& name, bool has_history) const;
  const std::vector<Numbers>& PatternsOf(int sample) const;

  const Model& m_;
  const std::vector<Input> inputs_;
  std::vector<Scale> scales_;
  const Patterns make_patterns_;
  mutable std::mutex mutex_;
  mutable std::array<std::atomic<bool>, kMostSamples> made_ = {};
  mutable std::array<std::vector<Numbers>, kMostSamples> patterns_;
};

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_JITTER_H_
