"""Noise is neither large nor systematic."""

from absl.testing import absltest
from absl.testing import parameterized
import numpy as np

from mujoco_parity.judge.tolerance import tail


class TailTest(parameterized.TestCase):
  @parameterized.parameters(
    ([1.2], 200, True),
    ([3.7], 200, True),
    ([3.9], 200, False),
    ([1.01], 1, False),
    ([1.1] * 5, 200, False),
    ([1.06, 1.1, 1.3, 1.4, 1.9, 2.2, 2.6], 50_000, True),
    ([1.1] * 500, 50_000, False),
    ([8.0], 10**6, True),
    ([8.1], 10**9, False),
    ([np.inf], 10**9, False),
    ([np.nan, 1.1], 10**9, False),
  )
  def test_examples(self, errors, states, expected):
    self.assertEqual(tail.is_noise(np.array(errors), states), expected)

  @parameterized.parameters(200, 5000, 200_000)
  def test_a_fault_in_one_state_of_twenty_is_never_noise(self, states):
    self.assertFalse(tail.is_noise(np.full(states // 20, 1.001), states))

  def test_a_larger_or_further_error_never_turns_a_fault_into_noise(self):
    rng, faults = np.random.default_rng(0), 0
    for _ in range(300):
      errors = 1 + rng.pareto(2, rng.integers(1, 8))
      if not tail.is_noise(errors, 2000):
        faults += 1
        self.assertFalse(tail.is_noise(1.1 * errors, 2000))
        self.assertFalse(tail.is_noise(np.append(errors, 1.01), 2000))
    self.assertBetween(faults, 30, 270)


if __name__ == '__main__':
  absltest.main()
