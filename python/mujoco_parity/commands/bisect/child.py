"""Runs one check under another environment's Python, with our own sources."""

import contextlib
import dataclasses
import pathlib
import pickle
import signal
import subprocess
import tempfile
from typing import NamedTuple, TypeVar

from mujoco_parity import errors
from mujoco_parity.commands.bisect import result as result_lib
from mujoco_parity.commands.check import checking
from mujoco_parity.core import results
from mujoco_parity.engines import registry

# Only this package is imported from where it is installed. With its folder on
# the path, the user's own MuJoCo would come too.
_START = """
import importlib.util, sys
package, folder = sys.argv[1:]
spec = importlib.util.spec_from_file_location('mujoco_parity', package)
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
from mujoco_parity.commands.bisect import child
child.serve(folder)
"""
_PACKAGE = pathlib.Path(errors.__file__).absolute().with_name('__init__.py')
_Part = TypeVar('_Part', results.Result, results.Finding)


class Failure(NamedTuple):
  """Why a check gave no result."""

  reason: str
  bad_input: bool = False


def check(
  python: pathlib.Path, model: str, backend: str, request: checking.Request
) -> result_lib.Checked | Failure:
  """Returns what a check gave there. A crash of the engine loses only that."""
  with tempfile.TemporaryDirectory(prefix='mujoco-parity-') as name:
    folder = pathlib.Path(name)
    (folder / 'task').write_bytes(pickle.dumps((model, backend, request)))
    ran = subprocess.run(
      [python, '-I', '-c', _START, _PACKAGE, folder],
      stdin=subprocess.DEVNULL,
      capture_output=True,
      text=True,
      errors='replace',
    )
    if (folder / 'answer').exists():
      return pickle.loads((folder / 'answer').read_bytes())
  if ran.returncode < 0:
    return Failure(f'the check crashed: {signal.strsignal(-ran.returncode)}')
  said = ran.stderr.strip().splitlines() or [f'exit code {ran.returncode}']
  return Failure(f'the check failed: {said[-1]}')


def serve(name: str) -> None:
  """Is the child: answers the task in a folder."""
  folder = pathlib.Path(name)
  model, backend, request = pickle.loads((folder / 'task').read_bytes())
  answer: result_lib.Checked | Failure
  try:
    result = _check(checking.Job(model, request), backend)
    standing = [each for each in result.findings if each.accepted is None]
    findings = tuple(map(_public, result.findings))
    answer = result_lib.Checked(
      dataclasses.replace(_public(result), findings=findings),
      tuple(dict.fromkeys(str(each.signature) for each in standing)),
      tuple(
        str(f.signature) for f in result.findings if f.accepted is not None
      ),
      registry.versions(),
    )
  except errors.InputError as error:
    answer = Failure(str(error), bad_input=True)
  (folder / 'partial').write_bytes(pickle.dumps(answer))
  (folder / 'partial').rename(folder / 'answer')


def _check(job: checking.Job, backend: str) -> results.Result:
  """Saves the trace that was asked for only where one can hold the check."""
  if job.request.save_trace is not None:
    with contextlib.suppress(errors.InconclusiveError):  # the check reports it
      if job.sample().batch is not None:
        job.request = dataclasses.replace(job.request, save_trace=None)
  return job.check(backend)


def _public(value: _Part) -> _Part:
  """Drops the unwritten fields, which hold objects of this version's MuJoCo."""
  listed = dataclasses.fields(value)
  private = {f.name: f.default for f in listed if not f.repr}
  return dataclasses.replace(value, **private)  # type: ignore[arg-type]
