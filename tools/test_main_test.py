"""Tests test_main.py, started as rules_python 1.7 and later start a program."""

import pathlib
import subprocess
import sys

from absl.testing import absltest
from absl.testing import parameterized

# The dependencies are on sys.path, and not in PYTHONPATH.
_LAUNCHER = """
import runpy, sys
sys.path.append(sys.argv.pop(1))
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name='__main__')
"""
# A check of several models starts a process for each in this way.
_PROGRAM = """
import multiprocessing, sys
import dependency
if __name__ == '__main__':
  with multiprocessing.get_context('spawn').Pool(1) as pool:
    print(*pool.apply(dependency.echo, [sys.argv[1:]]))
  sys.exit(3)
"""


class MainTest(parameterized.TestCase):
  @parameterized.parameters('-m program', 'library/program.py')
  def test_the_program_keeps_the_launchers_import_path(self, program):
    folder = self.create_tempdir()
    folder.create_file('library/program.py', _PROGRAM)
    folder.create_file('library/dependency.py', 'def echo(value): return value')
    main = pathlib.Path(__file__).with_name('test_main.py').absolute()
    launcher = [sys.executable, '-I', '-c', _LAUNCHER]
    arguments = [*program.split(), '--junit={XML_OUTPUT_FILE}']
    ran = subprocess.run(
      [*launcher, f'{folder.full_path}/library', main, *arguments],
      cwd=folder,
      env={'XML_OUTPUT_FILE': 'test.xml'},
      capture_output=True,
      text=True,
      timeout=50,
      check=False,
    )
    self.assertEqual((ran.returncode, ran.stderr), (3, ''))
    self.assertEqual(ran.stdout, '--junit=test.xml\n')


if __name__ == '__main__':
  absltest.main()
