"""Each kind of blow-up is caught in its world, explained and cured."""

import json
import os
import pathlib
import runpy
import shutil
import tempfile
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import mujoco_warp as mjw
import numpy as np

import mujoco_parity
from mujoco_parity.engines.reference import native
from mujoco_parity.io import incidents
from tests import blowups
from tests import samples
from tests import tiers
from tests.blowups import PLANTS
from tests.blowups import STEP
from tests.blowups import WORLD

_STORED = pathlib.Path(samples.__file__).parent / 'released/incident.npz'


def _checked(path, **options):
  report = mujoco_parity.check(path, device='cpu', **options)
  return report, json.loads(report.to_json())['results'][0]['extra']['incident']


class IncidentTest(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    self.out = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))

  def caught(self, name, **options):
    guard, _ = blowups.on_warp(PLANTS[name], self.out, **options)
    return guard.incidents[0]

  def assert_explained(self, path, origin, stage, element, step, needs=()):
    report, found = _checked(path)
    self.assertEqual(report.verdict, 'differs', report)
    self.assertEqual(
      (found['world'], found['origin'], found['stage'], found['replays']),
      (WORLD, origin, stage, True),
      report,
    )
    self.assertIn(element, found['element'])
    self.assertIn(found['step'], step if isinstance(step, range) else [step])
    fields = {need['field'] for need in found['needs']}
    # a NaN of float32 may hang on how a randomized mass is rounded
    self.assertCountEqual(
      fields - {'body_mass'} if origin == 'float32' else fields, needs
    )
    self.assertEmpty(report.results[0].notes)
    if found['overrides']:
      again = _checked(path, override=found['overrides'])[0]
      self.assertEqual(again.verdict, 'match', again)
    else:
      self.assertRegex(found['evidence'][-1], 'holds for 1,000 steps')
    return found

  @parameterized.parameters(
    ('negative_damping', 'model', 'integrator', 'shoulder', 0, ['dof_damping']),
    ('zero_inertia', 'model', 'mass', 'brick', 0, ['body_inertia']),
    ('nan_action', 'input', 'actuation', 'actuator servo', STEP),
  )
  def test_kinds(self, name, *expected):
    self.assert_explained(self.caught(name), *expected)

  @parameterized.parameters(
    ('huge_force', 'input', 'smooth', 'shoulder', STEP),
    ('deep_reset', 'input', 'collision', 'floor|brick', STEP),
    ('nan_warm_start', 'input', 'solver', 'brick', STEP),
    (
      'slow_runaway',
      'model',
      'actuation',
      'servo',
      range(120),
      ['dof_armature'],
    ),
  )
  @tiers.scheduled
  def test_kinds_whose_remedies_compile_kernels(self, name, *expected):
    self.assert_explained(self.caught(name), *expected)

  @tiers.scheduled
  def test_a_stiff_servo_has_the_threshold_of_the_theory(self):
    found = self.assert_explained(
      self.caught('stiff_servo'),
      'model',
      'actuation',
      'servo',
      range(4),
      ['dof_armature'],
    )
    # Euler's step is stable while the inertia is over h kv / 2 + h^2 kp / 4
    self.assertAlmostEqual(found['needs'][0]['threshold'], 0.00202, delta=4e-5)
    self.assertEqual(found['overrides'], ['opt.integrator=implicitfast'])

  @parameterized.parameters(
    ({'njmax': 16}, 'constraints', 'backend.njmax=32'),
    ({'nconmax': None, 'naconmax': 2}, 'collision', 'backend.nconmax=16'),
  )
  @tiers.scheduled
  def test_an_overflow(self, sizes, stage, override):
    path = self.caught('landing', sizes=sizes)
    found = self.assert_explained(path, 'overflow', stage, 'floor|brick', STEP)
    self.assertEqual(found['overrides'], [override])

  @parameterized.parameters(
    ('thin_rod', blowups.model, 'smooth', 0, 'body_inertia'),
    ('no_friction', blowups.gripping, 'solver', range(70), 'geom_friction'),
  )
  def test_float32_is_told_without_a_native_shadow(
    self, name, model, stage, step, need
  ):
    path = self.caught(name, mjm=model())
    with mock.patch.object(native, 'version', return_value=None):
      self.assert_explained(path, 'float32', stage, 'brick', step, [need])

  @tiers.scheduled
  def test_reduce_takes_a_nan_of_the_backend_as_a_finding(self):
    path = self.out / 'small.xml'
    incident = self.caught('no_friction', mjm=blowups.gripping())
    report = mujoco_parity.reduce(incident, path, budget=1)
    self.assertEqual(report.results[0].extra['incident']['origin'], 'float32')
    self.assertTrue(path.exists(), report)

  def test_a_fault_of_the_engine_is_not_blamed_on_float32(self):
    step = mjw.step

    def faulty(m, d):
      step(m, d)
      light = np.broadcast_to(m.dof_armature.numpy()[:, 1] < 0.005, d.nworld)
      d.qvel.numpy()[light] = d.qpos.numpy()[light] = np.nan

    plant = blowups.Plant((('dof_armature', 1, 0.004),), steps=2)
    with mock.patch.object(mjw, 'step', faulty):
      (path,) = blowups.on_warp(plant, self.out)[0].incidents
      with mock.patch('mujoco_parity.commands.guard.remedies.find') as find:
        find.return_value = None
        found = _checked(path)[1]
    self.assertEqual(found['origin'], 'engine')
    self.assertAlmostEqual(found['needs'][0]['threshold'], 0.005, delta=1e-4)

    report, found = _checked(path)  # on the sound engine
    self.assertEqual(report.verdict, 'inconclusive')
    self.assertEqual((found['origin'], found['overrides']), (None, []))
    self.assertRegex(str(report), '(?s)does not replay.*float64 MuJoCo holds')

  def test_a_remedy_is_confirmed_on_the_others_of_its_kind(self):
    path = self.caught('negative_damping')
    blowups.on_warp(blowups.Plant((('dof_damping', 0, -9),), steps=2), self.out)
    self.caught('zero_inertia')  # the same symptom, of another cause
    self.assertEqual(_checked(path)[1]['confirmed_on'], 2)

  def test_an_override_that_does_not_help_is_no_match(self):
    report, found = _checked(
      self.caught('negative_damping'), override='opt.gravity=0,0,-9'
    )
    self.assertEqual((report.verdict, found['origin']), ('differs', 'model'))

  def test_reduce_keeps_the_blow_up(self):
    path = self.out / 'small.xml'
    report = mujoco_parity.reduce(
      self.caught('stiff_servo'), path, device='cpu'
    )
    small = mujoco.MjModel.from_xml_path(str(path))
    self.assertEqual((small.nv, small.nu), (1, 1), report)
    self.assertEqual(runpy.run_path(str(path.with_suffix('.py')))['main'](), 1)


class FileTest(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    if mujoco.__version__ != '4.2.0':
      self.skipTest('the stored model opens only in the release that saved it')
    folder = self.enter_context(tempfile.TemporaryDirectory())
    self.path = shutil.copy(_STORED, os.path.join(folder, 'incident.npz'))

  def test_a_file_of_version_1_is_explained(self):
    report, found = _checked(self.path)
    self.assertEqual(
      (found['world'], found['origin'], found['overrides']),
      (5, 'model', ['dof_damping=0.05,0,0,0,0,0,0,0']),
    )
    self.assertIn('shoulder', report.to_html())
    with self.assertRaisesRegex(mujoco_parity.InputError, 'it is an input'):
      report.save(self.path, '.json')

  @parameterized.parameters(
    ('header', {'version': 2}, 'of version 2'),
    ('header', {'versions': {'mujoco': '3.11.0'}}, 'mujoco==3.11.0'),
    ('header', {'world': -1}, 'whole numbers'),
    ('model/mjb', np.zeros(9, np.uint8), 'model is damaged'),
    ('state/qpos', np.zeros((1, 2)), 'qpos is not of its model'),
    ('columns/dof_damping', np.array([99]), 'not of this model'),
    ('rows/step', None, "lacks 'step'"),
  )
  def test_a_damaged_file_is_refused(self, name, value, message):
    content = dict(np.load(self.path))
    if name == 'header':
      value = json.dumps(json.loads(str(content[name])) | value)
    content[name] = value
    np.savez(self.path, **{k: v for k, v in content.items() if v is not None})
    with self.assertRaisesRegex(mujoco_parity.InputError, message):
      incidents.load(self.path)

  def test_an_option_for_models_is_refused(self):
    with self.assertRaisesRegex(mujoco_parity.InputError, 'takes no steps'):
      mujoco_parity.check(self.path, steps=5)


if __name__ == '__main__':
  absltest.main()
