"""The batched reference, compiled at first use over the installed MuJoCo."""

import concurrent.futures
import os
import shutil
import time
from unittest import mock

from absl.testing import absltest
import numpy as np

from mujoco_parity.commands.check import checking
from mujoco_parity.engines import registry
from mujoco_parity.engines.reference import building
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.reference import python_evaluator
from tests import fixture


class BuildingTest(fixture.TestCase):
  def setUp(self):
    super().setUp()
    self.enter_context(
      mock.patch.dict(os.environ, MUJOCO_PARITY_CACHE=str(self.folder))
    )

  def test_it_is_compiled_once_and_steps_as_the_bindings_do(self):
    if not shutil.which('c++'):
      self.skipTest('there is no compiler on PATH')
    core = building.extension(fixture.ROOT)
    job = checking.Job(fixture.example('contacts'), checking.Request(steps=20))
    mjm = job.mjm
    compiled, plain = (
      pipeline.whole(evaluator.Engine(mjm, new), mjm, job.sample().states, True)
      for new in (
        lambda: core.Evaluator(core.Model.borrow(mjm._address)),
        lambda: python_evaluator.Evaluator(mjm),
      )
    )
    self.assertTrue(np.isfinite(plain.contacts).any())
    np.testing.assert_array_equal(compiled.contacts, plain.contacts)
    for name, values in plain.arrays.items():
      np.testing.assert_array_equal(compiled.arrays[name], values, name)

    with mock.patch.object(building, '_build', side_effect=AssertionError):
      self.assertEqual(building.extension(fixture.ROOT).version, core.version)
      edited = self.folder / 'edited'
      shutil.copytree(fixture.ROOT / 'cc', edited / 'cc')
      (edited / 'cc' / 'new.h').write_text('// another release of ours')
      with self.assertRaises(AssertionError):
        building.extension(edited)
    with mock.patch.dict(os.environ, CXX='false'):
      with self.assertRaisesRegex(building.BuildError, 'false failed'):
        building.extension(fixture.ROOT)

  def test_of_many_at_once_only_one_builds(self):
    def build(units, includes, library, built):
      time.sleep(0.3)
      built.touch()

    with (
      mock.patch.object(building, '_build', side_effect=build) as builds,
      mock.patch.object(building, '_load'),
      concurrent.futures.ThreadPoolExecutor(3) as pool,
    ):
      list(pool.map(building.extension, [fixture.ROOT] * 3))
    builds.assert_called_once()

  def test_a_missing_compiler_is_named_and_leaves_nothing(self):
    with mock.patch.dict(os.environ, CXX='no-such-compiler'):
      with self.assertRaisesRegex(building.BuildError, 'no-such-compiler'):
        building.extension(fixture.ROOT)
    left = {path.suffix for path in (self.folder / 'reference').iterdir()}
    self.assertEqual(left, {'.lock'})

  def test_info_says_why_the_reference_is_slow(self):
    with mock.patch.object(evaluator, 'extension', return_value=None):
      self.assertEndsWith(registry.describe()['reference'], 'no C++ sources')


if __name__ == '__main__':
  absltest.main()
