"""The public functions."""

from collections.abc import Callable, Sequence
from typing import Any

import mujoco

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.commands import runs
from mujoco_parity.commands.check import checking
from mujoco_parity.core import results
from mujoco_parity.engines import table
from mujoco_parity.io import models
from mujoco_parity.report import envelope


def check(
  model: models.Source,
  *,
  backend: str | Sequence[str] = table.DEFAULT,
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
    backend: one name or several, such as 'warp' and 'mjx'.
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
      'jacobian' and 'gradient'; or 'all'.
    max_effect: accept each finding whose `largest_effect` is under this.

  Returns:
    The report, with one result for each backend.

  Raises:
    InputError: if a model, file or option cannot be used. If only the trace
      could not be written, the error's `report` has the verdict.
  """
  options = dict(locals())
  del options['model'], options['backend']
  run = runs.of('check', model, backend, options, options)
  if save_trace is not None and len(run.backends) > 1:
    raise errors.InputError('save_trace takes one backend')
  run.require_safe([save_trace])
  job = checking.Job(model, run.request)
  report = run.report([job.check(name) for name in run.backends])
  return runs.delivered(report, job.unwritten)


def assert_parity(model: models.Source, **options: Any) -> envelope.Report:
  """Runs `check`, and fails with the report unless the verdict is `match`."""
  report = check(model, **options)
  if report.verdict != results.MATCH:
    raise AssertionError(f'\n{report}')
  return report


def require_safe(
  outputs: Sequence[files.PathLike | None],
  sources: Sequence[models.Source],
  backends: Sequence[str],
  request: checking.Request,
) -> None:
  """Raises InputError if an output is unwritable, or is an input of the run."""
  runs.Run(sources, backends, request).require_safe(outputs)


backend_names = runs.backend_names
