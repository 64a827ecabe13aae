"""Copies models by field name into the float64 libraries of MuJoCo's wheels.

This is how a native build of 3.10.0 or later gets its model. Bazel builds the
extension over each wheel that the tests lock, and runs this beside each.
"""

import ctypes
import functools
import importlib.util
import os
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.engines import backend
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import native
from mujoco_parity.engines.reference import translation
from tests import samples

_FOLDER = samples.ROOT / 'tests' / 'models' / 'features'
_PEAK = backend.Peak(0, 0)
_STEPS = 20
_RESULTS = """
  qpos qvel act qacc sensordata qfrc_passive qfrc_gravcomp qfrc_fluid
  qfrc_actuator qfrc_constraint ten_length geom_xpos flexvert_xpos
""".split()


def _release(version):
  return tuple(map(int, version.split('.')))


_MODELS = [
  path.stem
  for path in sorted(_FOLDER.glob('*.xml'))
  if _release(path.stem.partition('since_')[2] or '0')
  <= _release(mujoco.__version__)
]


def _model(name):
  return mujoco.MjModel.from_xml_path(str(_FOLDER / f'{name}.xml'))


@functools.cache
def _builds():
  """Returns by version the builds in WHEEL_BUILDS: LIBRARY EXTENSION ..."""
  paths = os.environ.get('WHEEL_BUILDS', '').split()
  builds = {}
  for index, (library, extension) in enumerate(
    zip(paths[::2], paths[1::2], strict=True)
  ):
    # a second copy of the installed library would lack its plugins
    if not library.endswith(mujoco.__version__):
      ctypes.CDLL(os.path.abspath(library))
    spec = importlib.util.spec_from_file_location(
      f'wheel{index}._core', os.path.abspath(extension)
    )
    core = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(core)
    builds[core.version] = core
  return builds or {mujoco.__version__: evaluator.host()}


def _engine(version, mjm):
  """Returns what a native build of that version would make of the model."""
  core = _builds()[version]
  with mock.patch.object(evaluator, 'extension', return_value=core):
    return native.engine('f64', mjm, _PEAK)


def _start(mjm):
  rng = np.random.default_rng(0)
  return {
    'qvel': rng.uniform(-0.2, 0.2, mjm.nv),
    'ctrl': rng.uniform(0.1, 0.9, mjm.nu),
  }


def _installed(mjm, steps):
  data = mujoco.MjData(mjm)
  for name, values in _start(mjm).items():
    getattr(data, name)[:] = values
  mujoco.mj_step(mjm, data, steps)
  results = {name: getattr(data, name).ravel() for name in _RESULTS}
  return {name: values for name, values in results.items() if values.size}


def _copied(version, mjm, steps):
  start = {name: values[None] for name, values in _start(mjm).items()}
  program = evaluator.sets(start) + evaluator.calls(*['step'] * steps)
  result = _engine(version, mjm).run(program + evaluator.gets(*_RESULTS), 1)
  return {name: result[name][0] for name in _RESULTS if name in result}


class SameVersionTest(parameterized.TestCase):
  @parameterized.parameters(_MODELS)
  def test_the_copy_steps_bit_for_bit_like_the_model(self, name):
    mjm = _model(name)
    expected = _installed(mjm, _STEPS)
    self.assertTrue(np.isfinite(expected['qacc']).all())
    np.testing.assert_equal(_copied(mujoco.__version__, mjm, _STEPS), expected)

  def test_the_models_use_every_array(self):
    models = [_model(name) for name in _MODELS]
    unused = [
      name
      for name in dir(models[0])
      if isinstance(getattr(models[0], name), np.ndarray)
      and not any(getattr(mjm, name).size for mjm in models)
    ]
    self.assertEmpty(unused)

  @parameterized.parameters('body_gravcomp', 'ngravcomp', 'opt.wind', 'names')
  def test_a_field_that_the_model_lacks_is_an_error(self, missing):
    read = translation._read
    with (
      mock.patch.object(
        translation,
        '_read',
        lambda mjm, name: None if name == missing else read(mjm, name),
      ),
      self.assertRaisesRegex(errors.InconclusiveError, f'value for {missing}$'),
    ):
      _engine(mujoco.__version__, _model('forces'))

  def test_a_field_that_the_build_does_not_ask_for_is_an_error(self):
    with (
      mock.patch.object(mujoco.MjModel, 'flg_future', True, create=True),
      self.assertRaisesRegex(errors.InconclusiveError, 'no field flg_future'),
    ):
      _engine(mujoco.__version__, _model('forces'))


class OtherVersionTest(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    self.versions = sorted(_builds().keys() - {mujoco.__version__})
    if not self.versions:
      self.skipTest('only Bazel builds the extension over other wheels')

  # implicitfast and the convex collider have changed between these versions
  @parameterized.parameters(
    ('forces', 'qpos qvel qfrc_gravcomp qfrc_fluid ten_length'),
    ('machine', 'qacc sensordata qfrc_actuator qfrc_constraint'),
    ('shapes', 'geom_xpos'),
  )
  def test_shared_features_give_the_same_results(self, name, fields):
    mjm = _model(name)
    expected = _installed(mjm, 1)
    for version in self.versions:
      copied = _copied(version, mjm, 1)
      self.assertTrue(np.isfinite(copied['qvel']).all(), version)
      for field in fields.split():
        np.testing.assert_allclose(
          copied[field], expected[field], 1e-6, 1e-9, err_msg=(field, version)
        )

  def test_a_feature_that_the_build_lacks_is_refused(self):
    pairs = [
      (version, name)
      for version in self.versions
      for name in _MODELS
      if _release(version) < _release(name.partition('since_')[2] or '0')
    ]
    for version, name in pairs + [(each, 'plugins') for each in self.versions]:
      with self.assertRaisesRegex(errors.InconclusiveError, f'{version} ref'):
        _engine(version, _model(name))

  def test_an_actuator_of_the_users_is_not_taken_for_another_type(self):
    mjm = _model('forces')
    mjm.actuator_gaintype[0] = mujoco.mjtGain.mjGAIN_USER
    with self.assertRaisesRegex(errors.InconclusiveError, 'actuator_gaintype'):
      _engine(self.versions[0], mjm)


if __name__ == '__main__':
  absltest.main()
