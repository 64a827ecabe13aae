"""The public function `align`."""

from collections.abc import Sequence
import inspect
from typing import Any

from mujoco_parity import errors
from mujoco_parity.commands.align import run
from mujoco_parity.commands.align import text
from mujoco_parity.commands.align.result import Aligned
from mujoco_parity.commands.check import api
from mujoco_parity.commands.check import checking
from mujoco_parity.engines import registry
from mujoco_parity.engines import table
from mujoco_parity.io import models
from mujoco_parity.report import envelope

_OPTIONS = list(inspect.signature(api.check).parameters)[1:]


def align(
  model: models.Source,
  *,
  backend: str | Sequence[str] = table.DEFAULT,
  **options: Any,
) -> envelope.Report:
  """Searches for the cheapest settings under which MuJoCo and a backend agree.

  Args:
    model: the path of an MJCF, URDF or .mjb file, an MjModel or an MjSpec.
    backend: one name or several; each gets settings of its own.
    **options: those of `check`.

  Returns:
    The report of a check under the settings, on fresh states. In each result,
    `extra['alignment']['overrides']` holds them, as `check` takes them.

  Raises:
    InputError: if a model, file or option cannot be used. If only the trace
      could not be written, the error's `report` has the verdict.
  """
  for name in options.keys() - _OPTIONS:
    raise errors.unknown('option of align', name, _OPTIONS)
  if isinstance(options.get('override'), str):
    options['override'] = [options['override']]
  if isinstance(options.get('also'), str):
    options['also'] = options['also'].split(',')
  names, request = api.backend_names(backend), checking.Request(**options)
  api.require_safe([request.save_trace], [model], names, request)
  found, unwritten = each_backend(model, request, names)
  report = envelope.Report(
    registry.versions(), tuple(map(text.published, found))
  )
  for error in unwritten:
    error.report = report
    error.add_note(str(report))
    raise error
  return report


def each_backend(
  model: models.Source, request: checking.Request, names: Sequence[str]
) -> tuple[list[Aligned], list[errors.WriteError]]:
  """Returns each backend's settings, and why a trace was not saved."""
  if request.save_trace is not None and len(names) > 1:
    raise errors.InputError('save_trace takes one backend')
  for name in names:
    registry.find(name)  # refuses a trace, before any search has taken time
  unwritten: list[errors.WriteError] = []
  return [run.align(model, request, n, unwritten) for n in names], unwritten
