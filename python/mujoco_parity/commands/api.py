"""The public functions `check`, `align` and `reduce`."""

from collections.abc import Callable, Sequence
import dataclasses
import inspect
import os
from typing import Any

import mujoco

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.commands import runs
from mujoco_parity.commands.align import result as align_result
from mujoco_parity.commands.align import run as align_lib
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.guard import corners
from mujoco_parity.commands.guard import reducing
from mujoco_parity.commands.guard import run as incident_lib
from mujoco_parity.commands.reduce import outputs
from mujoco_parity.commands.reduce import result as reduce_result
from mujoco_parity.commands.reduce import run as reduce_lib
from mujoco_parity.core import results
from mujoco_parity.engines import registry
from mujoco_parity.io import models
from mujoco_parity.io import protection
from mujoco_parity.report import envelope


def check(
  model: models.Source,
  *,
  backend: str | Sequence[str] = runs.UNCHOSEN,
  levels: Sequence[int] = (1, 2, 3),
  steps: int | None = None,
  keyframe: int | str | None = None,
  seed: int = 0,
  device: str | None = None,
  states: Any = None,
  ctrl: Any = None,
  policy: Callable[[mujoco.MjModel, mujoco.MjData], Any] | None = None,
  override: str | Sequence[str] = (),
  backend_model: models.Source | None = None,
  nconmax: int | None = None,
  njmax: int | None = None,
  tolerance: str = 'measured',
  shadow: str = 'auto',
  accept: files.PathLike | None = None,
  save_trace: files.PathLike | None = None,
  also: str | Sequence[str] = (),
  max_effect: float | None = None,
) -> envelope.Report:
  """Compares backends with CPU MuJoCo on one model.

  Args:
    model: the path of an MJCF, URDF or .mjb file, an MjModel or an MjSpec.
      Or a task: 'playground:NAME', 'mjlab:NAME', 'FILE.py:NAME', or an
      environment.
    backend: one name or several, such as 'warp' and 'mjx'. By default a task
      runs on its own.
    levels: 1 for the forward pass, 2 for single steps, 3 for a rollout.
    steps: how many states to judge; by default 200, or all that are given.
    keyframe: judge one trajectory, from the keyframe of this name or index.
    seed: of the generated states and controls.
    device: 'cpu' or 'cuda:N'; by default a GPU, if there is one.
    states: a file, a list of MjData, a Recorder, or arrays by mjData name.
    ctrl: a file, or an array with a row a step.
    policy: called as policy(model, data) before each step of the reference; it
      returns the controls, or sets them in data.
    override: NAME=VALUE changes for both sides, such as 'opt.iterations=100'.
    backend_model: a variant of the model, for the backend to run.
    nconmax: room for contacts a world, in place of twice the peak.
    njmax: room for constraint rows a world, likewise.
    tolerance: 'measured' from the float32 shadows, or the fixed 'table'.
    shadow: 'auto', 'native' or 'emulated'.
    accept: a file of accepted differences.
    save_trace: where to write the backend's outputs, for 'trace:FILE'.
    also: further stages, of 'reset', 'set_const', 'batch', 'inverse', 'ray',
      'jacobian' and 'gradient'; or 'all'. With 'laws', both engines are held to
      laws and symmetries, even where they agree.
    max_effect: accept each finding whose `largest_effect` is under this,
      unless it adds up from step to step.

  Returns:
    The report, with one result for each backend.

  Raises:
    InputError: if a model, file or option cannot be used. If only the trace
      could not be written, the error's `report` has the verdict.
  """
  options = dict(locals())
  del options['model'], options['backend']
  run = runs.of('check', model, backend, options, options)
  if run.has_incidents:
    return incident_lib.check(run)
  if save_trace is not None and len(run.backends) > 1:
    raise errors.InputError('save_trace takes one backend')
  run.require_safe([save_trace])
  if save_trace is not None:
    protection.require_own_kind(save_trace, '.npz')
  job = checking.Job(run.sources[0], run.request, None, checking.log_verdict)
  found = [job.check(name) for name in run.backends]
  report = run.report(corners.add(found, run.sources[0], run.request))
  return runs.delivered(report, job.unwritten)


def assert_parity(model: models.Source, **options: Any) -> envelope.Report:
  """Runs `check`, and fails with the report unless the verdict is `match`."""
  report = check(model, **options)
  if report.verdict != results.MATCH:
    raise AssertionError(f'\n{report}')
  return report


_OPTIONS = list(inspect.signature(check).parameters)[2:]


def align(
  model: models.Source | envelope.Report,
  *,
  backend: str | Sequence[str] | None = None,
  **options: Any,
) -> envelope.Report:
  """Searches for the cheapest settings under which MuJoCo and a backend agree.

  Args:
    model: the path of an MJCF, URDF or .mjb file, an MjModel or an MjSpec.
      Or a task, as for `check`. Or the report of a check, whose model, states
      and options are then used.
    backend: one name or several; each gets settings of its own. By default it
      is the report's, or that of `check`.
    **options: those of `check`.

  Returns:
    The report of a check under the settings, on fresh states. In each result,
    `extra['alignment']['overrides']` holds them, as `check` takes them.

  Raises:
    InputError: if a model, file or option cannot be used. If only the trace
      could not be written, the error's `report` has the verdict.
  """
  run = runs.of('align', model, backend, options, _OPTIONS)
  run.require_safe([run.request.save_trace])
  return runs.delivered(*aligned(run))


def aligned(run: runs.Run) -> tuple[envelope.Report, list[errors.WriteError]]:
  """Returns the report of `align`, and why a trace was not saved."""
  run = run.loaded()
  names, (model,) = run.backends, run.sources
  if run.request.save_trace is not None and len(names) > 1:
    raise errors.InputError('save_trace takes one backend')
  for name in names:
    registry.find(name)  # refuses a trace, before any search has taken time
  unwritten: list[errors.WriteError] = []
  found = [align_lib.align(model, run.request, n, unwritten) for n in names]
  if len(found) == 1:  # whatever goes on from the report is under the settings
    overrides = found[0].alignment.overrides
    request = dataclasses.replace(run.request, override=overrides)
    run = dataclasses.replace(run, request=request)
  report = dataclasses.replace(run, can_draft=len(found) == 1).report(
    [each.published() for each in found], lambda: align_result.describe(found)
  )
  return report, unwritten


def reduce(
  model: models.Source | envelope.Report,
  out: files.PathLike,
  *,
  backend: str | None = None,
  finding: int | str | None = None,
  anonymize: bool = False,
  budget: float = 480,
  **options: Any,
) -> envelope.Report:
  """Writes the smallest model that it can find which shows one finding.

  Args:
    model: the path of an MJCF, URDF or .mjb file, an MjModel or an MjSpec.
      Or a task, as for `check`. Or the report of a check, whose model, states
      and options are then used.
    out: the reduced model, FILE.xml. FILE.py and FILE.md are written beside it.
    backend: the name of one; by default the report's, or that of `check`.
    finding: its place in the list of `check` from 1, or its stage, field or
      element; by default the first.
    anonymize: whether to replace every name.
    budget: seconds after which to settle for the smallest model so far.
    **options: those of `check`, but for `save_trace` and `also`. If `states` is
      a Recorder of a batch, or its file, the finding's worst world is reduced.

  Returns:
    The report of the reduced model, whose result has `extra['reduction']`. If
    nothing was reduced, it is that of the model itself, and no file is written.

  Raises:
    InputError: if a model, file or option cannot be used.
    KeyboardInterrupt: once the files hold the best model so far.
  """
  valid = [name for name in _OPTIONS if name not in ('save_trace', 'also')]
  run = runs.of('reduce', model, backend, options, valid)
  if not isinstance(out, str | os.PathLike):
    raise errors.InputError(f'out must be a path, not {type(out).__name__}')
  written = outputs.Outputs(os.fspath(out))
  chosen = None if finding is None else str(finding)
  report, interrupted = reduced(run, written, chosen, anonymize, budget)
  if interrupted:
    raise KeyboardInterrupt
  return report


def reduced(
  run: runs.Run,
  written: outputs.Outputs,
  finding: str | None,
  anonymize: bool,
  budget: float,
) -> tuple[envelope.Report, bool]:
  """Returns the report of `reduce`, and whether the search was interrupted."""
  if run.has_incidents:
    return reducing.reduce(run, written, finding, anonymize, budget)
  run = run.loaded()
  names, (model,) = run.backends, run.sources
  if len(names) != 1:
    raise errors.InputError(f'give one backend, not {len(names)}')
  found = reduce_lib.reduce(
    model, names[0], run.request, written, finding, anonymize, budget
  )
  report = dataclasses.replace(run, can_draft=False).report(
    [found.published()], lambda: reduce_result.describe(found)
  )
  return report, found.interrupted
