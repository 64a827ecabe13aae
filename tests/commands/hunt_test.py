"""`hunt` from the command line, with faults planted in its workers."""

import dataclasses
import fcntl
import functools
import json
import math
import os
import pathlib
import re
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
from mujoco_parity.commands.hunt import steering
from mujoco_parity.commands.hunt import tasks
from mujoco_parity.commands.hunt.generator import plan
from mujoco_parity.commands.hunt.generator import recipes
from mujoco_parity.commands.hunt.generator.recipes import Recipe
from mujoco_parity.core import results
from mujoco_parity.engines import probes
from mujoco_parity.report import envelope
from tests import fixture
from tests import hunting
from tests import tiers

_LIMITED = 'joint: damping', 'joint: limit', 'sensor: gyro'
_MORE = '<worldbody><geom type="sphere" size="0.1" pos="9 0 0"/>'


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
    self.assertEqual(
      [(each['models'], each['faults']) for each in found['curve']],
      [(1, 1), (3, 1)],
    )

  def test_one_fault_in_many_sensors_is_one(self):
    sensors = 'sensor: gyro', 'sensor: accelerometer', 'sensor: jointvel'
    cut = 'sensors with: cutoff'
    with _planning((*sensors, cut), ('sensor: framelinacc', cut)):
      _, found = self.hunt(hunting.WrongCutoffs)
    (fault,) = found['findings']
    self.assertEqual(fault['culprit']['triggers'], ['sensor cutoff'])
    self.assertEqual(fault['models'], [0, 1])
    self.assertGreaterEqual(len(fault['symptoms']), 3)
    self.assertCountEqual(
      [path.stem for path in self.out.glob('*.md')], [fault['name']]
    )
    self.assertIn(fault['name'], (self.out / f'{fault["name"]}.md').read_text())

  def test_one_fault_of_a_shape_is_one_in_its_pairs_and_sensors(self):
    with _planning(
      ('geoms: ellipsoid-box', 'sensor: distance'),
      ('geoms: sphere-ellipsoid', 'contact: margin'),
    ):
      _, found = self.hunt(hunting.LargeEllipsoids)
    (fault,) = found['findings']
    self.assertEqual(fault['title'], 'collision: contact of any-ellipsoid')
    self.assertEqual(fault['models'], [0, 1])
    self.assertContainsSubset(
      [
        'collision: contact.dist (ellipsoid, plane)',
        'collision: contact.dist (ellipsoid, sphere)',
        'sensors: sensordata (geomdist)',
      ],
      fault['symptoms'],
    )
    self.assertCountEqual(
      [path.stem for path in self.out.glob('*.md')], [fault['name']]
    )

  @tiers.scheduled
  def test_a_force_that_follows_from_wrong_contacts_is_their_symptom(self):
    features = 'geoms: ellipsoid-box', 'contact: adhesion'
    with _planning((*features, 'integrator: discrete')):
      _, found = self.hunt(hunting.LargeEllipsoids)
    (fault,) = found['findings']
    self.assertEqual(fault['title'], 'collision: contact of any-ellipsoid')
    self.assertIn('passive: qfrc_passive', fault['symptoms'])

  @parameterized.parameters(
    (hunting.LargeEllipsoidsAndCapsules, 'collision: contact of any-capsule'),
    (
      hunting.LargeEllipsoidsAndLongDistances,
      'sensors: sensordata of geomdist',
    ),
  )
  def test_a_second_fault_of_the_same_pair_is_listed(self, backend, second):
    with _planning(('geoms: capsule-ellipsoid', 'sensor: distance')):
      _, found = self.hunt(backend)
    self.assertCountEqual(
      [each['title'].partition(';')[0] for each in found['findings']],
      ['collision: contact of any-ellipsoid', second],
    )

  def test_two_faults_of_one_field_are_two(self):
    with _planning((), ('joint: damping',), ()):
      _, found = self.hunt(hunting.WrongSpringsAndDampers)
    self.assertEqual(
      [(f['culprit']['triggers'], f['models']) for f in found['findings']],
      [(['joint stiffness'], [0, 2]), (['joint damping'], [1])],
    )
    # Euler's step reads the damping again
    self.assertEqual(
      found['findings'][1]['symptoms'],
      ['passive: qfrc_passive', 'integrator: step.qvel'],
    )

  @tiers.scheduled
  def test_a_fault_of_a_rollout_is_reduced(self):
    with _planning(('joint: armature', 'sensor: gyro', 'sensor: jointpos')):
      _, found = self.hunt(hunting.Forgetful)
    (fault,) = found['findings']
    self.assertEqual(fault['culprit']['triggers'], ['joint armature'])
    mjm = mujoco.MjModel.from_xml_path(fault['file'])
    self.assertEqual((mjm.njnt, mjm.nsensor), (1, 1))
    report = pathlib.Path(fault['file']).with_suffix('.md').read_text()
    self.assertIn('--keyframe=0 --steps=3', report)

  @tiers.scheduled
  def test_a_robot_is_judged_as_it_is_and_mutated(self):
    robot = self.folder / 'robot.xml'
    arm = (fixture.EXAMPLES / 'arm.xml').read_text()
    robot.write_text(re.sub(r'stiffness="[^"]*"', '', arm))
    features = ('joint: stiffness', 'joint: springref', 'sensor: gyro')
    family = [Recipe(0, plan.FAMILY + each, features) for each in range(4)]
    with mock.patch.object(plan, 'families', lambda _: iter([family])):
      _, found = self.hunt(hunting.WrongSprings, f'--robot={robot}')
    (fault,) = found['findings']
    self.assertEqual((found['models'], fault['robots']), (4, [str(robot)]))
    self.assertNotIn(plan.FAMILY, fault['models'])
    mutant = tasks.Target(self.out, '').original(fault['models'][0])
    own, mutated = map(mujoco.MjModel.from_xml_path, map(str, (robot, mutant)))
    self.assertEqual(mutated.nv, own.nv)
    self.assertEqual(mutated.joint(0).name, own.joint(0).name)

    robot.write_text(robot.read_text().replace('<worldbody>', _MORE))
    flags = f'--out={self.out}', f'--backend={hunting.BACKEND}'
    ended = fixture.cli('hunt', *flags, f'--robot={robot}')
    self.assertEqual(ended.code, 2)
    self.assertIn('was made with --robot', ended.err)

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

  def test_shards_merge_by_fault(self):
    features = (), (), (), ('joint: damping',)
    families = [[Recipe(0, number, f)] for number, f in enumerate(features)]
    backend = hunting.WrongSpringsAndDampers
    with mock.patch.object(plan, 'families', lambda _: iter(families)):
      for shard in (1, 2):
        self.hunt(backend, f'--shard={shard}/2', out=f'shard{shard}')
    shards = [f'--merge={self.folder}/shard{shard}' for shard in (1, 2)]
    ended, found = self.hunt(backend, *shards)
    self.assertEqual((ended.code, found['models']), (1, 4))
    self.assertEqual(
      [f['models'] for f in found['findings']], [[0, 2, 1, 3], [3]]
    )
    self.assertCountEqual(map(str, self.out.glob('*.xml')), found['files'])
    self.assertLen(found['files'], 2)

    for flags, message in (
      ((f'--out={self.out}', *shards), 'it is not empty'),
      ((f'--out={self.out}2', shards[0], shards[0]), 'has model 0'),
    ):
      ended = fixture.cli('hunt', *flags)
      self.assertEqual(ended.code, 2)
      self.assertIn(message, ended.err)

  @tiers.scheduled
  def test_a_fault_of_version_1_is_still_set_aside(self):
    with _planning(()):
      self.hunt(hunting.WrongSprings)
      saved = json.loads((self.out / state_lib.FILE).read_text())
      kept = 'signature finding models features status note'.split()
      entry = {name: saved['entries'][0][name] for name in kept}
      for need, code in ('stiffness of joint', 0), ('damping of joint', 1):
        key = ['passive', 'qfrc_passive', '', True, [need]]
        entries = [entry | {'key': key, 'reduced_key': None}]
        old = self.folder / f'old{code}.json'
        old.write_text(json.dumps(saved | {'version': 1, 'entries': entries}))
        ended, _ = self.hunt(
          hunting.WrongSprings, f'--known={old}', out=f'next{code}'
        )
        self.assertEqual(ended.code, code, ended.out)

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
    refuses(saved | {'version': 3}, 'version 3')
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
    ('--merge=missing.json', 'cannot read'),
    ('--robot=missing.xml', 'no such file'),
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
    key = merging.Key.of(finding.signature)
    entry = state_lib.Entry('tiles', key, finding.signature, {}, [0], [], [])
    process = worker.Worker(900, 1, None)
    self.addCleanup(process.close)
    follower = following.Follower(process, target, entry, lambda: False)
    outcome = follower.follow(Recipe(0, 0, ()), [], tasks.Budget(0.001, True))
    self.assertEqual(outcome.sighting.key.subject, 'box-box')
    self.assertIn('collision_convex.py', outcome.culprit.written_by)
    confirmed = follower.confirm(process)
    self.assertEqual(confirmed, (state_lib.Status.CONFIRMED, ''))

    path = self.folder / 'tiles.xml'
    mended = '<option><flag nativeccd="disable"/></option></mujoco>'
    path.write_text(path.read_text().replace('</mujoco>', mended))
    self.assertEqual(follower.confirm(process)[0], state_lib.Status.UNCONFIRMED)

  @tiers.scheduled
  def test_a_family_is_steered_to_kernels_that_have_not_run(self):
    recipe, probe = Recipe(0, plan.FAMILY, ()), probes.find('warp')
    draws = [['cone: elliptic'], ['integrator: RK4'], ['solver: PGS']]
    reached = set()
    for features in ((), draws[0]):
      reached |= probe.preview(recipes.compiled(recipe.having(features)), 'cpu')
    with (
      mock.patch.object(steering, '_DRAWS', len(draws)),
      mock.patch.object(steering, '_drawn', side_effect=draws * 2),
    ):
      features, kernels = steering.choose('warp', 'cpu', recipe, reached)
      self.assertEqual(features, ['integrator: RK4'])
      again, _ = steering.choose('warp', 'cpu', recipe, reached | kernels)
      self.assertEqual(again, [])
    files = probe.kernels_in_source()
    self.assertContainsSubset(
      {k.function.split(':')[0] for k in kernels}, files
    )


class MergingTest(parameterized.TestCase):
  def entry(self, number, triggers, stage='solver', unjudged=(), **changes):
    finding = results.Finding(1, stage, 'qacc', '', None, 0, 1, 1.0, 2.0, 30.0)
    finding = dataclasses.replace(finding, **changes)
    key = merging.Key.of(finding.signature)
    return state_lib.Entry(
      *(str(number), key._replace(triggers=triggers, unjudged=unjudged)),
      *(finding.signature, envelope.plain(finding), [number], [], []),
      status=state_lib.Status.CONFIRMED,
    )

  def merged(self, *entries):
    state = state_lib.State({})
    state.absorb(state_lib.State({}, entries=list(entries)))
    return [entry.models for entry in state.entries]

  def test_all_of_a_faults_triggers_must_be_shared(self):
    shared = self.merged(
      self.entry(0, ('implicit', 'fluid', 'wind')),
      self.entry(1, ('implicit', 'refsite')),
      self.entry(2, ('implicit', 'fluid')),
      self.entry(3, ('implicit', 'refsite', 'gear'), value=math.nan),
    )
    self.assertEqual(shared, [[1, 3], [2, 0]])

  def test_without_triggers_only_the_symptom_counts(self):
    shared = self.merged(
      self.entry(0, ()),
      self.entry(1, ('limit',)),
      self.entry(2, (), field='qfrc_constraint'),
      self.entry(3, (), value=math.nan),
      self.entry(4, None),
    )
    self.assertEqual(shared, [[0, 2, 4], [1], [3]])

  def test_a_collision_is_told_by_the_shapes_that_it_needs(self):
    def collision(number, shapes, *triggers):
      entry = self.entry(number, triggers, 'collision', field='contact.dist')
      entry.key = entry.key.with_shapes(shapes.split())
      return entry

    shared = self.merged(
      collision(0, 'cylinder sdf', 'geom gap', 'geom margin'),
      collision(1, 'any sdf'),
      collision(2, 'any any', 'geom solimp'),
      collision(3, 'capsule capsule'),
      collision(4, 'box capsule'),
    )
    self.assertEqual(shared, [[1, 0], [2], [3], [4]])

  def test_a_fault_shows_later_only_if_its_stage_is_not_judged(self):
    shared = self.merged(
      self.entry(0, ('sparse',), 'constraints'),
      self.entry(1, ('sparse', 'CG')),
      self.entry(2, ('sparse', 'discrete'), unjudged=('constraints',)),
    )
    self.assertEqual(shared, [[0, 2], [1]])

  def test_a_small_error_counts_once_it_is_too_common_for_noise(self):
    def pending(state, **changes):
      entry = self.entry(0, None, **changes)
      found = tasks.Sighting(entry.key, entry.signature, None, entry.finding)
      return len(state.add(len(state.done), tasks.Examined(sightings=[found])))

    state = state_lib.State({}, judged=20)
    small = [pending(state, error=1.5, failing_states=3) for _ in range(4)]
    self.assertEqual(small, [0, 0, 1, 1])
    self.assertEqual(state.known, {merging.TAIL: 2})
    state = state_lib.State({}, judged=10_000)
    self.assertEqual(pending(state, error=9.0), 1)

  def test_the_faults_of_two_engines_are_two(self):
    shared = self.merged(
      self.entry(0, ('limit',), wrong=results.BACKEND),
      self.entry(1, ('limit',), wrong=results.REFERENCE),
      self.entry(2, ('limit',)),
    )
    self.assertEqual(shared, [[0, 2], [1]])

  @parameterized.parameters(
    ('warm_start', None, 'warm_start'),
    ('algorithm', results.BACKEND, None),
    ('algorithm', results.NEITHER, 'both are valid'),
  )
  def test_what_is_set_aside(self, cause, wrong, reason):
    entry = self.entry(0, None, cause=results.Cause(cause, '', ''), wrong=wrong)
    self.assertEqual(merging.known_cause(entry.as_finding()), reason)


if __name__ == '__main__':
  absltest.main()
