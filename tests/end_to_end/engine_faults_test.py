"""Faults planted in MJWarp itself, and in each field that it returns."""

import copy
import functools
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco_warp as mjw
import numpy as np
import warp as wp

from mujoco_parity.commands.check import checking
from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.engines import outputs
from mujoco_parity.engines import poison
from mujoco_parity.engines.warp import room
from mujoco_parity.levels import comparison
from tests import fixture

_MODEL = str(fixture.ROOT / 'tests' / 'models' / 'everything.xml')


@functools.cache
def _bench():
  job = checking.Job(_MODEL, checking.Request(steps=60))
  states = job.sample().states
  judge = comparison.Comparison(job.setup('warp', states))
  return judge, states, judge.evaluate(states, step=True)


def _findings(edit):
  judge, states, record = _bench()
  results = {**record.arrays, 'contact': record.contacts, 'efc': record.rows}
  results = copy.deepcopy(results)
  edit(results)
  contacts, rows = results.pop('contact'), results.pop('efc', None)
  record = record.replace(arrays=results, contacts=contacts, rows=rows)
  declared = dict(judge.backend.outputs(True))
  if rows is None:
    del declared[outputs.ROWS]
  with (
    mock.patch.object(judge.backend, 'evaluate', return_value=record),
    mock.patch.object(judge.backend, 'outputs', return_value=declared),
  ):
    return judge.findings(judge.run(states, step=True))


def _after_step(change):
  """Patches MJWarp so that `change(d)` follows each step."""
  step = mjw.step

  def patched(m, d):
    step(m, d)
    change(d)

  return mock.patch.object(mjw, 'step', patched)


_DENSE = [
  field.name
  for field in fields.FIELDS
  if field.kind not in ('pair', 'row', 'slot', 'vertex')
  and field.stage != 'rollout'
  # which a step of this model does not compute
  and field.call not in ('subtreeVel', 'energyVel')
  and not field.name.endswith(('.residual', '.given_qacc'))
]


class FieldTest(parameterized.TestCase):
  def test_untouched_results_match(self):
    self.assertEmpty(_findings(lambda _: None))

  @parameterized.product(name=_DENSE, bad=[False, True])
  def test_dense_field(self, name, bad):
    field = fields.BY_NAME[name]
    source, _, columns = field.part or (name, 0, None)

    def edit(results):
      key = source if source in results else source.replace('xmat', 'xquat')
      values = results[key]
      column = -10 + columns.start if columns else -1
      size = np.abs(values[7]).max() if field.stage == 'solver' else 0
      values[7, column] += (
        np.nan if bad else 0.05 * (size + abs(values[7, column])) + 0.01
      )

    # other fields were computed from the true value, so they seem wrong too
    first = next(f for f in _findings(edit) if f.stage == field.stage)
    self.assertEqual(
      (first.field, first.state, first.failing_states), (name, 7, 1)
    )

  @parameterized.parameters(
    ('contact.dist', 3, -2e-5),
    ('contact.includemargin', 4, 1e-6),
    ('contact.pos', 5, 1e-3),
    ('contact.normal', 8, 1e-2),
    ('contact.frame', 11, 1e-1),
    ('contact.friction', 17, 1e-4),
    ('contact.solref', 22, 1e-6),
    ('contact.solimp', 24, 1e-4),
    ('contact.solreffriction', 29, 1e-3),
    ('contact.dim', 2, 1),
    ('contact.dist', 3, np.nan),
  )
  def test_contact_column(self, name, column, shift):
    def edit(results):
      results['contact'][:, 0, column] += shift

    self.assertEqual(_findings(edit)[0].field, name)

  def test_a_lost_contact(self):
    def edit(results):
      results['contact'][:, 0] = np.nan

    self.assertEqual(_findings(edit)[0].field, 'contact.count')

  def test_contacts_may_come_in_any_order_and_either_way_round(self):
    def edit(results):
      del results['efc']
      contacts = results['contact'] = results['contact'][:, ::-1].copy()
      contacts[:, :, :2] = contacts[:, :, 1::-1].copy()
      contacts[:, :, 8:14] *= -1

    self.assertEmpty(_findings(edit))

  @parameterized.parameters('pos', 'vel', 'frictionloss', 'D', 'aref')
  def test_row_column(self, name):
    def edit(results):
      results['efc'][:, :, batch.ROW.index(name)] *= 1.001

    self.assertEqual(
      {f.field for f in _findings(edit)} & {f'efc_{name}'}, {f'efc_{name}'}
    )

  def test_a_lost_row(self):
    def edit(results):
      results['efc'] = results['efc'][:, 1:]

    (finding,) = _findings(edit)
    self.assertEqual(
      (finding.field, finding.element), ('efc.count', 'equality link')
    )

  def test_forces_that_are_not_those_of_qacc(self):
    def edit(results):
      results['qfrc_constraint'] *= 1.002

    self.assertEqual(_findings(edit)[0].stage, 'solver')

  @parameterized.parameters(('efc_J', batch.JACOBIAN), ('efc_force', 7))
  def test_row_jacobian_and_force(self, name, column):
    def edit(results):
      results['efc'][:, :, column] *= 1.01

    self.assertEqual(_findings(edit)[0].field, name)


class EngineTest(parameterized.TestCase):
  def test_a_backend_that_computes_nothing_differs(self):
    with mock.patch.object(mjw, 'step'), mock.patch.object(mjw, 'forward'):
      for levels in ((1,), (2,), (3,)):
        result = fixture.check(_MODEL, levels=levels, steps=4)
        self.assertEqual(result.verdict, 'differs')

  def test_a_skipped_stage_differs(self):
    with mock.patch('mujoco_warp._src.smooth.kinematics'):
      result = fixture.check(fixture.example('humanoid'), steps=1)
    self.assertEqual(fixture.stages(result)[0], 'kinematics')

  def test_a_preloaded_answer_stays_nan_and_an_unused_zero_does_not(self):
    def engine(masks):
      values = np.where(masks['x'], np.nan, [[5.0, 0.0, 0.0]])
      values[0, 2] = 7
      return {'x': values}, None

    outputs, _ = poison.Poison({'x': np.ones(3, bool)}).run(engine)
    np.testing.assert_array_equal(outputs['x'], [[np.nan, 0, 7]])

  def test_nan_is_a_finding_and_valid_json(self):
    path = self.create_tempfile().full_path
    with _after_step(lambda d: d.qacc.fill_(np.nan)):
      ran = fixture.cli('check', _MODEL, '--steps=4', f'--json={path}')
    self.assertEqual(ran.code, 1)
    with open(path) as file:
      text = file.read()
    self.assertIn('"value": "nan"', text)
    self.assertNotIn('NaN', text)

  def test_a_fault_that_needs_the_previous_step_is_the_rollouts(self):
    def drift(d):
      d.steps = getattr(d, 'steps', 0) + 1
      if d.steps > 5:
        d.qvel.assign(d.qvel.numpy() * 1.05)

    with _after_step(drift):
      result = fixture.check(fixture.example('arm'), steps=40)
    self.assertEqual(fixture.stages(result), ['rollout'])
    self.assertEqual(result.findings[0].level, 3)

  def test_a_warp_that_cannot_compile_mjwarp_names_the_one_that_can(self):
    @wp.kernel(module='unique')
    def broken():
      wp.print(undefined)  # noqa: F821

    launch = lambda *_: wp.launch(broken, 1)
    with mock.patch('mujoco_warp._src.smooth.kinematics', launch):
      result = fixture.check(fixture.example('arm'), steps=1)
      self.assertEqual(result.verdict, 'inconclusive')
      self.assertIn('undefined', result.reason)

      minor = wp.__version__.rpartition('.')[0]
      with mock.patch.object(wp, '__version__', '9.0.0'):
        with self.assertRaisesRegex(ValueError, f'9.0.0.*warp-lang=={minor}'):
          fixture.check(fixture.example('arm'), steps=1)

  def test_a_short_solve_is_told_from_another_problem(self):
    mjm = fixture.example('humanoid')
    short = fixture.example('humanoid')
    short.opt.iterations = 1
    text = '\n'.join(fixture.lines(fixture.check(mjm, backend_model=short)))
    self.assertIn('the backend stopped early', text)

    def shift(d):
      d.qacc.assign(d.qacc.numpy() + 3)
      mjw.mul_m(shift.m, d, d.qfrc_constraint, d.qacc)
      d.qfrc_constraint.assign(
        d.qfrc_constraint.numpy() - d.qfrc_smooth.numpy()
      )

    shift.m = mjw.put_model(mjm)
    with _after_step(shift):
      text = '\n'.join(fixture.lines(fixture.check(mjm, steps=1)))
    self.assertIn('the backend solved another problem', text)

  def test_our_own_capacities_grow(self):
    with mock.patch.object(room, '_capacity', lambda given, peak, least: 16):
      result = fixture.check(
        fixture.case('warp_njmax_overflow'), keyframe=0, steps=1
      )
    self.assertEqual(result.verdict, 'match')

  @parameterized.parameters(('njmax', 64), ('nconmax', 8))
  def test_the_users_capacities_overflow_with_advice(self, name, size):
    model = fixture.case('warp_njmax_overflow')
    result = fixture.check(model, keyframe=0, steps=3, **{name: size})
    self.assertEqual((result.verdict, result.findings), ('inconclusive', ()))
    self.assertIn(f'{name}={size}', result.reason)
    self.assertIn('nconmax=40 and njmax=160', result.cause.remedy)
    advised = fixture.check(model, keyframe=0, steps=3, nconmax=40, njmax=160)
    self.assertEqual(advised.verdict, 'match')


if __name__ == '__main__':
  absltest.main()
