"""`faults` from end to end: writes each script, and runs it in a worker."""

from collections.abc import Sequence
import contextlib
import pathlib
import runpy
import tempfile

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands import worker as worker_lib
from mujoco_parity.commands.faults import result
from mujoco_parity.commands.faults import script
from mujoco_parity.commands.faults.result import Seen
from mujoco_parity.engines import backend as backend_lib
from mujoco_parity.engines import installs
from mujoco_parity.engines import registry
from mujoco_parity.explain.faults import entries
from mujoco_parity.explain.faults.entries import Fault
from mujoco_parity.io import models

_PATIENCE = 1800  # seconds; a convex collider takes minutes to compile


def chosen(
  backends: Sequence[str] | None, names: Sequence[str]
) -> tuple[list[Fault], list[str]]:
  """Returns the faults to run, and a note on each engine that is left out.

  Args:
    backends: whose faults to run; by default, those of all that are installed.
    names: the ids or names of some faults; by default all.
  """
  known = entries.everything()
  valid = list(dict.fromkeys(each.backend for each in known))
  for backend in set(backends or ()) - set(valid):
    raise errors.unknown('backend', backend, valid)
  faults = [each for each in known if each.backend in (backends or valid)]
  for name in set(names) - {n for each in faults for n in (each.id, each.name)}:
    raise errors.unknown('fault', name, [each.id for each in faults])
  if names:
    faults = [each for each in faults if {each.id, each.name} & set(names)]

  missing = {}
  for backend in dict.fromkeys(each.backend for each in faults):
    try:
      if backend != entries.MUJOCO:
        registry.require(backend)
    except errors.InputError as error:
      if backends:
        raise
      missing[backend] = str(error)
  faults = [each for each in faults if each.backend not in missing]
  if not faults:
    raise errors.InputError('; '.join(missing.values()))
  return faults, list(missing.values())


def run(
  faults: Sequence[Fault], device: str | None, out: pathlib.Path | None
) -> list[result.Engine]:
  """Runs the faults' scripts, which stay in `out` if that is given."""
  with contextlib.ExitStack() as stack:
    folder = out or pathlib.Path(
      stack.enter_context(tempfile.TemporaryDirectory())
    )
    stack.enter_context(models.quiet())
    return [
      _engine([f for f in faults if f.backend == backend], device, folder)
      for backend in dict.fromkeys(each.backend for each in faults)
    ]


def _engine(
  faults: Sequence[Fault], device: str | None, folder: pathlib.Path
) -> result.Engine:
  backend, title = faults[0].backend, faults[0].engine.title
  version, module = mujoco.__version__, None
  if backend != entries.MUJOCO:
    package = registry.needs(backend).packages[0]
    version, module = installs.installed(package.name) or '0', package.module
  release = installs.numbers(version)
  runs = []
  with (
    worker_lib.Worker(_PATIENCE, package=module) as worker,
    progress.task(f'running the scripts of {title}', len(faults)) as task,
  ):
    try:
      device_name = worker.call(_device, backend, device)
    except worker_lib.IncidentError as error:
      raise errors.InconclusiveError(
        f'{title} did not start: {error.what} in {error.place}'
      ) from None
    for fault in faults:
      seen = Seen(None, f'MuJoCo {mujoco.__version__} rejects the model')
      if mjm := script.model(fault):
        path = script.write(fault, mjm, device and device_name, folder)
        try:
          seen = worker.call(_execute, fault, path)
        except worker_lib.IncidentError as error:
          seen = Seen(None, f'{error.what} in {error.place}', failed=True)
      runs.append(result.Run.of(fault, seen, release))
      task.done += 1
  return result.Engine(title, backend, release, device_name, tuple(runs))


def _device(backend: str, device: str | None) -> str:
  """Returns the name of the device, which is a GPU by default."""
  if backend == entries.MUJOCO:
    return 'cpu'
  names = registry.find(backend).devices()
  return backend_lib.pick_device(device, {name: name for name in names})


def _execute(fault: Fault, path: pathlib.Path) -> Seen:
  """Runs a script as its `main` does, and keeps what that would print."""
  own = runpy.run_path(str(path))
  try:
    mjm = own['load'](path.with_suffix('.xml').name)
    ours, theirs = map(np.ravel, own['compare'](mjm))
  except Exception as error:
    name = type(error).__name__
    said = f'{name}: {errors.one_line(error)}'
    if name == fault.script.raises:
      return Seen(True, said)
    if isinstance(error, NotImplementedError):  # which misleads no one
      return Seen(False, said)
    return Seen(None, said, failed=True)
  return Seen(own['differ'](ours, theirs), None, ours.tolist(), theirs.tolist())
