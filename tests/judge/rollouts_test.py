"""The three rules of a rollout: its steps, its drift and its sleep."""

from absl.testing import absltest
from absl.testing import parameterized
import numpy as np

from mujoco_parity.core import states
from mujoco_parity.core.record import Trajectory
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge import drift
from mujoco_parity.judge import sleep
from mujoco_parity.judge import steps
from tests import samples

_MJM = samples.model('damped_pendulum')
_STEPS = 60


def _run(end=0.0, overflow=_STEPS, **more):
  """A rollout that is 0 for 30 steps, and then grows to `end`."""
  qpos = np.append(np.zeros(30), np.linspace(0, 1, _STEPS - 30))[:, None]
  after = {'qpos': np.where(qpos > 0, qpos * end, 0), 'qvel': 0 * qpos, **more}
  return Trajectory(after, 1 * (np.arange(_STEPS) == overflow))


def _asleep(start, stop=_STEPS):
  step = np.arange(_STEPS)[:, None]
  return np.where((start <= step) & (step < stop), 0.0, -11.0)


def _failing(accounts):
  return {
    name: sorted(set(each.excess['state']))
    for name, each in accounts.items()
    if len(each.excess)
  }


class StepsTest(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    start = states.initial(_MJM, 0).repeat(5)
    some = start.replace({'qvel': np.arange(5.0)})
    self.fresh = pipeline.whole(evaluator.installed(_MJM), _MJM, some, True)
    self.after = {
      name.removeprefix('step.'): np.float32(values)
      for name, values in self.fresh.arrays.items()
      if name.startswith(('step.', 'sensordata'))
    }

  def _failing(self, constrained=False, **options):
    mask = np.full(5, constrained)
    compared = steps.compare(_MJM, self.after, self.fresh, mask, **options)
    return _failing(steps.accounts(compared))

  def test_rounding_passes(self):
    self.assertEmpty(self._failing())

  @parameterized.parameters(
    ('qpos', 9e-6),
    ('qvel', 1e-3),
    ('time', 1e-4),
    ('sensordata', 0.1),
    ('qvel', np.nan),
  )
  def test_a_fault_is_found_in_its_step(self, name, shift):
    self.after[name][0] += shift
    self.assertEqual(self._failing(), {f'rollout.{name}': [0]})

  def test_the_table_is_looser(self):
    self.after['qpos'] += 9e-6
    self.assertEmpty(self._failing(tolerance=steps.Tolerance.TABLE))

  def test_a_constraint_leaves_room_for_its_solve(self):
    self.after['qvel'][0] += 3e-4
    self.assertEmpty(self._failing(constrained=True))
    self.assertNotEmpty(self._failing())

  def test_another_outcome_counts_only_where_it_is_given(self):
    self.after['qvel'][:2] = 7
    other = np.array([[7], *[[np.nan]] * 4])
    self.assertEqual(
      self._failing(others=[{'qvel': other}]), {'rollout.qvel': [1]}
    )


class DriftTest(parameterized.TestCase):
  @parameterized.parameters(
    (9e-4, 0, True),
    (2e-3, 1e-7, False),
    (2e-3, 3e-4, True),
    (0.5, 3e-4, False),
    (0.5, 2e-3, True),
    (np.nan, 1.0, False),
  )
  def test_chaos_needs_a_shadow_that_parts(self, theirs, shadow, explained):
    compared = drift.Drift(_run(), _run(theirs), _run(shadow))
    self.assertEqual(compared.is_explained(), explained)

  def test_a_further_shadow_may_be_that_evidence(self):
    compared = drift.Drift(_run(), _run(0.5), _run())
    self.assertEqual(compared.suspect_step, 31)
    self.assertEqual(compared.horizon(_run(0.5)), 31)
    self.assertFalse(compared.is_explained())
    compared.add(_run(0.1))
    self.assertTrue(compared.is_explained())

  def test_what_follows_an_overflow_is_not_compared(self):
    compared = drift.Drift(_run(), _run(0.5, overflow=20), _run())
    error = compared.accounts()['rollout.distance'].error
    np.testing.assert_array_equal(np.isnan(error), np.arange(_STEPS) >= 20)

  @parameterized.parameters((20, True), (29, True), (5, False), (45, False))
  def test_sleep_within_ten_steps_of_mujocos(self, start, explained):
    ours = _run(tree_asleep=_asleep(20))
    compared = drift.Drift(ours, _run(tree_asleep=_asleep(start)), ours)
    self.assertEqual(compared.is_explained(), explained)


class SleepTest(parameterized.TestCase):
  def _first_wrong(self, slow_from, theirs, ours):
    qvel = 1.0 * (np.arange(_STEPS) < slow_from)
    visited = states.initial(_MJM).repeat(_STEPS).replace({'qvel': qvel})
    led = None if ours is None else _run(tree_asleep=ours)
    judged = sleep.Sleep(_MJM, visited, _run(tree_asleep=theirs), led)
    return _failing(judged.accounts()).get('rollout.tree_asleep', [None])[0]

  @parameterized.parameters(18, 19, 20, 21)
  def test_engines_may_count_the_slow_steps_apart(self, start):
    self.assertIsNone(self._first_wrong(10, _asleep(start), _asleep(19)))

  def test_a_tree_may_start_asleep(self):
    self.assertIsNone(self._first_wrong(0, _asleep(0), _asleep(0)))

  @parameterized.named_parameters(
    ('while_it_moves', 10, _asleep(9), _asleep(19), 9),
    ('as_it_turns', 10, _asleep(12), _asleep(19), 12),
    ('from_rest_at_the_start', 0, _asleep(0), _asleep(9), 0),
    ('never', 10, _asleep(_STEPS), _asleep(19), 27),
    ('through_a_push', 10, _asleep(19), _asleep(19, 30), 30),
    ('with_sleep_disabled', 0, _asleep(55), None, 55),
  )
  def test_wrong_sleep(self, slow_from, theirs, ours, step):
    self.assertEqual(self._first_wrong(slow_from, theirs, ours), step)


if __name__ == '__main__':
  absltest.main()
