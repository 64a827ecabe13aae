"""Writes a task as files, for releases that do not have its framework."""

from collections.abc import Iterator
import contextlib
import dataclasses
import pathlib
import tempfile

import numpy as np

from mujoco_parity.commands.bisect import result
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.reduce import flatten
from mujoco_parity.commands.reduce import tree
from mujoco_parity.io import recording
from mujoco_parity.tasks import loading
from mujoco_parity.tasks import visited


@contextlib.contextmanager
def as_files(
  source: str, backend: str, request: checking.Request
) -> Iterator[tuple[str, str, checking.Request]]:
  """Yields the model's path, the backend and the request that stand for a task.

  The task runs once, here, so every release judges the same worlds and states.
  For a model it yields what it was given.

  Args:
    source: a task, or the path of a model.
    backend: its name; for Playground it picks the `impl`.
    request: the options of `check`.
  """
  if not loading.is_task(source):
    yield source, backend, request
    return
  task = loading.load(source, backend, request.device)
  with tempfile.TemporaryDirectory(prefix='mujoco-parity-') as folder:
    model, states = (pathlib.Path(folder, n) for n in ('task.xml', 'task.npz'))
    if not request.chooses_states:
      arrays = visited.of(task, request.seed, request.steps).recording.arrays()
      arrays[recording.VERSION_KEY] = recording.VERSION
      np.savez(states, **arrays)
      request = dataclasses.replace(request, states=str(states))
    model.write_text(tree.render(flatten.flatten(task, task.mjm).root))
    yield str(model), task.backend_for(backend), request


def named(found: result.Bisection, source: str) -> result.Bisection:
  """Returns a bisection with the user's name for what was checked."""
  judged = {
    version: each._replace(
      result=dataclasses.replace(each.result, model=source)
    )
    for version, each in found.judged.items()
  }
  return dataclasses.replace(found, model=source, judged=judged)
