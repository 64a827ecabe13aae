"""Acceptance by effect and by cause, and what it must never let through."""

import tomllib
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np
import tomli_w

import mujoco_parity
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.engines.backend import Traits
from mujoco_parity.explain import catalogue
from tests import cpu
from tests import fixture

_MODEL = """<mujoco><worldbody><geom type="plane" size="1 1 1"/>
  <body name="ball" pos="0 0 .049"><freejoint/><geom size=".05"/>
    <site name="imu"/></body>
  <body name="arm" pos="1 0 1"><joint name="hinge" axis="0 1 0" damping=".1"/>
    <geom size=".05" pos=".2 0 0"/></body>
  </worldbody><sensor><accelerometer name="imu" site="imu"/></sensor>
</mujoco>"""


def _model():
  return mujoco.MjModel.from_xml_string(_MODEL)


def _scaling(name, scale):
  def change(record):
    if name in record.arrays:
      record.arrays[name] *= scale

  return cpu.faulty(record=change)


def _cold_start(also=None):
  """Returns a backend that solves wrongly until its warm start is disabled."""

  class Engine(cpu.Backend):
    TRAITS = Traits(always_warm_starts=True)

    def change_record(self, record):
      if not self.mjm.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_WARMSTART:
        off = record.states['qvel'][:, -1] > 0
        record.arrays['qacc'][off, 0] += 50
        if 'step.qvel' in record.arrays:
          record.arrays['step.qvel'][off, 0] += 50 * self.mjm.opt.timestep
      if also:
        also(record)
      return record.replace(iterations=np.full(len(record), 100))

  return Engine


def _check(engine, **options):
  return cpu.check(
    _model(), engine, **{'levels': (1, 2), 'steps': 40, **options}
  )


class EffectTest(fixture.TestCase):
  def test_the_largest_effect_decides(self):
    def stop_early(mjm):
      mjm.opt.iterations = mjm.opt.ls_iterations = 1

    engine = cpu.faulty(model=stop_early)
    findings = _check(engine).findings
    largest = max(finding.largest_effect or 0 for finding in findings)
    self.assertEqual(findings[0].effect, largest)
    self.assert_verdict(_check(engine, max_effect=0.9 * largest), 'differs')
    under = _check(engine, max_effect=10 * largest)
    self.assertIn('max_effect', under.findings[0].accepted)

  @parameterized.parameters('sensordata', 'site_xpos', 'step.qpos', 'step.time')
  def test_what_the_velocities_do_not_feel_is_not_harmless(self, name):
    result = _check(_scaling(name, 1.5), max_effect=1e6)
    self.assertEqual(fixture.failed(result)[0], name)
    self.assertIsNone(result.findings[0].largest_effect)

  def test_a_nan_is_never_accepted(self):
    result = _check(_scaling('qfrc_bias', np.nan), max_effect=1e6)
    self.assertEqual(fixture.failed(result), ['qfrc_bias'])

  def test_what_an_accepted_finding_hid_is_judged(self):
    def change(record):
      if 'step.qvel' in record.arrays:
        # only on fresh data, so that it does not add up in a rollout
        record.arrays['step.qvel'] += 1e-3
        record.arrays['step.qpos'] += 0.1

    engine = cpu.faulty(record=change)
    self.assertEqual(fixture.failed(_check(engine)), ['step.qvel'])
    result = _check(engine, max_effect=0.01)
    self.assertEqual(fixture.failed(result), ['step.qpos'])

  @parameterized.parameters(-1, np.nan, np.inf)
  def test_a_bad_bound(self, bound):
    with self.assertRaisesRegex(mujoco_parity.InputError, 'max_effect'):
      _check(cpu.Backend, max_effect=bound)


def _goes_when_cold(trial):
  """Stands in for the real test, whose prediction our backend fails."""
  change = Change.of('flag.warmstart=disable')
  is_it = trial.confirms(under=change)
  return (
    results.Cause('warm_start', 'a', 'b', change.overrides) if is_it else None
  )


class CauseTest(fixture.TestCase):
  def setUp(self):
    super().setUp()
    table = [
      entry._replace(test=_goes_when_cold)
      if entry.ids == 'warm_start'
      else entry
      for entry in catalogue.TABLE
    ]
    self.enter_context(mock.patch.object(catalogue, 'TABLE', table))

  def _file(self, **changes):
    entry = {'model': '*', 'backend': '*', 'cause': 'warm_start'}
    entry |= {'max_effect': 1, 'max_share': 1, 'reason': 'known', **changes}
    path = self.folder / 'accepted.toml'
    path.write_text(tomli_w.dumps({'version': 2, 'accept': [entry]}))
    return path

  def test_a_cause_is_accepted(self):
    result = _check(_cold_start(), accept=self._file())
    self.assert_verdict(result, 'match')
    self.assertEqual(result.findings[0].cause.id, 'warm_start')
    self.assertEqual(result.findings[0].accepted, 'known')
    # the stage where it acts leads, and not a sensor that reads the result
    first = next(line for line in fixture.lines(result) if '(accepted)' in line)
    self.assertStartsWith(first, '  solver: ')

  @parameterized.parameters(
    ({'cause': 'cone'}, 'cone did not show'),
    ({'max_effect': 0.01}, 'an effect of 0.1, over the accepted 0.01'),
    ({'max_share': 0.01}, 'a share of the states'),
    ({'model': 'other.xml'}, 'has no entry for the model'),
  )
  def test_it_says_why_an_entry_does_not_hold(self, changes, note):
    result = _check(_cold_start(), accept=self._file(**changes))
    self.assert_verdict(result, 'differs')
    self.assertIn(note, '\n'.join(result.notes))

  def test_a_smaller_fault_in_one_of_the_same_states_fails(self):
    known = _check(_cold_start()).findings[0]
    state = known.where.judged['qvel'][
      known.where.failing[len(known.where.failing) // 2 + 1]
    ]

    def plant(record):
      here = (record.states['qvel'] == state).all(axis=1)
      record.arrays['qacc'][here, 0] += 5

    result = _check(_cold_start(plant), accept=self._file())
    left = [each for each in result.findings if each.accepted is None]
    # the accelerometer was read before the fault changed qacc
    self.assertEqual(
      {(f.stage, f.failing_states) for f in left},
      {('solver', 1), ('sensors', 1)},
    )

  @parameterized.parameters((1, 'match'), (0.05, 'differs'))
  def test_causes_in_one_state_share_its_effect(self, larger, verdict):
    class Engine(_cold_start()):
      TRAITS = Traits(always_warm_starts=True, full_precision={'exact': 'true'})

      def __init__(self, mjm, options):
        super().__init__(mjm, options)
        self.device = 'a card'

      def change_model(self, mjm):
        if not self.options.extra:
          mjm.dof_damping *= 1.001

    entries = [
      {'model': '*', 'backend': '*', 'max_share': 1, 'reason': 'known'}
      | {'cause': cause, 'max_effect': effect}
      for cause, effect in (('tf32', 0.001), ('warm_start', larger))
    ]
    path = self.folder / 'accepted.toml'
    path.write_text(tomli_w.dumps({'version': 2, 'accept': entries}))
    self.assert_verdict(_check(Engine, accept=path), verdict)

  def test_a_cause_that_names_no_mechanism_accepts_nothing(self):
    engine = _scaling('qfrc_bias', 1.01)
    engine.TRAITS = Traits(in_float64=cpu.NAME)
    result = _check(engine, accept=self._file(cause='*'))
    self.assertEqual(result.findings[0].cause.id, 'algorithm')
    self.assert_verdict(result, 'differs')

  def test_a_draft_is_one_entry_and_holds_at_other_seeds(self):
    model, path = self.folder / 'ball.xml', self.folder / 'draft.toml'
    model.write_text(_MODEL)
    flags = (
      'check',
      model,
      f'--backend={cpu.NAME}',
      '--levels=1,2',
      '--steps=40',
    )
    with cpu.registered(_cold_start()):
      self.assertEqual(fixture.cli(*flags, f'--write_accept={path}').code, 1)
      for seed in (1, 2, 3):
        ran = fixture.cli(*flags, f'--accept={path}', f'--seed={seed}')
        self.assertEqual(ran.code, 0, ran.out)
    (entry,) = tomllib.loads(path.read_text())['accept']
    self.assertEqual(entry['cause'], 'warm_start')

  @parameterized.parameters(
    ({'max_share': 2}, 'from 0 to 1'),
    ({'max_effect': 'small'}, 'finite number'),
    ({'max_efect': 1}, "unknown key 'max_efect'"),
  )
  def test_a_bad_entry(self, changes, text):
    with self.assertRaisesRegex(mujoco_parity.InputError, text):
      _check(cpu.Backend, accept=self._file(**changes))


if __name__ == '__main__':
  absltest.main()
