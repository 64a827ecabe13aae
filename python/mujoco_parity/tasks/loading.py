"""Finds the task, and the framework, that a text or an object stands for."""

import contextlib
import importlib
import importlib.util
import re
from types import ModuleType
from typing import Any

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.engines import console
from mujoco_parity.engines import cpu
from mujoco_parity.engines import simulation
from mujoco_parity.io import programs
from mujoco_parity.tasks import task as task_lib

# each framework's module, by its name on PyPI and in TASK
_MODULES = {'playground': 'mujoco_playground', 'mjlab': 'mjlab'}
_TEXT = re.compile(rf'({"|".join(_MODULES)}|.*\.py):(.*)')
_MOST_WRAPPERS = 32


def _framework(env: Any) -> str | None:
  """Returns whose environment an object is or wraps, without importing them."""
  for _ in range(_MOST_WRAPPERS):
    modules = {cls.__module__.partition('.')[0] for cls in type(env).__mro__}
    for name, module in _MODULES.items():
      if module in modules and (hasattr(env, 'step') or hasattr(env, 'scene')):
        return name
    env = getattr(env, '__dict__', {}).get('env')
  return None


def is_task(source: Any) -> bool:
  """Whether something is a task, as opposed to a model."""
  if isinstance(source, str):
    return bool(_TEXT.fullmatch(source))
  return isinstance(source, task_lib.Task) or _framework(source) is not None


def files_of(source: Any) -> list[str]:
  """Returns the user's file that a task is in, if it is given so."""
  match = _TEXT.fullmatch(source) if isinstance(source, str) else None
  return [match[1]] if match and match[1] not in _MODULES else []


def _module(framework: str) -> ModuleType:
  if importlib.util.find_spec(_MODULES[framework]) is None:
    raise errors.InputError(
      f'{framework} is not installed; run pip install {framework}'
    )
  with progress.task(f'importing {framework}'), console.captured():
    return importlib.import_module(f'{__package__}.{framework}.task')


def stock() -> list[str]:
  """Returns every task in the registries of the installed frameworks."""
  return [
    f'{framework}:{name}'
    for framework, module in _MODULES.items()
    if importlib.util.find_spec(module)
    for name in _module(framework).stock()
  ]


def _module_of(env: Any, title: str = 'env') -> ModuleType:
  if (framework := _framework(env)) is None:
    raise errors.InputError(
      f'{title} must be an environment of {" or ".join(_MODULES)}, '
      f'not {type(env).__name__}'
    )
  return _module(framework)


def load(
  source: Any, backend: str | None = None, device: str | None = None
) -> task_lib.Task:
  """Returns a task, built as training builds it.

  Args:
    source: playground:NAME, mjlab:NAME, FILE.py:NAME, or an environment.
    backend: for Playground, the one that picks its `impl`; by default, the
      task's own.
    device: where it runs; by default, where the environment is, or on a GPU.

  Raises:
    InputError: if there is no such task, or if it cannot be built.
  """
  if isinstance(source, task_lib.Task):
    return source
  if not isinstance(source, str):
    return _module_of(source).given(source, None, backend, device)
  if not (match := _TEXT.fullmatch(source)):
    raise errors.InputError(
      f'{source!r} is not playground:NAME, mjlab:NAME or FILE.py:NAME'
    )
  with progress.task(f'building {source}'):
    if match[1] in _MODULES:
      return _module(match[1]).registered(match[2], backend, device)
    env = _from_file(source)
    return _module_of(env, source).given(env, source, backend, device)


def _from_file(text: str) -> Any:
  path, name = programs.split(text)
  with console.captured():
    found = programs.named(path, programs.executed(path), name)
    if callable(found) and _framework(found) is None:
      with programs.blaming(text, 'when it was called'):
        return found()
  return found


def live(env: Any, state: Any = None) -> simulation.Live:
  """Returns the models and the data that really run in an environment."""
  return _module_of(env).live(env, state)


def guarding(env: Any) -> ModuleType:
  """Returns the module that puts a guard on an environment's framework."""
  _module_of(env)
  return importlib.import_module(f'{__package__}.{_framework(env)}.guard')


def on_mujoco(env: Any) -> contextlib.AbstractContextManager[Any]:
  """Returns a context with the same environment, stepping CPU MuJoCo.

  Observations, rewards, commands, resets and each world's own parameters stay
  the environment's. MuJoCo keeps a float64 state behind the arrays that the
  environment sees, and takes up what the environment writes to them.

  Example:
    with mujoco_parity.on_mujoco(env) as env:
      evaluate(env, policy)

  Args:
    env: of Playground or mjlab, wrapped or not. For Playground the context has
      a copy, which works under jit and vmap. For mjlab it has the object
      itself, which is put back as it was when the context ends.

  Raises:
    InputError: if it is no environment, or when it reads an array that only its
      own engine has, such as the contacts.
  """
  return _module_of(env).swapped(env, cpu.Engine)
