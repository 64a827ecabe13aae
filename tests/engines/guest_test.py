"""In a training process, we run the user's own model and change nothing."""

import copy
import gc
import os
import subprocess
import sys
import types
from unittest import mock

from absl.testing import absltest
import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from mujoco_parity import errors
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Overflow
from mujoco_parity.core.record import Peak
from mujoco_parity.engines import backend
from mujoco_parity.engines import console
from mujoco_parity.engines import interface
from mujoco_parity.engines import registry
from mujoco_parity.engines import simulation
from mujoco_parity.engines.mjx import engine as mjx_engine
from mujoco_parity.engines.mjx import private as mjx_private
from mujoco_parity.engines.warp import private
from mujoco_parity.engines.warp import room
from mujoco_parity.engines.warp import runtime

_BALL = """
<mujoco>
  <worldbody>
    <geom type="plane" size="1 1 .1"/>
    <body pos="0 0 .099"><freejoint name="ball"/><geom size=".1"/></body>
  </worldbody>
  <actuator><motor joint="ball" gear="9 0 0 0 0 0"/></actuator>
</mujoco>"""
_SETTINGS = """
import logging, os, sys, warnings
import jax, mujoco, warp as wp

def settings():
  of_warp = {k: v for k, v in vars(wp.config).items() if k[0] != '_'}
  return {
    **{k: v for k, v in of_warp.items() if k != 'kernel_cache_dir'},
    **jax.config.values,
    **{k: v for k, v in os.environ.items() if 'XLA' in k or 'JAX' in k},
    'logger': logging.getLogger('jax._src.xla_bridge').level,
    'stdout': sys.stdout,
    'handler': mujoco.get_mju_user_warning(),
  }

from mujoco import mjx
import mujoco_warp
before = settings()
from mujoco_parity.engines import backend, registry
mjm = mujoco.MjModel.from_xml_string(sys.argv[1])
for name in ('warp', 'mjx'):
  registry.find(name)(mjm, backend.Options(device='cpu'))
after = settings()
print({k: v for k, v in after.items() if before.get(k, 'unset') != v})
"""


def _ball():
  return mujoco.MjModel.from_xml_string(_BALL)


def _backend(mjm, name='warp', **options):
  options = backend.Options(Peak(1, 4), device='cpu', **options)
  return registry.find(name)(mjm, options)


class _TestCase(absltest.TestCase):
  def setUp(self):
    super().setUp()
    self.enter_context(wp.ScopedDevice(runtime.find_device('cpu')))


class SettingsTest(_TestCase):
  def test_no_setting_stays_changed(self):
    kept = {k: v for k, v in os.environ.items() if not k.startswith('JAX_COMP')}
    printed = subprocess.check_output(
      [sys.executable, '-c', _SETTINGS, _BALL],
      env=kept | {'PYTHONPATH': os.pathsep.join(sys.path)},
      text=True,
    )
    self.assertEqual(printed, '{}\n')

  def test_no_garbage_is_collected_while_a_graph_is_captured(self):
    seen = []
    with mock.patch.object(wp, 'ScopedCapture'):
      runtime.captured_graph(lambda: seen.append(gc.isenabled()))
    self.assertEqual(seen, [False])
    self.assertTrue(gc.isenabled())

  def test_what_a_gpu_prints_at_its_next_synchronization_is_counted(self):
    gpu = types.SimpleNamespace(
      alias='cuda:0', is_cuda=True, is_capturing=False
    )
    waiting = []

    def synchronize(device):
      while waiting:
        os.write(1, waiting.pop())

    with (
      mock.patch.object(wp, 'synchronize_device', synchronize),
      mock.patch.dict(runtime._gpus),
      console.listening() as tally,
      runtime.running(gpu),
    ):
      waiting += [b"Warning: EPA horizon = 24 isn't large enough.\n"] * 3
    self.assertEqual(tally.warnings, {('MJWarp', 'EPA horizon'): 3})

  def test_a_newer_warp_without_its_lock_compiles_slowly_and_says_so(self):
    self.addCleanup(private._can_compile_side_by_side.cache_clear)
    private._can_compile_side_by_side.cache_clear()
    with (
      mock.patch.object(wp._src.context, '_codegen_lock', None),
      mock.patch.object(wp, '__version__', '9.0.0'),
      console.listening() as tally,
    ):
      self.assertFalse(private.can_compile_side_by_side())
    self.assertRegex(*tally.notes(), 'Warp 9.0.0 .* one at a time')

  def test_an_mjx_that_moved_its_contacts_is_read_without_them(self):
    d = mjx_engine.mjx.make_data(_ball(), impl='jax')
    with (
      mock.patch.object(mjx_private, '_INNER', '_moved'),
      console.listening() as tally,
    ):
      found = mjx_engine.mjx_data.collect(d, d.qvel, ['xpos'])
    self.assertEqual((list(found.arrays), found.contacts), (['xpos'], {}))
    self.assertRegex(*tally.notes(), 'contacts .* are not compared')


class RoomTest(_TestCase):
  def test_capacities_that_no_memory_holds_are_refused_at_once(self):
    with mock.patch.object(mjw, 'make_data', side_effect=AssertionError):
      with self.assertRaisesRegex(errors.InputError, 'limit on cpu is 2 GiB'):
        _backend(_ball(), nconmax=10**6, njmax=10**6)

  def test_too_many_active_dofs_and_unknown_flags_are_an_overflow(self):
    kinds = mjw.OverflowType
    flags = np.array([kinds.NVMAX, 1 << 29, kinds.LS_ITERATIONS, 0])
    self.assertEqual(list(room.reported(mjw, flags) > 0), [1, 1, 0, 0])

  def test_a_full_pool_is_charged_only_to_worlds_that_lost_a_contact(self):
    mjm = _ball()
    m, d = mjw.put_model(mjm), mjw.make_data(mjm, nworld=4, naconmax=2)
    engine = _backend(mjm, simulation=simulation.Simulation(m, d, mjm))
    starts = states_lib.initial(mjm).repeat(4)
    starts['qpos'][3, 2] = 1  # in the air
    with console.listening() as tally:
      found = engine.rollouts(interface.Plan(starts, 2))
    falls = found.after['qvel'][0, :3, 2] < -0.019
    self.assertEqual(falls.sum(), 1)
    charged = [*falls * int(Overflow.CONTACTS), 0]
    self.assertEqual(found.overflow.tolist(), [charged, charged])
    self.assertRegex(*tally.notes(), r'"broadphase overflow" \(2\)')


class ExperimentTest(_TestCase):
  def test_it_keeps_the_edits_and_callbacks_of_a_warp_model(self):
    mjm = _ball()
    m = mjw.put_model(mjm)
    m.callback.control = lambda m, d: d.ctrl.fill_(1.0)
    m.nxn_pairid_filtered.fill_(-2)  # no field of MjModel says so
    m.opt.gravity.assign([[1, 0, -9.81]])
    m.opt.disableflags |= mjw.DisableBit.WARMSTART
    changed = copy.copy(mjm)
    changed.opt.gravity[2] = -1
    changed.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL
    own = simulation.Simulation(m, None, mjm)
    engine = _backend(changed, simulation=own, extra={'tolerance': '0.5'})

    run = engine.start(states_lib.initial(mjm))
    run.forward()
    self.assertEqual(run.field('nefc'), 0)
    pushed = 1 + 9 / mjm.body_mass[1]
    np.testing.assert_allclose(run.field('qacc')[0, :3], [pushed, 0, -1], 1e-5)
    self.assertEqual(
      engine._m.opt.disableflags,
      mjw.DisableBit.WARMSTART | mjw.DisableBit.CLAMPCTRL,
    )
    self.assertLess(m.opt.gravity.numpy()[0, 2], -9)
    self.assertLess(m.opt.tolerance.numpy()[0], 0.5)

  def test_it_is_refused_if_it_rebuilds_a_table_that_the_user_edited(self):
    mjm = _ball()
    m = mjw.put_model(mjm)
    m.nxn_pairid_filtered.fill_(-2)
    changed = copy.copy(mjm)
    changed.geom_contype[:] = 0
    with self.assertRaisesRegex(errors.InconclusiveError, 'nxn_pairid_filt'):
      _backend(changed, simulation=simulation.Simulation(m, None, mjm))

  def test_it_keeps_the_edits_of_an_mjx_model(self):
    mjm = _ball()
    changed = copy.copy(mjm)
    changed.opt.gravity[2], changed.opt.iterations = -1, 3
    for name, impl in (('mjx', 'jax'), ('mjx_warp', 'warp')):
      m = mjx_engine.mjx.put_model(mjm, impl=impl)
      m = m.tree_replace({
        'opt.gravity': m.opt.gravity.at[0].set(1),
        'opt.ls_iterations': 7,
      })  # fmt: skip
      own = simulation.Simulation(m, None, mjm)
      opt = _backend(changed, name, simulation=own)._m.opt
      self.assertEqual(opt.gravity.tolist(), [1, 0, -1])
      self.assertEqual((opt.iterations, opt.ls_iterations), (3, 7))


if __name__ == '__main__':
  absltest.main()
