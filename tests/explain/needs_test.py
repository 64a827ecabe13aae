"""What a finding needs, what it does, and the order in which it is shown."""

import zlib

from absl.testing import absltest
import mujoco
import numpy as np

from mujoco_parity.engines.backend import Traits
from tests import cpu
from tests import fixture

_LINK = """<body pos="0 0 -.2"><joint name="{}" axis="0 1 0" frictionloss=".1"
  damping=".1" range="-90 90"/><geom size=".05" pos=".1 0 0"/>"""
_LEG = f"""<mujoco><option solver="CG" iterations="200"/><worldbody>
  {''.join(map(_LINK.format, ('hip', 'knee', 'ankle')))}
  <site name="foot"/></body></body></body></worldbody>
  <sensor><force name="foot" site="foot"/></sensor></mujoco>"""


def _leg():
  return mujoco.MjModel.from_xml_string(_LEG)


def _check(engine=cpu.Backend, **options):
  return cpu.check(_leg(), engine, levels=(1, 2), **options)


def _wrong_solve(when):
  class Engine(cpu.Backend):
    def change_record(self, record):
      record.arrays['qacc'] += when(self.mjm, record)

  return Engine


class NeedsTest(absltest.TestCase):
  def test_an_option_and_an_element_are_found_among_others(self):
    def when(mjm, _):
      by_cg = mjm.opt.solver == mujoco.mjtSolver.mjSOL_CG
      return 50 * (by_cg and mjm.dof_frictionloss[1] > 0)

    self.assertEqual(
      _check(_wrong_solve(when)).findings[0].needs,
      ('solver=CG', 'frictionloss of joint knee'),
    )

  def test_a_fault_that_needs_no_feature_names_only_its_element(self):
    finding = _check(_wrong_solve(lambda *_: 50)).findings[0]
    self.assertEqual(finding.needs, (f'{finding.element} and 2 more',))

  def test_only_the_variants_parameter_that_matters_is_named(self):
    variant = fixture.variant(_leg(), 'dof_damping', 1, 2)
    variant.opt.ccd_iterations += 1
    (need,) = _check(backend_model=variant).findings[0].needs
    self.assertEqual(
      need, "the backend model's dof_damping of knee: 0.1 and 0.2"
    )

  def test_algorithm_names_what_to_do_without(self):
    engine = _wrong_solve(lambda mjm, _: 50 * (mjm.dof_frictionloss[2] > 0))
    engine.TRAITS = Traits(in_float64=cpu.NAME)
    cause = _check(engine).findings[0].cause
    self.assertEqual(cause.id, 'algorithm')
    self.assertIn('do without frictionloss of joint ankle', cause.remedy)

  def test_a_world_that_depends_on_the_others(self):
    engine = _wrong_solve(lambda _, record: 50 * (len(record) > 1))
    self.assertEqual(_check(engine).findings[0].cause.id, 'other_worlds')

  def test_a_marginal_finding_gets_no_cause_by_luck(self):
    """The fault shows in half of all states and settings, as rounding might."""

    def luck(seed):
      def when(mjm, record):
        salt = repr((seed, mjm.opt.iterations, mjm.opt.ls_iterations)).encode()
        salt += repr(mjm.opt.cone).encode()
        coins = [zlib.crc32(salt + q.tobytes()) for q in record.states['qpos']]
        return np.sin(coins)[:, None] > 0

      return _wrong_solve(lambda *a: 0.4 * when(*a))

    options = {'steps': 1, 'tolerance': 'table'}
    found = [f for s in range(10) for f in _check(luck(s), **options).findings]
    marginal = [each for each in found if each.error < 8]
    self.assertGreater(len(marginal), 2)
    self.assertEqual({each.cause for each in marginal}, {None})


class ReportTest(absltest.TestCase):
  def test_a_sensor_that_is_off_end_to_end_is_not_ok(self):
    result = _check(backend_model=fixture.variant(_leg(), 'dof_damping', 1, 9))
    (finding,) = result.findings
    reading = finding.sensors['foot']
    self.assertGreater(abs(reading.value - reading.reference), 0.1)
    text = '\n'.join(fixture.lines(result))
    self.assertRegex(text, r'sensors +follows .*put 1 sensor off')
    self.assertIn(f'in MuJoCo and {reading.value:.4g} in the backend', text)

  def test_the_text_leads_with_the_largest_effect_and_json_with_the_stage(self):
    def change(record):
      moving = record.states['qvel'][:, 0] > 0
      record.arrays['qfrc_bias'][~moving] *= 1.001
      if 'step.qvel' in record.arrays:
        record.arrays['step.qvel'][moving] += 0.4

    result = _check(cpu.faulty(record=change))
    self.assertEqual(fixture.stages(result), ['bias', 'smooth', 'integrator'])
    text = '\n'.join(fixture.lines(result))
    self.assertLess(text.index('integrator: '), text.index('bias: '))

  def test_it_says_if_only_scattered_starts_show_it(self):
    own = {row.tobytes() for row in _check().detail.states['qpos'][:100]}

    def elsewhere(_, record):
      return 50 * np.c_[[q.tobytes() not in own for q in record.states['qpos']]]

    result = _check(_wrong_solve(elsewhere))
    self.assertFalse(result.findings[0].reached)
    self.assertIn('only from random poses', '\n'.join(fixture.lines(result)))
    always = _check(_wrong_solve(lambda *_: 50)).findings[0]
    self.assertEqual((always.reached, always.share), (True, 1))


if __name__ == '__main__':
  absltest.main()
