"""The worker answers, survives what it runs, and ends with its parent."""

import ctypes
import os
import pathlib
import signal
import subprocess
import sys
import time

from absl.testing import absltest

from mujoco_parity.commands import worker as worker_lib

# the call holds the GIL for good, so no thread of the worker can end it
_PARENT = """
import os
from mujoco_parity.commands import worker
process = worker.Worker()
print(process.call(os.getpid), flush=True)
process.call(exec, 'import ctypes; ctypes.PyDLL(None).sleep(100)')
"""


def _is_running(pid):
  try:
    return ') Z' not in pathlib.Path(f'/proc/{pid}/stat').read_text()
  except (FileNotFoundError, ProcessLookupError):
    return False


class WorkerTest(absltest.TestCase):
  def test_a_crash_is_named_and_the_next_call_has_a_new_process(self):
    with worker_lib.Worker() as worker:
      first = worker.call(os.getpid)
      with self.assertRaisesRegex(worker_lib.BugError, 'ZeroDivisionError'):
        worker.call(divmod, 1, 0)
      self.assertEqual(worker.call(os.getpid), first)
      with self.assertRaisesRegex(worker_lib.IncidentError, 'SEGV.*string_at'):
        worker.call(ctypes.string_at, 0)
      second = worker.call(os.getpid)
    self.assertNotEqual(second, first)
    self.assertFalse(_is_running(second))

  def test_it_ends_when_its_parent_is_terminated(self):
    with subprocess.Popen(
      [sys.executable, '-c', _PARENT],
      env=os.environ | {'PYTHONPATH': os.pathsep.join(sys.path)},
      stdout=subprocess.PIPE,
    ) as parent:
      pid = int(parent.stdout.readline())
      time.sleep(0.3)
      parent.send_signal(signal.SIGTERM)
    deadline = time.monotonic() + 20
    while _is_running(pid) and time.monotonic() < deadline:
      time.sleep(0.05)
    self.assertFalse(_is_running(pid))


if __name__ == '__main__':
  absltest.main()
