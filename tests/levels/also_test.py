"""The stages of --also find planted faults, and nothing else."""

import json
from unittest import mock
from xml.etree import ElementTree

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import mujoco_warp as mjw
import numpy as np

from mujoco_parity.core import fields
from mujoco_parity.report import checks
from mujoco_parity.report import junit
from tests import fixture

# It has no constraint, so MJWarp's own faults of a reset do not show in it.
_ARM = fixture.case('warp_delay_fresh_history')
_BALL = fixture.case('warp_sparse_stale_after_liftoff')
# a small link, whose levers are differences of large coordinates
_FAR = """
<mujoco>
  <default><geom type="capsule" contype="0" conaffinity="0"/></default>
  <asset><material name="for_mjx_ray"/></asset>
  <worldbody>
    <body pos="100 50 1">
      <joint axis="0 1 0"/>
      <geom size=".03" fromto="0 0 0 .3 0 0"/>
      <body pos=".3 0 0">
        <joint axis="0 1 0"/>
        <geom size=".003" fromto="0 0 0 .03 0 0"/>
      </body>
    </body>
  </worldbody>
</mujoco>
"""


def _check(also, model=_ARM, **options):
  options = {'keyframe': 0, 'steps': 4, 'levels': (1,), **options}
  return fixture.check(model, also=also, **options)


def _fields(result):
  return [f.field for f in result.findings if f.accepted is None]


def _statuses(result):
  return {s.name: s.status for s in result.stages if s.name in fields.ALSO}


def _after(name, change):
  """Patches a function of MJWarp, so that `change` follows it."""
  function = getattr(mjw, name)

  def patched(*arguments, **options):
    result = function(*arguments, **options)
    change(result, *arguments)
    return result

  return mock.patch.object(mjw, name, patched)


def _edit(array, change):
  values = array.numpy().copy()
  change(values)
  array.assign(values)


def _keeping(name):
  """Patches reset_data, so that it forgets one array."""
  reset = mjw.reset_data

  def patched(m, d, mask=None):
    before = getattr(d, name).numpy().copy()
    reset(m, d, mask)
    getattr(d, name).assign(before)

  return mock.patch.object(mjw, 'reset_data', patched)


class SoundTest(absltest.TestCase):
  def test_every_stage_passes_and_is_reported(self):
    result = _check('all')
    self.assertEqual(result.verdict, 'match')
    stages = [each for each in fields.ALSO if each != 'gradient']
    self.assertEqual(_statuses(result), dict.fromkeys(stages, 'passed'))
    self.assertIn('gradient', result.coverage.stages_not_judged)
    self.assertEqual(result.ledger['reset.history'].passed, 4)
    cases = ElementTree.fromstring(junit.render(checks.of(result))).iter(
      'testcase'
    )
    passed = {case.get('name') for case in cases if not len(case)}
    self.assertContainsSubset(stages, passed)
    for stage in stages:
      self.assertRegex('\n'.join(fixture.lines(result)), rf'\n +{stage} +ok ')

  def test_a_stage_that_was_not_asked_for_is_not_mentioned(self):
    result = _check('batch')
    self.assertNotRegex('\n'.join(fixture.lines(result)), 'reset|set_const')

  def test_constants_far_from_the_origin(self):
    model = mujoco.MjModel.from_xml_string(_FAR)
    result = _check('set_const', model, keyframe=None)
    self.assertEqual(_statuses(result), {'set_const': 'passed'})

  def test_an_unknown_name_is_bad_input(self):
    ran = fixture.cli('check', _ARM, '--also=reset,rest')
    self.assertEqual(ran.code, 2)
    self.assertIn('reset, set_const, batch, inverse', ran.err)


class ResetTest(parameterized.TestCase):
  @parameterized.parameters(
    'qvel', 'time', 'history', 'ctrl', 'xfrc_applied', 'sensordata'
  )
  def test_an_array_that_is_not_reset(self, name):
    with _keeping(name):
      result = _check('reset')
    self.assertEqual(_fields(result), [f'reset.{name}'])
    self.assertEqual(result.findings[0].cause.id, 'not_cleared')

  def test_fresh_data_with_another_history(self):
    with _after('make_data', lambda d, *_: d.history.zero_()):
      result = _check('reset')
    self.assertEqual(_fields(result), ['reset.fresh.history'])
    self.assertCountEqual(
      result.findings[0].elements, ['actuator lagged', 'sensor late_angle']
    )

  def test_a_reset_that_reaches_other_worlds(self):
    with _after('reset_data', lambda _, m, d, mask: d.qvel.zero_()):
      self.assertEqual(_fields(_check('reset')), ['reset.others.qvel'])

  def test_a_reset_that_moves_the_contacts_of_other_worlds(self):
    with _after('reset_data', lambda _, m, d, mask: d.contact.dist.zero_()):
      self.assertIn('reset.others.contact', _fields(_check('reset', _BALL)))

  def test_something_that_only_a_later_step_shows(self):
    was_reset = []

    def kick(_, m, d):
      if any(d is each for each in was_reset):
        d.qvel.assign(d.qvel.numpy() * 1.001)

    with _after('reset_data', lambda _, m, d, mask: was_reset.append(d)):
      with _after('step', kick):
        found = _fields(_check('reset', steps=1))
    self.assertEqual(found, ['reset.step.qvel', 'reset.others.step.qvel'])

  def test_forces_and_contacts_that_mjwarp_mishandles(self):
    result = _check('reset', _BALL)
    self.assertEqual(
      {finding.field: finding.cause.id for finding in result.findings},
      {
        'reset.qfrc_constraint': 'not_cleared',
        'reset.others.ncon': 'lost_contacts',
      },
    )


class SetConstTest(parameterized.TestCase):
  @parameterized.parameters(
    'body_subtreemass', 'dof_invweight0', 'actuator_acc0', 'geom_rbound'
  )
  def test_a_constant_that_is_slightly_off(self, name):
    def scale(_, m, d):
      getattr(m, name).assign(getattr(m, name).numpy() * 1.0002)

    with _after('set_const', scale):
      self.assertEqual(_fields(_check('set_const')), [f'set_const.{name}'])

  def test_a_world_that_gets_the_first_worlds_constant(self):
    def share(_, m, d):
      _edit(m.dof_invweight0, lambda x: np.copyto(x[-1], x[0]))

    with _after('set_const', share):
      result = _check('set_const', steps=1)
    self.assertEqual(_fields(result), ['set_const.dof_invweight0'])

  def test_a_call_that_does_nothing(self):
    with mock.patch.object(mjw, 'set_const'):
      result = _check('set_const')
    self.assertIn('set_const.body_invweight0.linear', _fields(result))
    self.assertEqual({f.cause.id for f in result.findings}, {'stale_constant'})


def _neighbour(qvel):
  qvel += 1e-3 * (np.roll(qvel, 1, axis=0) - qvel)


def _place(qvel):
  qvel[32:] *= 1.001


def _size(qvel):
  qvel *= 1.001 if len(qvel) > 16 else 1


def _nan_alone(qvel):
  qvel *= np.nan if len(qvel) == 1 else 1


class BatchTest(parameterized.TestCase):
  @parameterized.parameters(_neighbour, _place, _size, _nan_alone)
  def test_a_step_that_depends_on_the_batch(self, change):
    with _after('step', lambda _, m, d: _edit(d.qvel, change)):
      result = _check('batch', steps=1)
    self.assertEqual(_fields(result), ['batch.qvel'])

  def test_scatter_of_a_float32_step_passes(self):
    rng = np.random.default_rng(0)

    def scatter(qvel):
      qvel *= 1 + 2e-7 * rng.uniform(-1, 1, qvel.shape)

    with _after('step', lambda _, m, d: _edit(d.qvel, scatter)):
      result = _check('batch')
    self.assertEqual(_statuses(result), {'batch': 'passed'})
    self.assertGreater(result.ledger['batch.qvel'].error, 0)


class UnsupportedTest(parameterized.TestCase):
  @parameterized.parameters(*fields.ALSO, 'all')
  def test_a_trace_gives_no_match(self, also):
    path = f'{self.create_tempdir().full_path}/trace.npz'
    _check((), save_trace=path)
    result = _check(also, backend=f'trace:{path}', keyframe=None)
    self.assertEqual(result.verdict, 'inconclusive')
    self.assertEmpty(_statuses(result))
    asked = fields.ALSO if also == 'all' else (also,)
    self.assertContainsSubset(asked, result.coverage.stages_not_judged)

  def test_mjx_is_judged_in_the_calls_that_it_has(self):
    model = mujoco.MjModel.from_xml_string(_FAR)
    result = _check('all', model, backend='mjx', keyframe=None)
    self.assertEqual(result.verdict, 'match')
    stages = [each for each in fields.ALSO if each != 'set_const']
    self.assertEqual(_statuses(result), dict.fromkeys(stages, 'passed'))
    self.assertRegex(
      fixture.lines(result)[0], 'not judged: .*set_const; .*in part: .*reset'
    )


class AcceptanceTest(absltest.TestCase):
  def test_a_draft_accepts_the_findings_and_nothing_else(self):
    folder = self.create_tempdir().full_path
    accept, report = f'{folder}/accepted.toml', f'{folder}/report.json'
    flags = (_BALL, '--keyframe=0', '--steps=4', '--levels=1', '--also=reset')
    ran = fixture.cli(
      'check', *flags, f'--write_accept={accept}', f'--html={folder}/page.html'
    )
    self.assertEqual(ran.code, 1, ran.err)
    ran = fixture.cli('check', *flags, f'--accept={accept}', f'--json={report}')
    self.assertEqual(ran.code, 0, ran.out)
    with open(report) as file:
      (result,) = json.load(file)['results']
    self.assertEqual(result['stages'][-1]['status'], 'accepted')
    self.assertNotIn('stale', str(result['notes']))

    with _keeping('qvel'):
      result = _check('reset', _BALL, accept=accept)
    self.assertEqual(_fields(result), ['reset.qvel'])

  def test_an_entry_is_stale_only_if_its_stage_ran(self):
    path = self.create_tempfile(
      content="""
      version = 1
      [[accept]]
      model = "*"
      backend = "*"
      field = "reset.*"
      elements = ["*"]
      bound = 1
      reason = "a mended fault"
      """
    ).full_path
    for also, count in (('batch', 0), ('reset', 1)):
      notes = _check(also, accept=path).notes
      self.assertLen([note for note in notes if 'stale' in note], count)


if __name__ == '__main__':
  absltest.main()
