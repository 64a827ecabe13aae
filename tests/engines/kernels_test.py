"""Compiling side by side, and sharing kernels with the user's training."""

import os
import subprocess
import sys
import threading
from unittest import mock

from absl.testing import absltest
import mujoco_warp as mjw
import warp as wp

from mujoco_parity.engines import console
from mujoco_parity.engines.warp import kernels
from mujoco_parity.engines.warp import private
from mujoco_parity.engines.warp import runtime
from tests import fixture

_WHERE = """
import sys
sys.path[:] = sys.argv[1:]
from mujoco_parity.engines.warp import runtime
print(runtime.initialize(), runtime.wp.config.kernel_cache_dir)
"""


def _adder(amount):
  @wp.kernel(module='unique', enable_backward=False)
  def add(values: wp.array[int]):
    values[0] += wp.static(amount)

  return add


def _launch(kernel, values):
  wp.launch(kernel, 1, [values])


class KernelsTest(fixture.TestCase):
  def setUp(self):
    super().setUp()
    self.enter_context(wp.ScopedDevice(runtime.find_device('cpu')))
    self.enter_context(mock.patch.object(kernels, '_tried', set()))
    # it reads the signature of Module.load, so ask before that is replaced
    self.assertTrue(private.can_compile_side_by_side())
    self.loads = {}  # for each module, the thread that asked for it first
    load = wp.Module.load

    def noted(module, *args):
      self.loads.setdefault(module, threading.current_thread())
      return load(module, *args)

    self.enter_context(mock.patch.object(wp.Module, 'load', noted))

  def _run(self, call):
    values, spare = wp.zeros(1, int), wp.zeros(1, int)
    with kernels.side_by_side(lambda: call(spare), 'a test'):
      call(values)
    self.assertEqual(spare.numpy()[0], 0)
    return values.numpy()[0]

  def _on_this_thread(self):
    here = threading.current_thread()
    return [each.name for each, by in self.loads.items() if by is here]

  def test_every_branch_is_compiled_and_only_the_real_call_runs(self):
    def call(values):
      _launch(_adder(1), values)
      never = wp.zeros(1, int)
      wp.capture_if(never, lambda: _launch(_adder(10), values))
      wp.capture_while(never, lambda: _launch(_adder(100), values))

    self.assertEqual(self._run(call), 1)
    self.assertLen(self.loads, 3)
    self.assertEmpty(self._on_this_thread())

  def test_a_kernel_that_cannot_compile_fails_at_its_launch(self):
    @wp.kernel(module='unique')
    def broken(values: wp.array[int]):
      values[0] = wp.vec3(1.0)

    with self.assertRaisesRegex(Exception, 'broken'), console.captured():
      self._run(lambda values: _launch(broken, values))

  def test_another_thread_goes_on_launching_in_a_rehearsal(self):
    kernel, theirs = _adder(1), wp.zeros(1, int)

    def rehearsal():
      other = threading.Thread(target=_launch, args=(kernel, theirs))
      other.start()
      other.join()

    with kernels.side_by_side(rehearsal, 'a test'):
      _launch(kernel, wp.zeros(1, int))
    self.assertEqual(theirs.numpy()[0], 1)

  def test_a_check_compiles_nothing_on_its_own_thread(self):
    self.assert_verdict(fixture.check(fixture.example('humanoid')), 'match')
    self.assertGreater(len(self.loads), 20)
    self.assertEmpty(self._on_this_thread())

  def test_a_check_needs_no_kernel_that_a_plain_step_does_not(self):
    mjm = fixture.example('humanoid')
    with console.captured():
      mjw.step(mjw.put_model(mjm), mjw.make_data(mjm))
    trained = set(self.loads)
    with mock.patch.object(private, '_can_compile_side_by_side', lambda: False):
      self.assert_verdict(fixture.check(mjm), 'match')
    self.assertEmpty([each.name for each in self.loads.keys() - trained])


class CacheTest(fixture.TestCase):
  def _folder(self, **variables):
    unset = ('MUJOCO_PARITY_CACHE', 'WARP_CACHE_PATH', 'XDG_CACHE_HOME')
    kept = {k: v for k, v in os.environ.items() if k not in unset}
    return subprocess.check_output(
      [sys.executable, '-c', _WHERE, *sys.path],
      env=kept | {'HOME': str(self.folder)} | variables,
      text=True,
    )

  def test_warps_own_folder_is_used_unless_ours_is_given(self):
    usual = f'{self.folder}/.cache/warp/'
    self.assertStartsWith(self._folder(), f'None {usual}')
    given = self._folder(MUJOCO_PARITY_CACHE=f'{self.folder}/ours')
    ours, afterwards = given.split()
    self.assertStartsWith(ours, f'{self.folder}/ours/warp/')
    self.assertStartsWith(afterwards, usual)


if __name__ == '__main__':
  absltest.main()
