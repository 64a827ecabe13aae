"""No output replaces an input, and no failed write loses another output."""

import contextlib
import errno
import json
import os
import pathlib
import resource
import subprocess
import sys
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from mujoco_parity import progress
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.check import drafting
from mujoco_parity.commands.check import isolation
from mujoco_parity.report.html import page as html
from tests import fixture
from tests import tiers
from tests import user_files

_MODEL = """<!-- a licence --><mujoco><compiler meshdir="meshes"/>
  <asset><mesh file="a&amp;b.obj"/>
  <model name="hand" file="hand/hand.xml"/></asset>
  <include file="parts/arm.xml"/>
  <worldbody><attach model="hand" body="palm" prefix="left_"/></worldbody>
</mujoco>"""
_ARM = """<mujoco><asset><hfield file='hill.bin' size="1 1 1 1"/></asset>
  <worldbody><body><joint name="j"/><geom size=".1"/></body></worldbody>
  <actuator><motor joint="j"/></actuator></mujoco>"""
_HAND = """<mujoco><asset><mesh file="palm.obj"/></asset><worldbody>
  <body name="palm"><geom type="mesh" mesh="palm"/></body></worldbody>
</mujoco>"""
_URDF = """<robot name="r"><link name="base"><collision><geometry>
  <mesh filename="package://meshes/base.obj"/></geometry></collision></link>
</robot>"""
_FILES = {
  'robot.xml': _MODEL,
  'variant.xml': _ARM.replace('hill.bin', 'other.bin'),
  'parts/arm.xml': _ARM,
  'hand/hand.xml': _HAND,
  'folder/one.xml': _HAND,
  'robot.urdf': _URDF,
  'broken.xml': '<mujoco><asset><mesh file="meshes/base.obj"/><oops',
  'meshes/a&b.obj': user_files.TETRAHEDRON,
  'meshes/base.obj': user_files.TETRAHEDRON,
  'hand/palm.obj': user_files.TETRAHEDRON,
  'folder/palm.obj': user_files.TETRAHEDRON,
  'parts/hill.bin': 'heights',
  'other.bin': 'heights',
  'states.csv': '0.5\n',
  'ctrl.csv': '0.5\n',
  'accept.toml': (fixture.ROOT / 'tests/released/accepted.toml').read_text(),
  'trace.npz': 'a trace',
  'old.json': '{}',
}
_QUICK = (
  'check',
  fixture.EXAMPLES / 'arm.xml',
  '--backend=native32',
  '--steps=4',
)


class _InFolder(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    # on a busy machine, lines of progress would join the errors
    self.enter_context(mock.patch.object(progress.LOGGER, 'disabled', True))
    # these tests are of where a draft goes, not of what it finds
    self.enter_context(mock.patch.object(drafting, '_SEARCHED_STATES', 8))
    self.enter_context(contextlib.chdir(self.create_tempdir().full_path))


def _contents():
  paths = pathlib.Path().rglob('*')
  return {path: path.read_bytes() for path in paths if path.is_file()}


class RefusalTest(_InFolder):
  def setUp(self):
    super().setUp()
    for name, content in _FILES.items():
      pathlib.Path(name).parent.mkdir(exist_ok=True)
      pathlib.Path(name).write_text(content)
    os.symlink('ctrl.csv', 'soft')
    os.link('ctrl.csv', 'hard')
    os.symlink('.', 'here')
    os.symlink('new', 'dangling')
    os.symlink('absent/new', 'nowhere')
    os.symlink('loop', 'loop')
    os.link('old.json', 'same.json')
    before = _contents()
    self.addCleanup(lambda: self.assertEqual(_contents(), before))
    run = mock.patch.object(checking, 'Job', side_effect=AssertionError('ran'))
    self.enter_context(run)

  def refuses(self, line, message):
    ran = fixture.cli(*line.split())
    self.assertEqual((ran.code, ran.out), (2, ''), ran.err)
    self.assertLen(ran.err.splitlines(), 1)
    self.assertIn(message, ran.err)

  @parameterized.product(
    flag=('json', 'junit', 'html', 'save_trace', 'write_accept'),
    case=(
      ('robot.xml', 'robot.xml'),
      ('robot.xml', 'parts/arm.xml'),
      ('robot.xml', 'parts/hill.bin'),
      ('robot.xml', 'meshes/a&b.obj'),
      ('robot.xml', 'hand/palm.obj'),
      ('robot.urdf', 'meshes/base.obj'),
      ('broken.xml', 'meshes/base.obj'),
      ('folder', 'folder/palm.obj'),
      ('robot.xml variant.xml', 'other.bin'),
      ('robot.xml --backend_model=variant.xml', 'variant.xml'),
      ('robot.xml --backend_model=variant.xml', 'other.bin'),
      ('robot.xml --states=states.csv', 'parts/../states.csv'),
      ('robot.xml --ctrl=ctrl.csv', 'soft'),
      ('robot.xml --ctrl=soft', 'here/ctrl.csv'),
      ('robot.xml --ctrl=ctrl.csv', 'hard'),
      ('robot.xml --accept=accept.toml', 'accept.toml'),
      ('robot.xml --backend=warp,trace:trace.npz', 'trace.npz'),
    ),
  )
  def test_check(self, flag, case):
    arguments, path = case
    self.refuses(
      f'check {arguments} --{flag}={path}', f'{path}: it is an input'
    )

  @parameterized.product(
    command=(
      'determinism --json',
      'sweep --vary=opt.iterations=1,2 --html',
      'reduce --out=small.xml --junit',
      'baseline --update --file',
    ),
    path=('robot.xml', 'hand/palm.obj', 'hard'),
  )
  def test_other_commands(self, command, path):
    line = f'{command}={path} robot.xml --ctrl=ctrl.csv'
    self.refuses(line, f'{path}: it is an input')

  @parameterized.parameters(
    ('--json=new --html=./new', 'the same file'),
    ('--junit=here/new --save_trace=new', 'the same file'),
    ('--json=dangling --write_accept=new', 'the same file'),
    ('--json=old.json --junit=same.json', 'the same file'),
    ('--json variant.xml', 'variant.xml: it is a model'),
    ('--json=accept.toml', 'will not replace accept.toml'),
    ('--save_trace=states.csv', 'will not replace states.csv'),
    ('--write_accept=accept.toml', 'accept.toml exists'),
    ('--json=nowhere', 'no folder'),
    ('--json=loop', 'symbolic links'),
    ('--json=' + 'x' * 300, 'too long'),
  )
  def test_other_losses(self, flags, message):
    self.refuses(f'check robot.xml {flags}', message)

  def test_python(self):
    spec = mujoco.MjSpec.from_file('hand/hand.xml')
    for model, path, options in (
      (pathlib.Path('robot.xml'), 'parts/hill.bin', {}),
      ('robot.xml', 'hard', {'ctrl': pathlib.Path('ctrl.csv')}),
      ('robot.xml', 'other.bin', {'backend_model': 'variant.xml'}),
      (spec, 'hand/palm.obj', {'states': np.zeros((1, 1))}),
      (spec, 'hand/hand.xml', {}),
    ):
      with self.assertRaisesRegex(mujoco_parity.InputError, 'will not write'):
        mujoco_parity.check(model, save_trace=path, **options)


def _run(*arguments, **options):
  """Runs the command line in a process of its own."""
  environment = os.environ | {
    'PYTHONPATH': os.pathsep.join(map(os.path.abspath, sys.path))
  }
  environment.pop('BUILD_WORKING_DIRECTORY', None)
  environment.pop('PYTHONUNBUFFERED', None)
  options = {'stdout': subprocess.PIPE, 'stderr': subprocess.PIPE} | options
  command = [sys.executable, '-m', 'mujoco_parity', *map(str, arguments)]
  return subprocess.run(command, env=environment, text=True, **options)


def _complaints(ran):
  return [line for line in ran.stderr.splitlines() if line[:4] != '... ']


def _verdict(path):
  return json.loads(pathlib.Path(path).read_text())['results'][0]['verdict']


class FailureTest(_InFolder):
  _OUTPUTS = ('json', 'junit', 'html', 'save_trace', 'write_accept')

  def _closed_pipe(self):
    reader, writer = os.pipe()
    os.close(reader)
    self.addCleanup(os.close, writer)
    return writer

  @parameterized.parameters(*_OUTPUTS)
  def test_a_full_disk_loses_only_its_own_output(self, full):
    others = [name for name in self._OUTPUTS if name != full]
    flags = [f'--{name}={name}' for name in others]
    ran = fixture.cli(*_QUICK, *flags, f'--{full}=/dev/full')
    self.assertEqual(ran.code, 2)
    self.assertStartsWith(ran.out, 'match')
    (line,) = ran.err.splitlines()
    self.assertEndsWith(line, 'cannot write /dev/full: No space left on device')
    self.assertCountEqual(filter(os.path.getsize, os.listdir()), others)

  def test_a_write_that_stops_half_way_keeps_the_old_file(self):
    pathlib.Path('page').write_text('<!doctype html>old')
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
    ran = _run(*_QUICK, '--html=page', '--json=json', preexec_fn=limit)
    self.assertEqual((ran.returncode, _verdict('json')), (2, 'match'))
    self.assertLen(_complaints(ran), 1)
    self.assertEqual(pathlib.Path('page').read_text(), '<!doctype html>old')
    self.assertCountEqual(os.listdir(), ['page', 'json'])

  def test_a_file_that_appears_during_the_run_is_not_lost_to_a_draft(self):
    def draft(*_):
      pathlib.Path('new.toml').write_text('reviewed')
      return 'a draft'

    with mock.patch.object(drafting, 'draft', draft):
      ran = fixture.cli(*_QUICK, '--write_accept=new.toml', '--json=json')
    self.assertEqual((ran.code, _verdict('json')), (2, 'match'))
    self.assertEqual(pathlib.Path('new.toml').read_text(), 'reviewed')

  def test_a_page_too_large_for_memory_loses_only_itself(self):
    with mock.patch.object(html, 'render', side_effect=MemoryError):
      ran = fixture.cli(*_QUICK, '--html=page', '--json=json')
    self.assertEqual((ran.code, _verdict('json')), (2, 'match'))
    self.assertIn('cannot write page: out of memory', ran.err)

  def test_python_keeps_the_report_of_an_unwritten_trace(self):
    with self.assertRaisesRegex(mujoco_parity.InputError, 'No space') as caught:
      fixture.check(_QUICK[1], backend='native32', save_trace='/dev/full')
    self.assertEqual(caught.exception.report.verdict, 'match')

  def test_old_reports_are_replaced_and_devices_are_shared(self):
    flags = ('--json=json', '--junit=junit.xml')
    flags += ('--html=/dev/null', '--write_accept=/dev/null')
    for _ in range(2):
      self.assertEqual(fixture.cli(*_QUICK, *flags).code, 0)

  def test_a_log_that_is_appended_to_is_kept(self):
    with open('log', 'a') as log:
      print('earlier', file=log, flush=True)
      _run(*_QUICK, '--json=/dev/stdout', stdout=log)
    self.assertRegex(
      pathlib.Path('log').read_text(), r'(?s)^earlier\n\{.*\nmatch'
    )

  @parameterized.parameters(
    [_QUICK],
    [('--help',)],
    [('baseline', _QUICK[1], '--update', '--file=b.npz', '--steps=4')],
  )
  def test_a_closed_pipe_keeps_the_exit_code(self, arguments):
    ran = _run(*arguments, stdout=self._closed_pipe())
    self.assertEqual(ran.returncode, 0)
    (line,) = _complaints(ran)
    self.assertEndsWith(line, 'standard output: Broken pipe')

  def test_a_full_standard_output_still_gives_the_verdict(self):
    with open('/dev/full', 'w') as full:
      ran = _run(*_QUICK, '--json=json', stdout=full)
    self.assertEqual((ran.returncode, _verdict('json')), (2, 'match'))
    (line,) = _complaints(ran)
    self.assertRegex(line, 'No space left.*match')

  def test_no_stream_at_all_keeps_the_exit_code(self):
    pipe = self._closed_pipe()
    self.assertEqual(_run('chek', stdout=pipe, stderr=pipe).returncode, 2)
    ran = _run(*_QUICK, '--json=json', preexec_fn=lambda: os.closerange(0, 3))
    self.assertEqual((ran.returncode, _verdict('json')), (0, 'match'))

  @parameterized.parameters(
    (MemoryError(), 'out of memory'),
    (OSError(errno.ENOMEM, os.strerror(errno.ENOMEM)), 'out of memory'),
    (RuntimeError("can't start new thread"), 'out of memory'),
    (RuntimeError('RESOURCE_EXHAUSTED: 9 GiB'), 'out of memory'),
    (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), 'out of disk space'),
  )
  def test_a_shortage_in_the_run_is_inconclusive(self, error, message):
    with mock.patch.object(checking.Job, 'check', side_effect=error):
      ran = fixture.cli(*_QUICK)
      one_of_many = isolation._check(_QUICK[1], 'native32', checking.Request())
    self.assertEqual(ran.code, 3)
    (line,) = ran.err.splitlines()
    self.assertIn(message, line)
    self.assertEqual(one_of_many.result.extra, {'error': 'shortage'})

  @tiers.scheduled
  def test_a_real_limit_on_memory(self):
    limit = lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    humanoid = fixture.EXAMPLES / 'humanoid.xml'
    ran = _run(
      'check',
      humanoid,
      '--backend=native32',
      '--steps=1000000',
      preexec_fn=limit,
    )
    self.assertEqual(ran.returncode, 3, ran.stderr)
    (line,) = _complaints(ran)
    self.assertIn('out of memory', line)


if __name__ == '__main__':
  absltest.main()
