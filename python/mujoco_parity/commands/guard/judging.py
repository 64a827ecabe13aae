"""Compares sound worlds of a run with CPU MuJoCo, in another process."""

import collections
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import threading

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.core import results

_NICENESS = '10'
_LAST_SECONDS = 120  # for which `close` waits, before it ends the process


class Judge:
  """Judges one world at a time on the CPU; it skips any that come then."""

  def __init__(self, folder: pathlib.Path) -> None:
    self._folder = folder
    self._verdicts: collections.Counter[str] = collections.Counter()
    self._thread: threading.Thread | None = None
    self._process: subprocess.Popen[str] | None = None

  def is_idle(self) -> bool:
    return not (self._thread and self._thread.is_alive())

  def start(self, sample: bytes) -> None:
    """Takes the content of an incident's file."""
    self._thread = threading.Thread(
      target=self._run, args=[sample], daemon=True
    )
    self._thread.start()

  def _run(self, sample: bytes) -> None:
    try:
      verdict, printed = self._judged(sample)
    except (OSError, ValueError) as error:
      verdict, printed = results.INCONCLUSIVE, errors.one_line(error)
    self._verdicts[verdict] += 1
    if verdict != results.MATCH:
      with files.attempt(path := self._folder / f'last-{verdict}.txt', []):
        files.write_text(path, printed)

  def counts(self) -> dict[str, int]:
    names = results.MATCH, results.DIFFERS, results.INCONCLUSIVE
    return {f'judged/{name}': self._verdicts[name] for name in names}

  def close(self) -> None:
    if self._thread:
      self._thread.join(_LAST_SECONDS)
      if self._process:
        self._process.kill()
      self._thread.join()

  def _judged(self, sample: bytes) -> tuple[str, str]:
    """Returns the verdict of `check`, and what it printed."""
    with tempfile.TemporaryDirectory(prefix='mujoco-parity-') as folder:
      path, report = (
        pathlib.Path(folder, n) for n in ('world.npz', 'out.json')
      )
      path.write_bytes(sample)
      program = ['nice', '-n', _NICENESS, sys.executable, '-m', 'mujoco_parity']
      # the GPU is the trainer's
      ours = {
        'CUDA_VISIBLE_DEVICES': '',
        'PYTHONPATH': os.pathsep.join(sys.path),
      }
      self._process = subprocess.Popen(
        [*program, 'check', path, '--device=cpu', f'--json={report}'],
        env=os.environ | ours,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors='replace',
      )
      printed, complaints = self._process.communicate()
      if not report.exists():
        return results.INCONCLUSIVE, complaints
      return json.loads(report.read_text())['results'][0]['verdict'], printed
