"""What a command was run on, which its report keeps."""

from collections.abc import Callable, Collection, Mapping, Sequence
import dataclasses
import functools
import os
from typing import Any, Self

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.commands.check import advice
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.check import drafting
from mujoco_parity.core import results
from mujoco_parity.engines import registry
from mujoco_parity.engines import table
from mujoco_parity.io import incidents
from mujoco_parity.io import models
from mujoco_parity.io import protection
from mujoco_parity.io import trace
from mujoco_parity.report import checks
from mujoco_parity.report import document
from mujoco_parity.report import envelope
from mujoco_parity.tasks import loading

# options that choose the states, of which a request has at most one
_CHOOSERS = ('states', 'ctrl', 'policy')


class _Unchosen(str):
  """The usual backend's name, where the user has not asked for it."""


UNCHOSEN: str = _Unchosen(table.DEFAULT)


@dataclasses.dataclass(frozen=True)
class Run:
  """The inputs of one command.

  A report keeps them so that it is never saved over one, so that it can draft
  an accept file, and so that `align` and `reduce` can go on from it.

  Attributes:
    sources: the models or tasks.
    backends: their names.
    request: the options.
    others: further files that were read, such as a policy's.
    can_draft: whether the command takes a file of accepted differences.
    in_shell: whether it was run from the command line.
    chose_backends: whether the user named them; if not, a task runs its own.
    folder: which relative paths start from.
  """

  sources: Sequence[models.Source]
  backends: Sequence[str]
  request: checking.Request
  others: Sequence[object] = ()
  can_draft: bool = True
  in_shell: bool = False
  chose_backends: bool = True
  folder: str = dataclasses.field(default_factory=os.getcwd)

  @property
  def has_incidents(self) -> bool:
    return any(map(incidents.is_incident, self.sources))

  def loaded(self) -> Self:
    """Returns the run with its one task built, and with usable backends."""
    source, names = self.sources[0], self.backends
    if self.has_incidents:  # each names its own backend
      return self
    if len(self.sources) > 1 or not loading.is_task(source):
      return dataclasses.replace(self, backends=backend_names(names))
    first = names[0] if names and self.chose_backends else None
    task = loading.load(source, first, self.request.device)
    names = (
      [*map(task.backend_for, names)] if self.chose_backends else [task.backend]
    )
    return dataclasses.replace(
      self,
      sources=[task],
      backends=backend_names(names),
      others=[*self.others, *loading.files_of(source)],
    )

  def report(
    self,
    found: Sequence[results.Result],
    describe: Callable[[], document.Document] | None = None,
  ) -> envelope.Report:
    """Returns the report; `describe` builds its document, if not a check's."""
    if describe is None:
      steps = functools.partial(advice.steps, self.request, self.in_shell)
      describe = functools.partial(checks.describe, found, steps)
    return envelope.Report(
      registry.versions(), tuple(found), describe=describe, run=self
    )

  def require_safe(self, outputs: Sequence[files.PathLike | None]) -> None:
    """Raises InputError if an output is unwritable, or is one of the inputs."""
    request = self.request
    traces = [
      name.removeprefix(trace.PREFIX)
      for name in map(str.strip, self.backends)
      if name.startswith(trace.PREFIX)
    ]
    others = [request.states, request.ctrl, request.accept, *traces]
    others += [path for each in self.sources for path in loading.files_of(each)]
    protection.require_safe(
      [path for path in outputs if path is not None],
      map(self._found, [*self.sources, request.backend_model]),
      map(self._found, [*others, *self.others]),
    )

  def _found(self, given: object) -> object:
    """Returns an input as it is, or its path from any working directory."""
    if isinstance(given, str | os.PathLike):
      path = os.path.join(self.folder, given)
      return path if os.path.exists(path) else given
    return given

  def draft(self) -> str:
    """Returns a first file of accepted differences."""
    if not self.can_draft:
      raise errors.InputError(
        'only the report of a check, or of align on one backend, can be saved '
        'as a file of accepted differences'
      )
    return drafting.draft(self.sources, self.backends, self.request)


def of(
  command: str,
  model: models.Source | envelope.Report,
  backend: str | Sequence[str] | None,
  options: Mapping[str, Any],
  valid: Collection[str],
) -> Run:
  """Returns the run that the arguments of a public function ask for.

  Args:
    command: the function's name.
    model: a model, a task, or the report of an earlier run to go on from.
    backend: one name or several; by default the report's, or else MJWarp.
    options: fields of a request. They replace those of the report's run.
    valid: the names of those that the function takes.
  """
  for name in options.keys() - set(valid):
    raise errors.unknown(f'option of {command}', name, valid)
  options = dict(options)
  if isinstance(options.get('override'), str):
    options['override'] = [options['override']]
  if isinstance(options.get('also'), str):
    options['also'] = options['also'].split(',')
  if not isinstance(model, envelope.Report):
    backend = UNCHOSEN if backend is None else backend
    request = checking.Request(**options)
    chose = backend is not UNCHOSEN
    return Run(
      [model], _listed(backend), request, chose_backends=chose
    ).loaded()

  earlier = model.run
  if not isinstance(earlier, Run) or len(earlier.sources) != 1:
    raise errors.InputError(f'{command} takes the report of one model')
  kept = {name: getattr(earlier.request, name) for name in valid}
  kept.pop('save_trace', None)
  if options.keys() & set(_CHOOSERS):
    kept |= dict.fromkeys(kept.keys() & set(_CHOOSERS))
  options['override'] = [
    *earlier.request.override,
    *options.get('override', ()),
  ]
  names = _listed(earlier.backends if backend is None else backend)
  request = checking.Request(**(kept | options))
  return dataclasses.replace(
    earlier,
    backends=names,
    request=request,
    can_draft=True,
    chose_backends=True,
  ).loaded()


def _listed(backend: str | Sequence[str]) -> list[str]:
  listed = backend.split(',') if isinstance(backend, str) else backend
  return list(dict.fromkeys(name.strip() for name in listed))


def backend_names(backend: str | Sequence[str]) -> list[str]:
  """Returns the distinct names, having checked that each can run here."""
  if not (names := _listed(backend)):
    raise errors.InputError('no backend was given')
  for name in names:
    registry.require(name)
  return names


def delivered(
  report: envelope.Report, unwritten: Sequence[errors.WriteError]
) -> envelope.Report:
  """Returns a report, or raises with it if the run could not write a file."""
  for error in unwritten:
    error.report = report
    error.add_note(str(report))
    raise error
  return report
