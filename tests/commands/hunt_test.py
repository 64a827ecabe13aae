"""`hunt` from the command line, with faults planted in its workers."""

import dataclasses
import fcntl
import functools
import json
import math
import os
import pathlib
import shutil
from unittest import mock
from xml.etree import ElementTree

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

from mujoco_parity.commands import worker
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.hunt import following
from mujoco_parity.commands.hunt import merging
from mujoco_parity.commands.hunt import state as state_lib
from mujoco_parity.commands.hunt import tasks
from mujoco_parity.commands.hunt.generator import plan
from mujoco_parity.commands.hunt.generator.recipes import Recipe
from mujoco_parity.core import elements
from mujoco_parity.core import results
from mujoco_parity.report import envelope
from tests import fixture
from tests import hunting

_LIMITED = 'joint: damping', 'joint: limit', 'sensor: gyro'


def _planning(*features):
  """Replaces the plan by one family, with a model for each of some choices."""
  family = [Recipe(0, number, each) for number, each in enumerate(features)]
  return mock.patch.object(plan, 'families', lambda _: iter([family]))


class _HuntTest(fixture.TestCase):
  def hunt(self, backend, *flags, out='out'):
    """Returns the exit, and `extra.hunt`."""
    self.out, report = self.folder / out, self.folder / 'report.json'
    with hunting.planted(backend):
      ended = fixture.cli(
        *('hunt', f'--out={self.out}', f'--json={report}'),
        *(f'--backend={hunting.BACKEND}', '--workers=1', *flags),
      )
    self.assertTrue(report.exists(), ended.err)
    (self.result,) = json.loads(report.read_text())['results']
    report.unlink()
    return ended, self.result['extra']['hunt']

  def state(self):
    return state_lib.load(self.out / state_lib.FILE)


class FindingTest(_HuntTest):
  def test_mujoco_matches_itself(self):
    ended, found = self.hunt(hunting.Sound, '--models=4')
    self.assertEqual((ended.code, found['models']), (0, 4), ended.out)
    self.assertEmpty(found['files'])
    self.assertEmpty(list((self.out / tasks.ORIGINALS).iterdir()))
    self.assertGreater(found['coverage']['pairs'], 400)

  def test_one_fault_in_three_models_is_one_reduced_finding(self):
    junit = self.folder / 'junit.xml'
    with _planning((), ('joint: damping',), ('per world: body_mass',)):
      ended, found = self.hunt(hunting.WrongSprings, f'--junit={junit}')
      again, aside = self.hunt(
        hunting.WrongSprings, f'--known={self.out}', out='next'
      )
    self.assertEqual(ended.code, 1, ended.err)
    (finding,), (path,) = found['findings'], found['files']
    self.assertEqual(finding['models'], [0, 1, 2])
    self.assertEqual(mujoco.MjModel.from_xml_path(path).nv, 1)
    report = pathlib.Path(path).with_suffix('.md')
    self.assertIn('qfrc_passive', report.read_text())
    self.assertIn(str(report), ended.out)
    self.assertLen(ElementTree.parse(junit).findall('.//failure'), 1)
    self.assertEqual((again.code, aside['files']), (0, []))
    self.assertEqual(aside['known'], {'listed by --known': 3})

  def test_what_the_backend_refuses_is_left_out(self):
    with _planning(_LIMITED):
      ended, found = self.hunt(hunting.Refusing)
    self.assertEqual((ended.code, found['models']), (0, 1))
    self.assertEqual([*found['coverage']['left_out']], ['sensor: gyro'])
    self.assertEqual(found['coverage']['pairs'], 1)

  def test_a_refusal_in_the_step_does_not_cost_the_model(self):
    with _planning(('cone: elliptic', 'integrator: RK4')):
      ended, found = self.hunt(hunting.RefusingInItsStep)
    self.assertEqual((ended.code, found['models']), (0, 1))
    self.assertEqual([*found['coverage']['left_out']], ['integrator: RK4'])

  def test_a_crash_that_is_understood_hides_no_other_fault(self):
    with _planning(_LIMITED, _LIMITED):
      _, found = self.hunt(hunting.CrashingWithWrongSprings)
    stages = [each['stage'] for each in self.result['findings']]
    self.assertEqual((stages, found['models']), (['crash', 'passive'], 1))
    self.assertEqual([f['models'] for f in found['findings']], [[0, 1], [1]])

  @parameterized.parameters(
    (hunting.Crashing, 'crash', 'SIGSEGV'),
    (hunting.Raising, 'error', 'KeyError'),
  )
  def test_no_answer_is_a_finding_and_loses_nothing(self, backend, *expected):
    with _planning((), _LIMITED, ()):
      ended, found = self.hunt(backend)
    self.assertEqual((ended.code, found['models']), (1, 2), ended.err)
    (finding,), (path,) = self.result['findings'], found['files']
    self.assertEqual((finding['stage'], finding['field']), expected)
    self.assertEqual(finding['needs'], ['joint: limit'])
    mjm = mujoco.MjModel.from_xml_path(path)
    self.assertEqual((mjm.jnt_limited.any(), mjm.nsensor), (True, 0))

  def test_a_hang_is_a_finding(self):
    with _planning(_LIMITED):
      ended, found = self.hunt(hunting.Hanging, '--patience=3')
    self.assertEqual(ended.code, 1, ended.err)
    self.assertEqual([f['stage'] for f in self.result['findings']], ['hang'])
    self.assertLen(found['findings'], 1)

  def test_many_answers_in_a_row_are_no_hang(self):
    process = worker.Worker(patience=2, threads=1, package=None)
    self.addCleanup(process.close)
    call = functools.partial(process.call, hunting.work, is_over=lambda: False)
    call(0, 0, extra_seconds=600)  # waits for the process to start
    self.assertEqual(call(60, 0.05), 60)
    with self.assertRaisesRegex(worker.IncidentError, worker.HANG):
      call(1, 600)

  def test_our_own_bug_is_no_finding(self):
    with _planning(_LIMITED, ()):
      ended, found = self.hunt(hunting.Buggy)
    self.assertEqual((ended.code, found['models']), (4, 1))
    self.assertEmpty(found['findings'])
    self.assertIn('ZeroDivisionError', ended.err)
    self.assertTrue((self.out / tasks.ORIGINALS / 'model_0.xml').exists())


class ResumeTest(_HuntTest):
  def test_an_interrupted_hunt_ends_as_an_unbroken_one(self):
    ended, found = self.hunt(hunting.Interrupting, '--models=3')
    self.assertEqual((ended.code, found['models']), (130, 1))
    self.hunt(hunting.Sound, '--models=3')
    resumed = self.state()
    self.hunt(hunting.Sound, '--models=3', out='unbroken')
    self.assertEqual(
      dataclasses.replace(resumed, seconds=0),
      dataclasses.replace(self.state(), seconds=0),
    )

  def test_shards_and_workers_share_the_families(self):
    families = [[Recipe(0, number, ())] for number in range(6)]
    with mock.patch.object(plan, 'families', lambda _: iter(families)):
      self.hunt(hunting.Sound, '--shard=2/2', '--workers=2')
    self.assertCountEqual(self.state().done, [1, 3, 5])

  def test_a_budget_that_allows_no_model_is_inconclusive(self):
    ended, found = self.hunt(hunting.Sound, '--budget=0.001')
    self.assertEqual((ended.code, found['models']), (3, 0))

  def test_another_hunts_folder_is_refused(self):
    self.hunt(hunting.Sound, '--models=1')
    path = self.out / state_lib.FILE
    saved = json.loads(path.read_text())

    def refuses(content, message, *flags):
      path.write_text(text := json.dumps(content))
      backend = f'--backend={hunting.BACKEND}'
      ended = fixture.cli('hunt', f'--out={self.out}', backend, *flags)
      self.assertEqual((ended.code, path.read_text()), (2, text))
      self.assertIn(message, ended.err)

    refuses(saved, 'was made with --seed 0, not 1', '--seed=1')
    refuses(saved, 'will not replace', f'--json={path}')
    refuses(saved | {'version': 2}, 'version 2')
    refuses(saved | {'done': 'all'}, 'damaged')
    refuses(saved | {'entries': [{}]}, 'damaged')
    refuses([], 'not the file of a hunt')
    descriptor = os.open(self.out, os.O_RDONLY)
    self.addCleanup(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    refuses(saved, 'another hunt')

  @parameterized.parameters(
    ('--out=', 'give --out'),
    ('robot.xml', 'takes no model'),
    ('--budget=nan', 'budget must be'),
    ('--workers=0', 'workers must be'),
    ('--seed=-1', 'seed must be'),
    ('--shard=0/2', 'from 1 to N'),
    ('--shard=2', 'must be I/N'),
    ('--backend=trace:a.npz', 'unknown backend'),
    ('--known=missing.json', 'cannot read'),
    ('--out=/dev/null/out', 'cannot write in'),
  )
  def test_bad_input(self, flag, message):
    out = self.folder / 'out'
    backend = f'--backend={hunting.BACKEND}'
    ended = fixture.cli('hunt', f'--out={out}', backend, flag)
    self.assertEqual((ended.code, out.exists()), (2, False))
    self.assertIn(message, ended.err)


class ScriptTest(fixture.TestCase):
  """On the real engine, with a small model whose kernels other tests share."""

  def test_a_script_confirms_a_finding_only_while_it_shows(self):
    target = tasks.Target(self.folder, 'warp')
    target.original(0).parent.mkdir()
    shutil.copy(fixture.case('warp_box_box_twisted_stack'), target.original(0))
    job = checking.Job(target.original(0), target.request(0))
    finding = job.check('warp').findings[0]
    key = merging.key(job.mjm, finding)
    entry = state_lib.Entry(key, finding.signature, {}, [0], [])
    process = worker.Worker(900, 1, None)
    self.addCleanup(process.close)
    follower = following.Follower(process, target, entry, lambda: False)
    self.assertEqual(
      follower.reduce(0, budget=1).sighting.key.subject, 'box-box'
    )
    self.assertEqual(follower.confirm(), (state_lib.Status.CONFIRMED, ''))

    path = self.folder / f'{key.name}.xml'
    mended = '<option><flag nativeccd="disable"/></option></mujoco>'
    path.write_text(path.read_text().replace('</mujoco>', mended))
    self.assertEqual(follower.confirm()[0], state_lib.Status.UNCONFIRMED)


class MergingTest(parameterized.TestCase):
  def sighting(self, element='joint joint_3', variety=0, **changes):
    finding = results.Finding(
      *(1, 'solver', 'qacc', element, None, 0, 1, 1.0, 2.0, 30.0),
      where=results.Where(elements.Element(element, 'joint', (0,)), variety),
    )
    finding = dataclasses.replace(finding, **changes)
    key, cause = merging.key(None, finding), merging.known_cause(finding)
    plain = envelope.plain(finding)
    return tasks.Sighting(key, finding.signature, cause, plain)

  def merged(self, *sightings):
    state = state_lib.State({})
    for number, each in enumerate(sightings):
      state.add(number, tasks.Examined(sightings=[each]))
    return state

  def test_names_do_not_part_findings_but_needs_and_nans_do(self):
    state = self.merged(
      self.sighting(needs=('solver=CG', 'limit of joint joint_3')),
      self.sighting(needs=('limit of joint joint_9, joint_12', 'solver=CG')),
      self.sighting(needs=('solver=CG', 'frictionloss of joint joint_3')),
      self.sighting(needs=('joint joint_3',)),
      self.sighting('joint joint_7', needs=('joint joint_7 and 2 more',)),
      self.sighting('slot 83', needs=('slot 83 and 14 more',)),
      self.sighting(needs=('joint joint_3',), value=math.nan),
    )
    shared = [entry.models for entry in state.entries]
    self.assertEqual(shared, [[0, 1], [2], [3, 4, 5], [6]])
    self.assertTrue(math.isnan(state.entries[-1].as_finding().value))

  @parameterized.parameters(
    ('sensors', 'sensordata', 2), ('rollout', 'rollout.sensordata', 1)
  )
  def test_a_sensors_type_counts_where_it_is_computed(
    self, stage, field, count
  ):
    kinds = mujoco.mjtSensor.mjSENS_GYRO, mujoco.mjtSensor.mjSENS_TOUCH
    state = self.merged(
      *(self.sighting(stage=stage, field=field, variety=int(k)) for k in kinds)
    )
    self.assertLen(state.entries, count)

  def test_only_a_known_mechanism_is_set_aside(self):
    state = self.merged(
      self.sighting(cause=results.Cause('warm_start', '', '')),
      self.sighting(cause=results.Cause('algorithm', '', '')),
    )
    self.assertEqual(state.known, {'warm_start': 1})
    self.assertEqual([entry.models for entry in state.entries], [[1]])


if __name__ == '__main__':
  absltest.main()
