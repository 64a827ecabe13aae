"""Compares our replay of timed controls with that of MJWarp's benchmark."""

import io

from absl.testing import absltest
import mujoco
import numpy as np

from tests import user_files


class ReplayTest(user_files.Case):
  def test_replay_gives_the_controls_that_testspeed_does(self):
    if mujoco.mj_version() < 3_013_000:
      self.skipTest('this testspeed only repeats rows')
    from mujoco_warp._src import io as warp_io

    rng = np.random.default_rng(0)
    for period in (0.0005, 0.002, 0.003, 1 / 60, rng.uniform(1e-4, 0.01, 101)):
      times = 7 + np.cumsum(np.broadcast_to(period, 101))
      for given in (times, times[:-1], np.float32(times)):
        content = user_files.npz(
          ctrl=rng.integers(99, size=(100, 2)), times=given
        )
        expected = warp_io.load_trajectory(
          io.BytesIO(content), self.mjm, mujoco.MjData(self.mjm)
        )
        np.testing.assert_array_equal(self.controls(content)['ctrl'], expected)


if __name__ == '__main__':
  absltest.main()
