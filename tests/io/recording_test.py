"""Batches as --states: (time, world, n) arrays, and mjlab's dump of a NaN."""

import os

from absl.testing import absltest
import mujoco
import numpy as np

import mujoco_parity
from tests import fixture

_ARM = fixture.EXAMPLES / 'arm.xml'
_PHYSICS = int(mujoco.mjtState.mjSTATE_PHYSICS)


class _Explosive:
  """Fails the test if it is ever unpickled."""

  def __reduce__(self):
    return os._exit, (1,)


def _physics(mjm, times=5, worlds=3):
  """Returns (times, worlds, n) of mjSTATE_PHYSICS, from MuJoCo's own steps."""
  states = np.zeros((times, worlds, mujoco.mj_stateSize(mjm, _PHYSICS)))
  for world in range(worlds):
    mjd = mujoco.MjData(mjm)
    mjd.qvel = 0.1 * world
    for time in range(times):
      mujoco.mj_getState(mjm, mjd, states[time, world], _PHYSICS)
      mujoco.mj_step(mjm, mjd)
  return states


def _check(states, **options):
  return fixture.check(_ARM, states=states, backend='native32', **options)


class RecordingTest(absltest.TestCase):
  def setUp(self):
    super().setUp()
    self.mjm = fixture.example('arm')
    self.states = _physics(self.mjm)
    self.motion = self.states[..., : self.mjm.nq + self.mjm.nv]

  def _dump(self, states):
    path = os.path.join(self.create_tempdir(), 'nan_dump_latest.npz')
    steps = {f'states_step_{98 + i:06d}': each for i, each in enumerate(states)}
    metadata = np.array({'trap': _Explosive()}, dtype=object)
    np.savez_compressed(path, _metadata=metadata, **steps)
    return path

  def test_named_and_bare_arrays_give_the_same_states(self):
    qpos, qvel, _ = np.split(
      self.states, np.cumsum([self.mjm.nq, self.mjm.nv]), 2
    )
    named = _check({'qpos': qpos, 'qvel': qvel, 'time': np.arange(5.0)})
    bare = _check(self.motion)
    for result in (named, bare):
      self.assertEqual((result.verdict, result.states), ('match', 15))
      self.assertEqual(result.worlds, 3)
      np.testing.assert_array_equal(
        result.detail.states['qvel'], np.float32(qvel).reshape(15, -1)
      )

  def test_a_fault_names_its_world(self):
    variant = fixture.variant(self.mjm, 'dof_damping', slice(None), scale=1.1)
    finding = _check(self.motion[:1, :2], backend_model=variant).findings[0]
    # world 0 is at rest
    self.assertEqual((finding.stage, finding.world), ('passive', 1))

  def test_steps_takes_whole_batches_from_the_end(self):
    judged = _check(self.motion, steps=3, levels=(1,)).detail.states
    np.testing.assert_array_equal(
      judged['qpos'], np.float32(self.states[-1, :, : self.mjm.nq])
    )

  def test_arrays_that_do_not_line_up_are_refused(self):
    qpos = self.states[..., : self.mjm.nq]
    with self.assertRaisesRegex(
      mujoco_parity.InputError, r'qvel has the shape'
    ):
      _check({'qpos': qpos, 'qvel': np.zeros((5, 2, self.mjm.nv))})
    with self.assertRaisesRegex(mujoco_parity.InputError, 'not of this model'):
      _check(self._dump(self.states[..., 1:]))

  def test_a_field_that_is_not_of_this_model_is_refused(self):
    arrays = {'qpos': self.states[..., : self.mjm.nq]}
    arrays['world/body_mass/columns'] = np.array([self.mjm.nbody])
    arrays['world/body_mass/values'] = np.ones((3, 1))
    with self.assertRaisesRegex(mujoco_parity.InputError, 'body_mass'):
      _check(arrays)

  def test_a_dump_whose_nan_does_not_repeat_is_no_match(self):
    result = _check(self._dump(self.states))
    self.assertEqual((result.verdict, result.states), ('inconclusive', 15))
    self.assertRegex(result.notes[0], 'began in step 102.*does not blow up')

  def test_it_says_where_the_nan_began_and_that_mujoco_blows_up_too(self):
    self.states[3, 1, self.mjm.nq + 1] = 1e9
    self.states[4, 1, self.mjm.nq + 1 :] = np.nan
    result = _check(self._dump(self.states[:, 1:2]))
    joint = self.mjm.joint(1).name
    self.assertNotEqual(result.verdict, 'match')
    self.assertRegex(
      result.notes[0], f'at step 102, in qvel .*{joint}.*blows up too'
    )


if __name__ == '__main__':
  absltest.main()
