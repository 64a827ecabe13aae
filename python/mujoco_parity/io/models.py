"""Loads a model, and reads its parameters by name."""

import abc
from collections.abc import Iterator, Sequence
import contextlib
import copy
import os
import pathlib
import re
import threading
from typing import Any, TypeAlias
import warnings

import mujoco

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.io import uris


class Built(abc.ABC):
  """Something that has built its own model, as a training task has.

  Attributes:
    label: what reports call it.
  """

  label: str

  @property
  @abc.abstractmethod
  def mjm(self) -> mujoco.MjModel:
    """The model, after any code has set its gains and timestep."""


Source: TypeAlias = files.PathLike | mujoco.MjModel | mujoco.MjSpec | Built

# a broken file must still be listed, so these do not parse the XML
_ROOT = re.compile(r'<(mujoco|robot)[\s>]')
_INCLUDE = re.compile(r'<include\s+file\s*=\s*["\']([^"\']+)')
_MESH_URI = re.compile(r'=\s*["\']' + uris.SCHEME.pattern, re.IGNORECASE)
_COMMENT = re.compile(r'<!--.*?-->', re.DOTALL)

# a variant must have the same elements, so that outputs line up
_SIZES = (
  'nq nv nu na nbody njnt ngeom nsite ncam ntendon neq nmocap nsensor '
  'nsensordata nuserdata nhistory nflexvert'
).split()

_GETTER = 'get_mjcb_'
# mjcb_time only serves the profiler, and changes no result
_CALLBACKS = tuple(
  name.removeprefix(_GETTER)
  for name in dir(mujoco)
  if name.startswith(_GETTER) and name != f'{_GETTER}time'
)


def load(source: Source) -> mujoco.MjModel:
  """Returns a private compiled copy of an MJCF, URDF, .mjb, model or spec."""
  require_no_callbacks()
  if isinstance(source, Built):
    source = source.mjm
  if isinstance(source, mujoco.MjModel):
    return copy.copy(source)
  try:
    with quiet():
      if isinstance(source, mujoco.MjSpec):
        return _compile(source.copy())
      return _load_file(source)
  except errors.InputError:
    raise
  except (ValueError, mujoco.FatalError, mujoco.UnexpectedError) as error:
    message = f'cannot load {label(source)}: {errors.one_line(error)}'
    raise errors.InputError(message) from error


def require_no_callbacks() -> None:
  """Raises InputError if a callback would change the reference's physics.

  Clearing the callback for the run would instead give a verdict on different
  physics from the user's own simulation.
  """
  found = [n for n in _CALLBACKS if getattr(mujoco, _GETTER + n)() is not None]
  if not found:
    return
  listed = ', '.join(f'mjcb_{name}' for name in found)
  calls = ' and '.join(f'mujoco.set_mjcb_{name}(None)' for name in found)
  remedy = f'to check the model alone, first call {calls}'
  if 'control' in found:
    remedy += '; a controller can be given as policy= instead'
  raise errors.InputError(
    f"the backends cannot run MuJoCo's callbacks, and this process has set "
    f'{listed}; {remedy}'
  )


def _load_file(source: files.PathLike) -> mujoco.MjModel:
  if not isinstance(source, str | os.PathLike):
    raise errors.InputError(
      f'a model is a path, an MjModel or an MjSpec, not {type(source).__name__}'
    )
  path = os.fspath(source)
  if not os.path.isfile(path):
    raise errors.InputError(f'cannot load {path}: no such file')
  if not os.access(path, os.R_OK):
    raise errors.InputError(f'cannot load {path}: permission denied')
  if not path.lower().endswith('.mjb'):
    if _MESH_URI.search(pathlib.Path(path).read_text(errors='replace')):
      return _compile(mujoco.MjSpec.from_file(path))
    return mujoco.MjModel.from_xml_path(path)
  try:
    return mujoco.MjModel.from_binary_path(path)
  except ValueError as error:
    raise ValueError(
      f'{error} (an .mjb opens only in the MuJoCo version that saved it; '
      f'this is {mujoco.__version__})'
    ) from error


def read_spec(path: str) -> mujoco.MjSpec:
  """Returns the spec of a file that `load` accepts, ready to be compiled."""
  spec = mujoco.MjSpec.from_file(path)
  _locate_meshes(spec)
  return spec


def spec(source: Source) -> mujoco.MjSpec | None:
  """Returns the spec of a source, unless that is compiled already."""
  if isinstance(source, Built | mujoco.MjModel):
    return None
  if isinstance(source, mujoco.MjSpec):
    return source
  path = os.fspath(source)
  return None if path.lower().endswith('.mjb') else read_spec(path)


def _locate_meshes(spec: mujoco.MjSpec) -> None:
  """Replaces each mesh's package:// or file:// by its path, if it is found."""
  for mesh in spec.meshes:
    if path := uris.find(mesh.file, spec.modelfiledir):
      mesh.file = str(path)


def _compile(spec: mujoco.MjSpec) -> mujoco.MjModel:
  _locate_meshes(spec)
  lost = [mesh.file for mesh in spec.meshes if uris.SCHEME.match(mesh.file)]
  try:
    # a mesh that was not found may be a visual one, which MuJoCo discards
    return spec.compile()
  except ValueError as error:
    for uri in lost:
      if os.path.basename(uri) in str(error):
        raise ValueError(uris.advice(uri)) from error
    raise


class _Quiet:
  """The threads that are inside `quiet`, and what the first of them changed."""

  def __init__(self) -> None:
    self._lock = threading.Lock()
    self._threads: list[int] = []
    self._handler = None
    # Python calls `match` on a filter's second item, as it would on a regex.
    self._filters: list[Any] = [
      ('ignore', self, Warning, None, 0),
      ('ignore', None, Warning, re.compile(r'mujoco_parity\.'), 0),
    ]

  def match(self, message: str) -> bool:
    del message
    return threading.get_ident() in self._threads

  def __enter__(self) -> None:
    with self._lock:
      if not self._threads:
        self._handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(lambda _: None)
        warnings.filters[:0] = self._filters  # type: ignore[index]
      self._threads.append(threading.get_ident())

  def __exit__(self, *_: object) -> None:
    with self._lock:
      self._threads.remove(threading.get_ident())
      if not self._threads:
        mujoco.set_mju_user_warning(self._handler)
        kept = [each for each in warnings.filters if each not in self._filters]
        warnings.filters[:] = kept  # type: ignore[index]


_QUIET = _Quiet()


@contextlib.contextmanager
def quiet() -> Iterator[None]:
  """Keeps our warnings off the terminal, and MuJoCo's out of MUJOCO_LOG.TXT.

  The Python warnings of the user's other threads still show.

  Yields:
    Nothing.
  """
  with _QUIET:
    yield


def label(source: Source) -> str:
  """Returns what reports call the model."""
  if isinstance(source, Built):
    return source.label
  if isinstance(source, mujoco.MjSpec):
    return source.modelname
  if isinstance(source, mujoco.MjModel):
    return source.names.split(b'\0', 1)[0].decode(errors='replace')
  return str(source)


def expand(sources: Sequence[Source]) -> list[Source]:
  """Replaces each folder by the models in it, leaving out included parts."""
  found: list[Source] = []
  for source in sources:
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
      found += _models_in(pathlib.Path(source))
    else:
      found.append(source)
  return found


def _models_in(folder: pathlib.Path) -> list[str]:
  paths = [p for p in sorted(folder.rglob('*')) if p.is_file()]
  texts = {
    path: path.read_text(errors='replace')
    for path in paths
    if path.suffix.lower() in ('.xml', '.urdf', '.mjcf')
  }
  included = {
    (path.parent / name).resolve()
    for path, text in texts.items()
    for name in _INCLUDE.findall(_COMMENT.sub('', text))
  }
  found = [
    str(path)
    for path in paths
    if path.suffix.lower() == '.mjb'
    or (_ROOT.search(texts.get(path, '')) and path.resolve() not in included)
  ]
  if not found:
    raise errors.InputError(f'no MJCF, URDF or .mjb model in {folder}')
  return found


def require_same_elements(mjm: mujoco.MjModel, variant: mujoco.MjModel) -> None:
  for size in _SIZES:
    ours, theirs = getattr(mjm, size, 0), getattr(variant, size, 0)
    if ours != theirs:
      raise errors.InputError(
        f'the backend model has {size}={theirs} and the model has '
        f'{size}={ours}; a variant may change values, not elements'
      )
