"""The one formula of a tolerance, and the cap of each allowance."""

import dataclasses

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.core import compiled
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import ledger
from mujoco_parity.core import states
from mujoco_parity.core.record import Record
from mujoco_parity.judge import alignment
from mujoco_parity.judge import dense
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import collision
from mujoco_parity.judge.tolerance import solver
from tests import cpu
from tests import fixture

_PENDULUM = fixture.model('damped_pendulum')
_PAIR = """<mujoco><option ccd_tolerance="{tolerance}"/><worldbody>
  <geom type="{kind}" size=".1 .2 .1"/>
  <body pos=".15 0 0" euler="{angle} 0 0">
    <freejoint/><geom type="{kind}" size=".1 .2 .1"/>
  </body>
</worldbody></mujoco>"""


def _names(tolerance):
  return [allowances.ALL[code].name for code in tolerance.source.ravel()]


def _with_tolerances_of_one(states):
  field = dataclasses.replace(
    fields.BY_NAME['qacc'], epsilons=1 / allowances.EPSILON
  )
  ones = np.ones((states, 1))
  return dense.Dense(_PENDULUM, field, ones, ones, 0, True)


class FormulaTest(absltest.TestCase):
  def test_the_largest_allowance_counts_and_is_named(self):
    compared = _with_tolerances_of_one(4)
    compared.allow(allowances.TABLE, np.c_[[0.5, 2, 2, np.nan]])
    compared.allow(allowances.SOLVER_STOP, np.c_[[0, 1.5, 3, 0]])
    np.testing.assert_allclose(compared.tolerance.size.ravel(), [1, 2, 3, 1])
    self.assertEqual(
      _names(compared.tolerance),
      ['rounding', 'table', 'solver_stop', 'rounding'],
    )

  def test_noise_widens_only_its_own_numbers_and_never_narrows(self):
    compared = _with_tolerances_of_one(3)
    for moved in ([0.5, 100, 0], [0, 0, 0]):
      compared.allow_for_noise(allowances.SCATTER, np.c_[moved], np.full(1, 10))
    np.testing.assert_allclose(compared.tolerance.size.ravel(), [4, 10, 1])
    np.testing.assert_array_equal(
      compared.tolerance.noise.ravel(), [0.5, 100, 0]
    )

  def test_the_compiled_judge_has_the_same_codes(self):
    for name, code in compiled.rules.ALLOWANCES.items():
      self.assertEqual(allowances.ALL[code].name, name)
    for name, code in compiled.rules.DOUBTS.items():
      self.assertEqual(ledger.Doubt(code).name.lower(), name)

  def test_each_is_in_a_result(self):
    result = cpu.check(_PENDULUM, steps=4)
    for index, each in enumerate(allowances.ALL):
      self.assertEqual(each.code, index)
      self.assertEqual(result.allowances[each.name].equation, each.equation)
      self.assertNotEmpty(result.allowances[each.name].cap)

  def test_rounding_stays_under_its_cap(self):
    self.assertLessEqual(max(each.epsilons for each in fields.FIELDS), 64)


def _record(qacc):
  return Record(states.initial(_PENDULUM), {'qacc': np.array([[qacc]])})


def _qacc(value):
  """Returns the comparison of one qacc with MuJoCo's -187."""
  arrays = np.array([[-187.0]]), np.array([[value]])
  return dense.Dense(_PENDULUM, fields.BY_NAME['qacc'], *arrays, 0, True)


class ShadowCapTest(parameterized.TestCase):
  @parameterized.parameters(
    (-187.01, -187.07, None),
    (-187.01, -187.1, ledger.Doubt.NONE),
    (0, -184, None),
    (0, 0, ledger.Doubt.ILL_CONDITIONED),
    (np.nan, -187.1, ledger.Doubt.NONE),
    (0, np.nan, ledger.Doubt.NONE),
  )
  def test_emulated(self, shadow, value, doubt):
    compared, first = _qacc(float(value)), np.arange(1)
    with np.errstate(invalid='ignore'):
      compared.widen(_record(float(shadow)), first, first)
      excess = compared.accounts()['qacc'].excess
    self.assertEqual(list(excess['doubt']), [] if doubt is None else [doubt])

  @parameterized.parameters(
    (-187.01, -187, 0.08),
    (0, -187, fields.SOLVER.around(187)),
    (-100.01, -100, 16 * 187 * allowances.EPSILON),  # another version's result
  )
  def test_native(self, single, double, expected):
    compared = _qacc(0.0)
    compared.compiled.shadow_natively([[single]], [[double]])
    self.assertAlmostEqual(compared.tolerance.size.item(), expected)


class SolverCapTest(fixture.TestCase):
  def _moved(self, name, shift, **options):
    def change(record):
      if name in record.arrays:
        record.arrays[name][:, 2] += shift

    engine = cpu.faulty(record=change)
    options = {'steps': 10, 'keyframe': 0, 'levels': (1, 2), **options}
    return cpu.check(fixture.model('sensed'), engine, **options)

  def test_a_loose_stopping_rule_allows_no_more_than_the_table(self):
    loose = {'override': 'opt.tolerance=100'}
    self.assertNotIn('qacc', fixture.failed(self._moved('qacc', 0.05, **loose)))
    finding = self._moved('qacc', 5, **loose).findings[0]
    self.assertEqual(
      (finding.field, finding.allowance), ('qacc', 'solver_stop')
    )
    self.assertAlmostEqual(
      finding.tolerance, fields.SOLVER.around(finding.reference), places=5
    )

  def test_a_solution_that_costs_more_has_no_such_allowance(self):
    self.assert_fails(self._moved('qacc', 0.05), 'qacc')

  @parameterized.parameters((1e-4, []), (0.05, ['qfrc_constraint.given_qacc']))
  def test_forces_drift_by_a_hundredth_of_the_table(self, shift, failed):
    result = self._moved('qfrc_constraint', shift, levels=(1,))
    self.assertEqual(fixture.failed(result), failed)

  def test_an_unseen_solve_needs_a_constraint(self):
    room = solver.unseen_in_step(
      _PENDULUM, np.full((2, 1), 100.0), np.array([False, True])
    )
    rounding = 256 * allowances.EPSILON * 100
    np.testing.assert_allclose(room[:, 0] / 0.002, [rounding, 1.1 + rounding])

  def test_an_unseen_solve_moves_only_sensors_of_acceleration(self):
    room = solver.unseen_in_sensors(
      _PENDULUM, np.full((2, 4), 10.0), np.array([False, True])
    )
    np.testing.assert_allclose(room, [[0] * 4, [0, 0.2, 0.2, 0.2]])

  @parameterized.parameters(
    (700, 0.005, 0), (700, 0.05, 0.05), (7, 0.005, 0.005)
  )
  def test_a_historys_clock_is_moved_by_at_most_a_hundredth_of_a_step(
    self, steps, off, left
  ):
    start = states.initial(_PENDULUM)
    parts = {**start.parts, 'history': np.zeros((1, 0))}
    parts['time'] = np.array([[0.002 * (steps + off)]])
    moved = alignment.exact_state(_PENDULUM, states.States(parts))
    self.assertAlmostEqual(moved['time'].item() / 0.002, steps + left)


class CollisionCapTest(parameterized.TestCase):
  def _pairs(self, kind, angle=30, tolerance=1e-6, turn=0):
    text = _PAIR.format(kind=kind, angle=angle, tolerance=tolerance)
    mjd = mujoco.MjData(mjm := mujoco.MjModel.from_xml_string(text))
    mujoco.mj_kinematics(mjm, mjd)
    names = ('xpos', 'geom_xpos', 'geom_xmat')
    poses = {name: getattr(mjd, name).reshape(1, -1) for name in names}
    pair = elements.pair_code(mjm, np.array([[0, 1]]))
    record = Record(states.initial(mjm), poses)
    return collision.Pairs(
      mjm, record, np.zeros(1, int), pair, np.zeros(1), turn
    )

  def test_a_closed_form_has_only_rounding(self):
    for tolerance in self._pairs('sphere', tolerance=0.1).tolerances.values():
      self.assertEqual(_names(tolerance), ['rounding'])
      self.assertLess(tolerance.size.item(), 1e-4)

  @parameterized.parameters((1e-6, 0.001, 0.01), (0.1, 0.1, 0.1))
  def test_convex_search(self, ccd_tolerance, least, most):
    pairs = self._pairs('ellipsoid', tolerance=ccd_tolerance)
    self.assertEqual(_names(pairs.tolerances['normal']), ['convex_search'])
    self.assertBetween(pairs.tolerances['normal'].size.item(), least, most)

  @parameterized.parameters((30, 0, 1e-4), (0, 0.2, 0.301))
  def test_parallel_capsules(self, angle, least, most):
    tolerances = self._pairs('capsule', angle).tolerances
    self.assertEqual(_names(tolerances['pos']), ['parallel_capsules'])
    self.assertBetween(tolerances['pos'].size.item(), least, most)
    self.assertLess(tolerances['dist'].size.item(), 1e-6)

  def test_a_turned_normal_does_not_excuse_itself(self):
    pairs = self._pairs('sphere', turn=0.1)
    sizes = {name: each.size.item() for name, each in pairs.tolerances.items()}
    self.assertLess(sizes.pop('normal'), 1e-4)
    self.assertSequenceAlmostEqual(list(sizes.values()), [1e-3, 0.02, 0.4])


if __name__ == '__main__':
  absltest.main()
