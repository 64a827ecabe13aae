"""The intervals of `policy` keep their error rate, and decide no more."""

from absl.testing import absltest
from absl.testing import parameterized
import numpy as np

from mujoco_parity.commands.policy import intervals

_TAIL = 0.025


def _between(first, second, is_rate=False):
  return intervals.Difference.between(first, second, is_rate, _TAIL)


class IntervalsTest(parameterized.TestCase):
  @parameterized.parameters(
    (0.025, 1, 12.706),
    (0.025, 7, 2.365),
    (0.0005, 2, 31.599),
    (0.005, 30, 2.750),
    (0.025, 10**7, 1.960),
  )
  def test_students_quantile(self, tail, freedom, tabled):
    self.assertAlmostEqual(intervals.student(tail, freedom), tabled, delta=2e-3)

  @parameterized.named_parameters(
    ('normal', lambda rng, n: rng.normal(size=n), 0, False),
    ('skewed', lambda rng, n: rng.exponential(size=n), 1, False),
    ('rare_falls', lambda rng, n: 1.0 * (rng.random(n) < 0.03), 0.03, True),
    ('rare_costs', lambda rng, n: 50.0 * (rng.random(n) < 0.03), 1.5, False),
  )
  def test_the_true_difference_is_covered(self, draw, truth, is_rate):
    rng, missed = np.random.default_rng(0), 0
    usual = np.full(32, 0.0 if is_rate else 50.0)
    for _ in range(400):
      low, high = _between(usual, usual + draw(rng, 32), is_rate).interval
      missed += not low <= truth <= high
    self.assertLessEqual(missed, 400 * 2 * _TAIL)

  def test_no_falls_prove_a_rate_only_in_as_many_episodes_as_it_asks_for(self):
    few = _between(np.zeros(8), np.zeros(8), True)
    self.assertEqual(few.verdict(0.05), 'inconclusive')
    needed = few.needed(0.05)
    self.assertBetween(needed, 72, 80)  # 0.95^72 is 0.025
    enough = _between(np.zeros(needed), np.zeros(needed), True)
    self.assertEqual(enough.verdict(0.05), 'match')

  def test_the_episodes_needed_mostly_decide(self):
    rng = np.random.default_rng(0)

    def run(count):
      return _between(*rng.normal(size=(2, count)))

    verdicts = [run(run(64).needed(0.1)).verdict(0.1) for _ in range(40)]
    self.assertGreaterEqual(verdicts.count('match'), 28)
    self.assertNotIn('differs', verdicts)

  @parameterized.parameters(
    (0.5, 64, 'match'),
    (1.0, 64, 'inconclusive'),
    (-1.5, 64, 'differs'),
    (0.0, 3, 'inconclusive'),
    (9.0, 1, 'inconclusive'),
  )
  def test_a_verdict_needs_the_whole_interval(self, shift, count, verdict):
    noise = 0.1 * np.cos(np.arange(count))
    found = _between(np.zeros(count), shift + noise)
    self.assertEqual(found.verdict(1.0), verdict)


if __name__ == '__main__':
  absltest.main()
