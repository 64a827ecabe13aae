"""Checks of one model on a backend's releases, each of which leaves a trace."""

import dataclasses
import pathlib
from typing import Any

import numpy as np

from mujoco_parity import progress
from mujoco_parity.commands.bisect import child
from mujoco_parity.commands.bisect import environments
from mujoco_parity.commands.bisect import releases
from mujoco_parity.commands.bisect.result import Checked
from mujoco_parity.commands.check import checking
from mujoco_parity.io import trace

_NO_TRACE = child.Failure(
  'no trace was saved, as with a variant or a batch of worlds'
)


class Runs:
  """Has a folder for the traces, which the caller removes."""

  def __init__(
    self,
    uv: environments.Environments,
    model: str,
    backend: str,
    request: checking.Request,
    folder: pathlib.Path,
  ) -> None:
    self._uv = uv
    self._model, self._backend = model, backend
    # the search for causes compiles other models, again in each release
    self._request = dataclasses.replace(request, explain=False)
    self._folder = folder
    self._package = releases.package(backend)

  def _check(
    self, release: str, doing: str, backend: str, **changes: Any
  ) -> Checked | child.Failure:
    name = f'{self._package} {release}'
    try:
      with progress.task(f'installing {name}, once'):
        python = self._uv.python(
          f'{self._package}-{release}',
          releases.requirements(self._backend, release),
        )
    except environments.UvError as error:
      return child.Failure(f'it cannot be installed: {error}')
    request = dataclasses.replace(self._request, **changes)
    with progress.task(f'{name}: {doing}'):
      return child.check(python, self._model, backend, request)

  def _trace(self, release: str) -> pathlib.Path:
    return self._folder / f'{release}.npz'

  def plain(self, release: str) -> Checked | child.Failure:
    """Checks a release against its own MuJoCo."""
    path = self._trace(release) if self._request.backend_model is None else None
    return self._check(release, 'checking', self._backend, save_trace=path)

  def crossed(self, backend: str, mujoco: str) -> Checked | child.Failure:
    """Judges one release's outputs with another release's MuJoCo."""
    if not (path := self._trace(backend)).exists():
      return _NO_TRACE
    doing = f'judging the outputs of {backend}'
    return self._check(mujoco, doing, f'{trace.PREFIX}{path}', also=())

  def _states(self, release: str) -> dict[str, np.ndarray]:
    header, groups = trace.FORMAT.load(self._trace(release))
    return {k: v[: header['states']] for k, v in groups['state'].items()}

  def same_states(self, one: str, other: str) -> bool:
    """Whether two releases that left traces were judged in the same states."""
    ours, theirs = self._states(one), self._states(other)
    shared = ours.keys() & theirs.keys()
    return all(np.array_equal(ours[name], theirs[name]) for name in shared)

  def in_states_of(self, release: str, other: str) -> Checked | child.Failure:
    """Checks a release in the states that another was judged in."""
    return self._check(
      release,
      f'checking the states of {other}',
      self._backend,
      states=self._states(other),
      ctrl=None,
      also=(),
    )
