"""A run silences its own warnings, and leaves the process as it was."""

import concurrent.futures
import warnings

from absl.testing import absltest
import mujoco

from mujoco_parity.io import models


class QuietTest(absltest.TestCase):
  def test_another_thread_still_warns(self):
    with warnings.catch_warnings(record=True) as shown:
      warnings.simplefilter('always')
      with models.quiet(), concurrent.futures.ThreadPoolExecutor() as pool:
        warnings.warn('ours', stacklevel=1)
        pool.submit(warnings.warn, 'theirs').result()
    self.assertEqual([str(each.message) for each in shown], ['theirs'])

  def test_overlapping_runs_restore_the_settings(self):
    before = mujoco.get_mju_user_warning(), list(warnings.filters)
    first, second = models.quiet(), models.quiet()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    self.assertIsNot(mujoco.get_mju_user_warning(), before[0])
    second.__exit__(None, None, None)
    self.assertEqual((mujoco.get_mju_user_warning(), warnings.filters), before)


if __name__ == '__main__':
  absltest.main()
