"""A gap goes to the stage and the pair of geoms that have a planted fault."""

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Record
from mujoco_parity.engines import cpu as cpu_engine
from mujoco_parity.engines import hybrid
from mujoco_parity.engines.reference import staged
from tests import cpu
from tests import fixture

# A sled that slides on two runners, and swings an arm.
_SLED = """<mujoco><option timestep="0.004"/>
<default><geom contype="0" friction="0.3"/></default><worldbody>
<geom name="floor" type="plane" size="1 1 1" contype="1" friction="0.01"/>
<body pos="0 0 0.05"><joint type="slide" axis="1 0 0"/>
<joint type="slide" axis="0 0 1"/><joint axis="0 1 0"/>
<geom name="front" size="0.05" pos="0.2 0 0"/>
<geom name="rear" size="0.05" pos="-0.2 0 0"/>
<body name="arm" pos="0 0 0.3"><joint name="swing" axis="0 1 0" damping="0.05"
 frictionloss="0.02"/><geom size="0.04" pos="0 0 0.2"/></body></body>
</worldbody><actuator><position joint="swing" kp="3"/></actuator>
<sensor><jointvel joint="swing"/></sensor>
<keyframe><key qvel="1.5 0 0 0"/></keyframe></mujoco>"""
_METRICS = {
  'distance': lambda worlds: worlds.qpos[:, 0],
  'swing': lambda worlds: worlds.qpos[:, 3] ** 2,
}


def _policy(worlds):
  return 0.5 * np.sin(0.4 * worlds.step) - 0.02 * worlds.sensordata


def _sled(*replacements):
  xml = _SLED
  for old, new in zip(replacements[::2], replacements[1::2], strict=True):
    xml = xml.replace(old, new)
  return mujoco.MjModel.from_xml_string(xml)


def _cold_solver(iterations):
  flag = '<flag warmstart="disable"/></option>'
  return _sled('"0.004"/>', f'"0.004" iterations="{iterations}">{flag}')


def _compare(change=None, mjm=None, **options):
  """Returns the report and figures, on a backend that changes its model."""
  with cpu.registered(cpu.faulty(model=change)):
    report = mujoco_parity.compare_policy(
      mjm or _sled(),
      _policy,
      **{'metrics': _METRICS, 'episodes': 16, 'steps': 20} | options,
      decimation=3,
      backend=cpu.NAME,
    )
  return report, report.results[0].extra['policy']


def _scaling(name, factor):
  def change(mjm):
    owner, _, leaf = name.rpartition('.')
    getattr(mjm.opt if owner else mjm, leaf)[:] *= factor

  return change


def _slippery_front(mjm):
  mjm.geom('front').friction[0] = 0.2


def _stops_early(mjm):
  if mjm.opt.iterations < 20:
    mjm.opt.iterations = 1


def _longer_step(mjm):
  mjm.opt.timestep *= 1.1


def _clipped_sensor(mjm):
  mjm.sensor_cutoff[0] = 0.5


class StageTest(fixture.TestCase):
  def assert_blames(self, report, figures, stage):
    self.assertEqual(report.verdict, 'differs', str(report))
    first = figures['stages'][0]
    self.assertEqual(first['stage'], stage, str(report))
    self.assertBetween(first['share'], 0.7, 1.3, str(report))
    self.assertBetween(first['share'], *first['interval'])
    self.assertIn(f'the {stage} stage', '\n'.join(str(report).split('\n')[:5]))

  @parameterized.named_parameters(
    (stage, stage, change)
    for stage, change in (
      ('tendons', _scaling('actuator_gear', 1.1)),
      ('mass', _scaling('dof_armature', 1.5)),
      ('actuation', _scaling('actuator_gainprm', 1.1)),
      ('passive', _scaling('dof_damping', 2)),
      ('bias', _scaling('opt.gravity', 1.1)),
      ('collision', _slippery_front),
      ('constraints', _scaling('dof_frictionloss', 3)),
      ('sensors', _clipped_sensor),
      ('integrator', _longer_step),
    )
  )
  def test_a_planted_fault_goes_to_its_stage(self, stage, change):
    mjm = _sled('damping=', 'armature="0.01" damping=')
    self.assert_blames(*_compare(change, mjm), stage)

  def test_a_fault_of_the_solver_has_a_remedy_with_its_cost(self):
    report, figures = _compare(_stops_early, _cold_solver(15), episodes=64)
    self.assert_blames(report, figures, 'solver')
    remedy = figures['trials'][-1]
    self.assertEqual(remedy['accounts_for'], 'all', str(report))
    self.assertGreater(remedy['step_cost'], 0)
    self.assertRegex(str(report), r'<option iterations="\d\d')

  def test_engines_that_agree_may_both_be_far_from_converged(self):
    report, figures = _compare(mjm=_cold_solver(1), episodes=64)
    self.assertEqual(report.verdict, 'match', str(report))
    self.assertIn('Both engines are far from converged', str(report))
    report, exact = _compare(mjm=_cold_solver(100), episodes=64)
    self.assertNotIn('far from converged', str(report))
    self.assertAlmostEqual(
      figures['metrics']['distance']['converged'],
      exact['metrics']['distance']['reference'],
      places=4,
    )

  def test_two_faults_share_the_gap_by_what_they_do_to_the_metric(self):
    def both(mjm):
      _slippery_front(mjm)
      mjm.actuator_gainprm[:] *= 1.1

    for metric, stage in (('distance', 'collision'), ('swing', 'actuation')):
      report, figures = _compare(both, metrics={metric: _METRICS[metric]})
      self.assert_blames(report, figures, stage)
      shares = [each['share'] for each in figures['stages']]
      self.assertLen(shares, 2)
      self.assertAlmostEqual(sum(shares), 1, delta=0.01)

  def test_collision_is_narrowed_to_its_pair(self):
    report, figures = _compare(_slippery_front)
    (pair,) = figures['pairs']
    self.assertEqual(pair['pairs'], ('floor|front',))
    self.assertAlmostEqual(pair['share'], 1, delta=0.05)
    self.assertIn('between the geoms floor|front,', str(report))

  def test_where_no_setting_helps_another_geom_is_tried(self):
    def slippery_boxes(mjm):
      boxes = mjm.geom_type == mujoco.mjtGeom.mjGEOM_BOX
      mjm.geom_friction[boxes, 0] = 0.2

    box = 'name="front" type="box" size="0.05 0.1 0.05"'
    mjm = _sled('name="front" size="0.05"', box)
    report, figures = _compare(slippery_boxes, mjm)
    remedy = figures['trials'][-1]
    self.assertEqual(remedy['edit'], 'a capsule in place of front')
    self.assertEqual(remedy['accounts_for'], 'all', str(report))
    (line,) = remedy['lines']
    pasted = _sled('<geom name="front" size="0.05" pos="0.2 0 0"/>', line)
    np.testing.assert_allclose(pasted.geom('front').size, [0.05, 0.05, 0])

  def test_a_step_of_several_passes_is_shared_out_too(self):
    mjm = _sled('<option', '<option integrator="RK4"')
    change = _scaling('actuator_gainprm', 1.1)
    self.assert_blames(*_compare(change, mjm), 'actuation')

  def test_the_time_limit_keeps_the_table(self):
    report, figures = _compare(_slippery_front, time_limit=1e-3)
    self.assertEqual((report.verdict, figures['stages']), ('differs', ()))
    self.assertIn('the time limit of 0.001 s ended the search', str(report))


class HybridTest(fixture.TestCase):
  def test_with_nothing_from_a_backend_it_is_mujoco(self):
    # with one iteration, the warm start has to be carried over too
    mjm = _sled('<option', '<option iterations="1"')
    states = states_lib.initial(mjm, 0).repeat(2)
    plain = cpu_engine.Engine(mjm, states)
    mixed = hybrid.Engine(
      mjm, states, lambda s: Record(s, {}), staged.Depth.FULL, 'sensors'
    )
    for engine in (plain, mixed):
      engine.step(30)
    for name in ('qpos', 'qvel', 'sensordata', 'xpos'):
      np.testing.assert_allclose(
        mixed.field(name), plain.field(name), atol=1e-9
      )

  def test_only_the_stages_up_to_its_own_are_taken(self):
    contacts = np.zeros((1, 1, batch.TABLES['contact']))
    arrays = dict.fromkeys(('xpos', 'qfrc_passive', 'qacc'), np.zeros((1, 1)))
    record = Record(states_lib.initial(_sled()), arrays, contacts)
    taken = hybrid.up_to('passive', record)
    self.assertCountEqual(taken.arrays, ['xpos', 'qfrc_passive'])
    self.assertIsNone(taken.contacts)


if __name__ == '__main__':
  absltest.main()
