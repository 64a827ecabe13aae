"""What a user is told to install, given the packages that they have."""

import importlib.util
import sys
import tomllib
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

import mujoco_parity
from mujoco_parity.cli import check as check_command
from mujoco_parity.engines import installs
from mujoco_parity.engines import registry
from tests import fixture

_ARM = fixture.EXAMPLES / 'arm.xml'


class InstallTest(parameterized.TestCase):
  def _refusal(self, backend, engine, version, present=()):
    """Returns what a user is told, who has only these packages."""
    found = {engine: version}
    with (
      mock.patch.object(mujoco, '__version__', version),
      mock.patch.object(installs, 'installed', found.get),
      mock.patch.object(importlib.util, 'find_spec', present.__contains__),
      self.assertRaises(mujoco_parity.InputError) as caught,
    ):
      registry.require(backend)
    return str(caught.exception)

  @parameterized.parameters(
    ('warp', 'mujoco-core', '4.1.0', 'mujoco-warp==4.1.0'),
    ('warp', 'mujoco-core', '4.0.1', 'mujoco-warp==4.0.1'),
    ('warp', 'mujoco', '3.12.1', 'mujoco-warp==3.12.0'),
    ('warp', 'mujoco', '3.10.0', 'mujoco-warp==3.10.0 warp-lang==1.14.0'),
    ('mjx', 'mujoco', '3.11.0', 'mujoco-mjx==3.11.0'),
    ('mjx_warp', 'mujoco', '3.10.0', '"mujoco-mjx[warp]==3.10.0"'),
    ('steel', 'mujoco-core', '4.2.0', 'newton==1.9.0 mujoco-warp==4.2.0'),
  )
  def test_advice_holds_the_engine(self, backend, engine, version, wanted):
    self.assertEndsWith(
      self._refusal(backend, engine, version),
      f'; run: pip install {wanted} {engine}=={version}',
    )

  @parameterized.parameters(
    ('mjx', '4.0.0', 'no release for MuJoCo 4.0; in another environment'),
    ('mjx64', '4.0.1', 'no release for MuJoCo 4.0; in another environment'),
    ('steel', '3.10.0', 'in another environment'),
    ('newton', '4.2.0', 'in another environment'),
    ('warp', '9.0.0', 'if it has one'),
  )
  def test_no_install_is_made_up(self, backend, version, wanted):
    message = self._refusal(backend, 'mujoco-core', version)
    self.assertIn(wanted, message)
    self.assertNotIn(f'=={version}', message)

  def test_we_require_no_engine(self):
    text = (fixture.ROOT / 'pyproject.toml').read_text()
    project = tomllib.loads(text)['project']
    self.assertNotRegex(' '.join(project['dependencies']), 'mujoco|warp|jax')

  def test_steel_names_the_package_that_it_lacks(self):
    message = self._refusal('steel', 'mujoco-core', '4.2.0', ('newton',))
    self.assertIn('it needs mujoco-warp', message)

  def test_a_pair_of_versions_is_refused_only_if_upstream_refuses_it(self):
    def require(requirement):
      with (
        mock.patch.object(installs, 'installed', {'mujoco-warp': '9.0.0'}.get),
        mock.patch.object(importlib.util, 'find_spec'),
        mock.patch('importlib.metadata.requires', return_value=[requirement]),
      ):
        registry.require('warp')

    require('mujoco-core[rendering]>=3.9.0.dev0')
    with self.assertRaisesRegex(mujoco_parity.InputError, 'needs mujoco 8.1.0'):
      require('mujoco-core>=8.1.0')

  def test_float32_bindings_cannot_be_the_reference(self):
    with mock.patch.object(mujoco, 'MJTNUM_BYTES', 4, create=True):
      with self.assertRaisesRegex(mujoco_parity.InputError, 'in float32'):
        registry.require('native32')

  def test_without_mujoco(self):
    with (
      mock.patch.dict(sys.modules, mujoco=None),
      mock.patch.object(
        check_command, 'run', lambda *_: importlib.import_module('mujoco')
      ),
    ):
      ran = fixture.cli('check', _ARM)
    self.assertEqual(ran.code, 2)
    self.assertIn('MuJoCo is not installed', ran.err)


if __name__ == '__main__':
  absltest.main()
