"""`faults` runs the scripts of the known faults, and compares releases."""

import dataclasses
import json
import subprocess
import sys
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

from mujoco_parity.commands.faults import result
from mujoco_parity.explain.faults import entries
from tests import fixture
from tests import tiers

_BY_NAME = {each.name: each for each in entries.everything()}
_QUAT = _BY_NAME['mujoco_tracking_camera_quat']  # which compiles nothing


def _only(fault, compare=None, **changes):
  script = dataclasses.replace(
    fault.script, compare=compare or fault.script.compare
  )
  fault = dataclasses.replace(fault, script=script, **changes)
  return mock.patch.object(entries, 'everything', lambda: (fault,))


class StatusTest(parameterized.TestCase):
  @parameterized.parameters(
    # it was absent from 1, came in 2, and was mended in 4
    (1, False, 'absent', False),
    (1, True, 'new', True),
    (2, True, 'new', False),
    (3, True, 'live', False),
    (3, False, 'mended', False),
    (4, False, 'mended', False),
    (5, False, 'absent', False),
    (5, True, 'new', True),
    (0, True, 'live', False),
    (3, None, 'skipped', False),
  )
  def test_a_release_is_compared_with_the_one_before(
    self, release, shows, status, unexpected
  ):
    fault = dataclasses.replace(_QUAT, shown=['2.0'], absent=['1.0', '4.0'])
    run = result.Run.of(fault, result.Seen(shows, None), (release, 0))
    self.assertEqual((run.status, run.unexpected), (status, unexpected))


class CommandTest(fixture.TestCase):
  def run_faults(self, *arguments, code=0):
    path = self.folder / 'report.json'
    ran = fixture.cli('faults', *arguments, f'--json={path}')
    self.assertEqual(ran.code, code, ran.out + ran.err)
    return {
      f'{each["backend"]}_{run["id"]}': run
      for each in json.loads(path.read_text())['results']
      for run in each['extra']['faults']
    }

  def test_a_script_stands_alone(self):
    name = 'warp_falling_impedance'
    runs = self.run_faults(name, f'--out={self.folder}', '--device=cpu')
    self.assertEqual(runs[name]['status'], 'live')
    script = self.folder / f'{name}.py'
    self.assertNotIn('mujoco_parity', script.read_text())
    ran = subprocess.run(
      [sys.executable, script], capture_output=True, text=True, check=False
    )
    self.assertEqual(ran.returncode, 1, ran.stderr)
    self.assertIn('MJWarp: [0.0167', ran.stdout)

  @parameterized.parameters(
    ('return 1, 1', 'mended', 0),
    ('return 1, np.nan', 'live', 0),
    ('raise NotImplementedError', 'mended', 0),
    ('raise KeyError', 'failed', 3),
    ('import os; os._exit(1)', 'failed', 3),
  )
  def test_what_a_script_does(self, compare, status, code):
    with _only(_QUAT, compare, shown=['3.0.0'], absent=[]):
      (run,) = self.run_faults(code=code).values()
    self.assertEqual(run['status'], status)

  def test_a_fault_that_comes_back_differs(self):
    with _only(_QUAT, shown=['2.0.0'], absent=['3.0.0']):
      ran = fixture.cli('faults')
    self.assertEqual(ran.code, 1)
    self.assertIn('new since 3.0.0', ran.out)

  def test_a_model_that_this_mujoco_rejects_is_skipped(self):
    with _only(_QUAT, model='<mujoco><later/></mujoco>'):
      (run,) = self.run_faults().values()
    self.assertEqual(run['status'], 'skipped')

  def test_so_is_one_that_it_cannot_run(self):
    error = mujoco.FatalError('mj_island: no tree found')
    with mock.patch.object(mujoco, 'mj_fwdPosition', side_effect=error):
      (run,) = self.run_faults('warp_box_corners').values()
    self.assertEqual(run['status'], 'skipped')

  @parameterized.parameters(
    ('tracking_camera_qaut', 'tracking_camera_quat'),
    ('--backend=pinocchio', 'unknown backend'),
    (f'--out={__file__}', 'cannot make'),
  )
  def test_bad_input(self, argument, said):
    ran = fixture.cli('faults', argument)
    self.assertEqual(ran.code, 2)
    self.assertIn(said, ran.err)

  def test_it_replaces_only_its_own_files(self):
    for _ in range(2):
      self.run_faults(_QUAT.id, f'--out={self.folder}')
    own = self.folder / f'{_QUAT.name}.xml'
    own.write_text('mine')
    ran = fixture.cli('faults', _QUAT.id, f'--out={self.folder}')
    self.assertEqual((ran.code, own.read_text()), (2, 'mine'))

  @tiers.scheduled
  def test_this_release_is_as_recorded(self):
    for name, run in self.run_faults('--device=cpu').items():
      fault, shows = _BY_NAME[name], run['status'] in ('live', 'new')
      with self.subTest(name):
        self.assertEqual(mujoco.__version__ in fault.shown, shows)
        ran = run['status'] != 'skipped'
        self.assertEqual(mujoco.__version__ in fault.absent, ran and not shows)


if __name__ == '__main__':
  absltest.main()
