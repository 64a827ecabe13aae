"""Tests this module as a dependency of a root with its own Python and MuJoCo.

Usage: ./bazelw run //tools:monorepo_test

It starts another Bazel, so it is not a Bazel test. The root is only analysed.
"""

import json
import os
import pathlib
import subprocess
import tempfile

from absl.testing import absltest
from absl.testing import parameterized

_CHECKOUT = pathlib.Path(os.environ['BUILD_WORKSPACE_DIRECTORY'])

# Comes after mujoco_parity, as the toolchains of rules_python's extension do.
_PYTHON_MODULE = """
module(name = "own_python")
bazel_dep(name = "rules_python", version = "0.22.1")
register_toolchains("//:all")
"""
_PYTHON_BUILD = """
load("@rules_python//python:defs.bzl", "py_runtime_pair")
load("@rules_python//python/cc:py_cc_toolchain.bzl", "py_cc_toolchain")

py_runtime(name = "runtime", interpreter_path = "/own", python_version = "PY3")
py_runtime_pair(name = "runtimes", py3_runtime = ":runtime")
cc_library(name = "headers")
py_cc_toolchain(name = "cc", headers = ":headers", python_version = "3.99")

toolchain(
    name = "for_programs",
    toolchain = ":runtimes",
    toolchain_type = "@rules_python//python:toolchain_type",
)
toolchain(
    name = "for_extensions",
    toolchain = ":cc",
    toolchain_type = "@rules_python//python/cc:toolchain_type",
)
"""
_ROOT_MODULE = """
bazel_dep(name = "mujoco", version = "3.10.0")
bazel_dep(name = "own_python")
local_path_override(module_name = "own_python", path = "../own_python")
"""
_ROOT_BUILD = """
load("@mujoco_parity//tools:defs.bzl", "parity_test")
load("@mujoco_parity//tools:python_version.bzl", "python_version_check")

py_test(name = "own_test", srcs = ["own_test.py"])
py_library(name = "own_packages", visibility = ["//visibility:public"])
parity_test(name = "robot", model = "robot.xml")
python_version_check(name = "locked", installed_for = "3.11")
"""
_ENGINE = """
cc_library(
    name = "mujoco",
    srcs = ["own_engine.c"],
    defines = {},
    visibility = ["//visibility:public"],
)
"""
_PRIVATE_FLAG = """
load(":flag.bzl", "flag")

flag(name = "single_precision", build_setting_default = False)
config_setting(name = "single", flag_values = {":single_precision": "true"})
""" + _ENGINE.format(
  'select({":single": ["mjUSESINGLE"], "//conditions:default": []})'
)
_FLAG_RULE = (
  'flag = rule(lambda _: [], build_setting = config.bool(flag = True))'
)
_ENGINE_MODULE = 'module(name = "mujoco", version = "3.10.0")'


def _files(folder):
  example = (_CHECKOUT / 'examples/monorepo/MODULE.bazel').read_text()
  entry = 'registry/modules/mujoco/3.10.0'
  source = {'type': 'local_path', 'path': str(folder / 'no_flag')}
  return {
    'root/MODULE.bazel': example.replace('../..', str(_CHECKOUT))
    + _ROOT_MODULE,
    'root/BUILD.bazel': _ROOT_BUILD,
    'root/.bazelrc': f"""
import {_CHECKOUT}/tools/common.bazelrc
common --registry=file://{folder}/registry
common --registry=file://{_CHECKOUT}/third_party/registry
""",
    'own_python/MODULE.bazel': _PYTHON_MODULE,
    'own_python/BUILD.bazel': _PYTHON_BUILD,
    f'{entry}/MODULE.bazel': _ENGINE_MODULE,
    f'{entry}/source.json': json.dumps(source),
    'no_flag/MODULE.bazel': _ENGINE_MODULE,
    'no_flag/BUILD.bazel': _ENGINE.format([]),
    'private_flag/MODULE.bazel': _ENGINE_MODULE,
    'private_flag/BUILD.bazel': _PRIVATE_FLAG,
    'private_flag/flag.bzl': _FLAG_RULE,
  }


class MonorepoTest(parameterized.TestCase):
  @classmethod
  def setUpClass(cls):
    super().setUpClass()
    cls.folder = pathlib.Path(cls.enter_context(tempfile.TemporaryDirectory()))
    for name, text in _files(cls.folder).items():
      (cls.folder / name).parent.mkdir(parents=True, exist_ok=True)
      (cls.folder / name).write_text(text)
    cls.addClassCleanup(cls._bazel, 'clean', '--expunge')

  @classmethod
  def _bazel(cls, *arguments):
    return subprocess.run(
      [_CHECKOUT / 'bazelw', *arguments],
      cwd=cls.folder / 'root',
      capture_output=True,
      text=True,
      check=False,
    )

  def _query(self, *arguments):
    ran = self._bazel(*arguments)
    self.assertEqual(ran.returncode, 0, ran.stderr)
    return ran.stdout

  def test_the_roots_own_test_keeps_its_toolchain(self):
    used = self._query('cquery', 'deps(//:own_test)')
    self.assertIn('@own_python//:runtime ', used)
    self.assertNotIn('mujoco_parity', used)

  def test_a_parity_test_uses_the_roots_python_packages_and_mujoco(self):
    used = self._query(
      'cquery',
      'deps(//:robot_warp)',
      '--@mujoco_parity//:packages=//:own_packages',
    )
    for label in ('own_python//:runtime', 'own_python//:headers'):
      self.assertIn(f'@{label} ', used)
    self.assertIn('//:own_packages ', used)
    self.assertIn('@mujoco//:own_engine.c ', used)
    self.assertNotIn('host_python', used)

  @parameterized.product(
    engine=['no_flag', 'private_flag'], build=['f32', 'f64']
  )
  def test_only_the_float32_engine_is_single(self, engine, build):
    command = self._query(
      'aquery',
      f'inputs(".*own_engine.c", deps(@mujoco_parity//python:{build}))',
      f'--override_module=mujoco={self.folder / engine}',
    )
    self.assertIn('own_engine.c', command)
    self.assertEqual('-DmjUSESINGLE' in command, build == 'f32')

  def test_packages_of_another_python_are_refused(self):
    ran = self._bazel('build', '//:locked')
    self.assertEqual(ran.returncode, 1)
    self.assertRegex(ran.stderr, 'for Python 3.11, but .* is Python 3.99')


if __name__ == '__main__':
  absltest.main()
