"""Steps after a solve that is cut short, whose forces do not balance."""

from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

from tests import cpu
from tests import fixture

# a puck that slides on the floor, with no warm start to tell the engines apart
_PUCK = """<mujoco>
  <option integrator="{integrator}" iterations="{iterations}">
    <flag warmstart="disable"/></option>
  <worldbody><geom type="plane" size="1 1 1"/>
    <body pos="0 0 .09"><geom size=".1"/>
      <joint type="slide" axis="1 0 0" damping="{damping}"/>
      <joint type="slide" axis="0 0 1"/>
    </body></worldbody>
  <keyframe><key qvel="3 0"/></keyframe></mujoco>"""
_ONE_STATE = {'steps': 1, 'levels': (1, 2), 'keyframe': 0}


def _model(integrator='implicitfast', iterations=1, damping=0.1):
  return mujoco.MjModel.from_xml_string(
    _PUCK.format(integrator=integrator, iterations=iterations, damping=damping)
  )


def _check(mjm):
  return fixture.check(mjm, **_ONE_STATE)


def _check_tiny():
  return fixture.check(
    fixture.CASES / 'contacts_millimetres.xml',
    levels=(1, 2),
    override=['backend.tolerance=1e-8'],
  )


def _plain_gap(mjm):
  """Returns how far apart the engines' own steps leave qvel."""
  import mujoco_warp as mjw

  mjd = mujoco.MjData(mjm)
  mujoco.mj_resetDataKeyframe(mjm, mjd, 0)
  d = mjw.put_data(mjm, mjd)
  mjw.step(mjw.put_model(mjm), d)
  mujoco.mj_step(mjm, mjd)
  return abs(d.qvel.numpy()[0] - mjd.qvel).max()


def _integrating_forces(mjm, stop, error=0):
  """Returns an engine that steps as MJX does, and whose qacc is `stop` off."""

  def change(record):
    arrays, h = record.arrays, mjm.opt.timestep
    arrays['qacc'] = arrays['qacc'] + stop
    if 'step.qvel' in arrays:
      forces = arrays['qfrc_smooth'] + arrays['qfrc_constraint']
      qvel = record.states['qvel'] + h * forces / mjm.body_mass[1] + error
      arrays['step.qvel'] = qvel
      arrays['step.qpos'] = record.states['qpos'] + h * qvel

  return cpu.faulty(record=change)


class ImbalanceTest(fixture.TestCase):
  @parameterized.parameters('implicitfast', 'Euler')
  def test_the_same_qacc_and_another_step_is_a_finding(self, integrator):
    mjm = _model(integrator)
    findings = {each.field: each for each in _check(mjm).findings}
    self.assertEqual({each.stage for each in findings.values()}, {'integrator'})
    finding, gap = findings['step.qvel'], _plain_gap(mjm)
    self.assertGreater(gap, 0.01)
    self.assertAlmostEqual(finding.largest_effect, gap, delta=gap / 100)
    self.assertEqual(finding.cause.id, 'unbalanced_step')

  def test_a_loose_tolerance_is_named(self):
    mjm = _model(iterations=100)
    mjm.opt.tolerance = 1e3
    finding = _check(mjm).findings[0]
    self.assertEqual(finding.cause.id, 'unbalanced_step')
    self.assertEqual(finding.cause.overrides, ('opt.tolerance=1e-08',))

  def test_what_a_converged_solve_leaves_is_undecided(self):
    result = _check_tiny()
    self.assertEqual(result.verdict, 'match')
    self.assertEqual(list(result.coverage.undecided), ['unbalanced'])

  def test_a_fault_in_such_a_step_is_not_undecided(self):
    from mujoco_parity.engines.warp import engine

    evaluate = engine.Backend.evaluate

    def faulty(backend, states, step):
      record = evaluate(backend, states, step)
      if step:
        record.arrays['step.qvel'] = record.arrays['step.qvel'] + 0.1
      return record

    with mock.patch.object(engine.Backend, 'evaluate', faulty):
      result = _check_tiny()
    (finding,) = (f for f in result.findings if f.field == 'step.qvel')
    self.assertEqual(finding.failing_states, result.states)

  @parameterized.named_parameters(
    ('converged', {'iterations': 100}),
    ('both_integrate_qacc', {'integrator': 'Euler', 'damping': 0}),
  )
  def test_equal_steps_match(self, options):
    mjm = _model(**options)
    self.assertEqual(_check(mjm).verdict, 'match')
    self.assertLess(_plain_gap(mjm), 1e-5)

  def test_forces_may_be_integrated_where_mujoco_integrates_qacc(self):
    mjm = _model('Euler', iterations=100, damping=0)
    result = cpu.check(mjm, _integrating_forces(mjm, 0.05), **_ONE_STATE)
    self.assertEqual(result.verdict, 'match')

  @parameterized.named_parameters(
    ('another_step', 100, {'error': 5e-4}), ('cut_short', 1, {})
  )
  def test_such_a_step_still_differs(self, iterations, fault):
    mjm = _model('Euler', iterations, damping=0)
    engine = _integrating_forces(mjm, 0.05, **fault)
    result = cpu.check(mjm, engine, **_ONE_STATE)
    self.assertIn('step.qvel', [each.field for each in result.findings])

  def test_an_engine_that_integrates_the_same_forces_matches(self):
    result = cpu.check(_model(), cpu.Backend, **_ONE_STATE)
    self.assertEqual(result.verdict, 'match')


if __name__ == '__main__':
  absltest.main()
