"""The intervals of `policy` keep their error rate, and decide no more."""

from absl.testing import absltest
from absl.testing import parameterized
import numpy as np

from mujoco_parity.commands.policy import episodes
from mujoco_parity.commands.policy import intervals
from mujoco_parity.commands.policy import metrics
from mujoco_parity.commands.policy import options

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

    verdicts = [run(run(64).needed(0.1)).verdict(0.1) for _ in range(100)]
    self.assertGreaterEqual(verdicts.count('match'), 65)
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

  def test_ties_in_float32_are_no_rare_events(self):
    values = np.linspace(1, 2, 16)
    rounded = _between(values, values + 1e-7 * (np.arange(16) < 3))
    self.assertEqual(rounded.verdict(0.01), 'match')
    self.assertEqual(_between(values, values).verdict(0.01), 'inconclusive')

  def test_a_share_is_covered(self):
    rng, missed = np.random.default_rng(0), 0
    for _ in range(400):
      common, one, other = rng.normal(size=(3, 32))
      part, whole = 0.6 + common + one, 2 + common + other
      low, high = intervals.ratio_interval(part, whole, _TAIL)
      missed += not low <= 0.3 <= high
    self.assertBetween(missed, 1, 1.5 * 400 * 2 * _TAIL)

  def test_a_gap_that_is_likely_asks_only_for_the_episodes_that_show_it(self):
    found = intervals.Difference(0.5, 1.0, 2.0, 24, _TAIL)
    self.assertEqual(found.least, 0)
    self.assertLess(found.needed(0.01, differs_at=0), 200)


def _differs_at_any_look(rng, shift=0.0):
  """Compares 12 metrics of chaotic episodes, after 16, 32 and 64 of them."""
  draws = (
    lambda: rng.normal(5, 1, (4, 64)),
    lambda: rng.exponential(size=(4, 64)),
    lambda: rng.lognormal(size=(4, 64)),
    lambda: 1.0 * (rng.random((4, 64)) < 0.1),
  )
  values = {f'{i}': draws[i % 4]() for i in range(12)}
  values['0'][1] += shift
  for count in (16, 32, 64):
    scores = [
      episodes.Scores(
        {name: each[engine, :count] for name, each in values.items()},
        frozenset({'3', '7', '11'}),
        np.ones(count, bool),
      )
      for engine in range(4)
    ]
    rules = metrics.Rules(options.Options(), metrics.Engines(*scores), looks=3)
    for name in values:
      if rules.verdict(name, rules.difference(name, *scores[:2])) == 'differs':
        return True
  return False


class LooksTest(absltest.TestCase):
  def test_at_most_5_of_100_sound_comparisons_differ(self):
    rng = np.random.default_rng(0)
    self.assertLessEqual(sum(_differs_at_any_look(rng) for _ in range(100)), 5)
    self.assertTrue(all(_differs_at_any_look(rng, 2) for _ in range(5)))


if __name__ == '__main__':
  absltest.main()
