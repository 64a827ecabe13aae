"""An engine's lines are counted, and everybody else's are printed."""

import os
import subprocess
import sys

from absl.testing import absltest

from mujoco_parity.engines import console

_BEGINNING = rf"""
import ctypes, os, re, subprocess, sys, threading, time
import {console.__name__} as console

pattern = re.compile(rb'(?:(?P<warning>buffer full - it has \d+)|advice)\n')
console.expect(console.Vocabulary('Engine', lambda: pattern))

def warn(times):
  for number in range(times):
    ctypes.CDLL(None).printf(b'buffer full - it has %d\nadvice\n', number)
"""


def _output(program):
  """Returns the lines of a process of its own, whose streams no runner has."""
  return subprocess.run(
    [sys.executable, '-c', _BEGINNING + program],
    env=os.environ | {'PYTHONPATH': os.pathsep.join(sys.path)},
    stdout=subprocess.PIPE,
    text=True,
    check=True,
  ).stdout.splitlines()


class ConsoleTest(absltest.TestCase):
  def test_another_thread_loses_nothing_beside_a_flood_of_warnings(self):
    lines = _output(r"""
def train():
  for step in range(300):
    print(f'python {step}', flush=True)
    os.write(1, b'raw %d\n' % step)

with console.listening() as tally:
  thread = threading.Thread(target=train)
  thread.start()
  while thread.is_alive() or not tally.warnings:
    with console.captured() as printed:
      print('ours')
      warn(2000)
assert 'ours' in printed.getvalue() and 'buffer full' in printed.getvalue()
assert sys.stdout is sys.__stdout__ and threading.active_count() == 1
print(*tally.notes())
""")
    wanted = [f'{kind} {n}' for n in range(300) for kind in ('python', 'raw')]
    self.assertEqual(lines[:-1], wanted)
    self.assertRegex(
      lines[-1], r'^Engine printed (\d+,000) warnings.*"buffer full" \(\1\)$'
    )

  def test_a_program_that_began_meanwhile_is_still_heard_afterwards(self):
    lines = _output("""
with console.captured():
  child = subprocess.Popen(['cat'], stdin=subprocess.PIPE)
child.communicate(b'late\\n')
while threading.active_count() > 1:
  time.sleep(0.01)
""")
    self.assertEqual(lines, ['late'])

  def test_captures_that_overlap_leave_the_streams_as_they_were(self):
    lines = _output("""
first, second = console.captured(), console.captured()
first.__enter__(), second.__enter__()
first.__exit__(None, None, None)
warn(1)
second.__exit__(None, None, None)
assert sys.stdout is sys.__stdout__
warn(1)
""")
    self.assertEqual(lines, ['buffer full - it has 0', 'advice'])


if __name__ == '__main__':
  absltest.main()
