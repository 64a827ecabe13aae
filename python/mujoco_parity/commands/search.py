"""One model on one backend, checked and timed under many changes.

`align` asks it for the mildest change under which the engines agree, and
`sweep` for the fastest one of a grid that is accurate enough.
"""

from collections.abc import Hashable
import dataclasses
from typing import Any

from mujoco_parity import progress
from mujoco_parity.commands.check import checking
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend as backend_lib
from mujoco_parity.engines.native import installed
from mujoco_parity.io import models
from mujoco_parity.tasks import choosing
from mujoco_parity.tasks import task as task_lib


class Search:
  """Makes each check once, however often it is asked for.

  Attributes:
    backend: its name.
    task: the user's training task, if the model is one.
    base: the user's model and request, with no change of ours.
  """

  def __init__(
    self,
    source: models.Source,
    request: checking.Request,
    backend: str,
    label: str | None = None,
  ) -> None:
    self.backend, self._label = backend, label or models.label(source)
    self.task = source if isinstance(source, task_lib.Task) else None
    self._source: Any = self.task or models.load(source)
    if request.backend_model is not None:
      variant = models.load(request.backend_model)
      request = dataclasses.replace(request, backend_model=variant)
    self._request = request
    self._results: dict[Hashable, results.Result] = {}
    self.base = self.job(Change())

  @property
  def checks(self) -> int:
    """How many have been made."""
    return len(self._results)

  def overrides(self, change: Change) -> tuple[str, ...]:
    """Returns the user's own overrides that still hold, and then a change's."""
    return (Change.of(*self._request.override) + change).overrides

  def job(self, change: Change, **options: Any) -> checking.Job:
    """Returns the job that `check` would make, with a change and options."""
    request = dataclasses.replace(
      self._request, override=self.overrides(change), **options
    )
    job = checking.Job(self._source, request)
    job.label = self._label
    return job

  def check(
    self, change: Change, key: Hashable = None, **options: Any
  ) -> results.Result:
    """Returns the result of `check`; by default without causes, to save time.

    Args:
      change: what to do differently.
      key: stands for the options, if they cannot be hashed.
      **options: fields of the request to replace.
    """
    key = change, key or frozenset(options.items())
    if key not in self._results:
      quick = {'explain': False, 'save_trace': None, 'replay': False}
      job = self.job(change, **(quick | options))
      with progress.task(f'check {self.checks + 1}, with {change}'):
        result = job.check(self.backend)
      # the detail holds a copy of the model, which can be large
      self._results[key] = dataclasses.replace(result, detail=None)
    return self._results[key]

  def load(self, job: checking.Job, states: States) -> backend_lib.Backend:
    """Returns the backend of one of our jobs, with room for some states."""
    if self.backend == installed.NAME:
      options = backend_lib.Options(choosing.peak(job.reference, states))
    else:
      options = job.setup(self.backend, states).options
    return installed.find(self.backend)(job.variant, options)
