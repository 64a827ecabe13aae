"""The flight recorder that stays on in training."""

import atexit
from collections.abc import Callable, Iterator
import contextlib
import copy
import logging
import math
import os
import pathlib
import secrets
import shlex
import sys
import threading
from typing import Any, Self
import warnings

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.commands.guard import folder
from mujoco_parity.commands.guard import judging
from mujoco_parity.core import worlds as worlds_lib
from mujoco_parity.engines import registry
from mujoco_parity.engines import watching
from mujoco_parity.io import incidents as incidents_lib
from mujoco_parity.tasks import loading

_LOGGER = logging.getLogger('mujoco_parity.guard')
_POLL_SECONDS = 0.2
_MOST_MEMORY_MIB = 8000  # the ring is indexed by 32 bits


class Guard:
  """Keeps the last steps of every world, and saves those of one that blows up.

  It trips on a NaN, on a state that runs away, and on an overflow that dropped
  contacts or rows. It only reads the simulation. Once it is made, whatever goes
  wrong in it is a warning. `mujoco-parity check FILE` explains what it saved.

  Example:
    guard = Guard(mjm, m, out='parity')  # or Guard.attach(env, out='parity')
    while training:
      guard.watch(d)
      step(m, d)
    guard.close()
  """

  def __init__(
    self,
    mjm: mujoco.MjModel,
    m: Any,
    out: files.PathLike = 'parity',
    *,
    max_speed: float = watching.MAX_SPEED,
    memory_mib: float = 192,
    disk_mib: float = 512,
    judge_every: int = 0,
  ) -> None:
    """Sets the ring aside, and starts the thread that writes the files.

    Args:
      mjm: the MjModel that `m` was made from.
      m: the backend's model, perhaps with fields that differ by world.
      out: the folder for the incidents.
      max_speed: in rad/s, and a tenth of it in m/s. A dof that is faster, and
        whose speed changes by a tenth in one step, has run away.
      memory_mib: the most that the ring takes on the device.
      disk_mib: the most that the folder's incidents take.
      judge_every: if not 0, a sound world is compared with CPU MuJoCo after
        every so many steps, in another process. `counts` has the verdicts.

    Raises:
      InputError: if an argument cannot be used.
    """
    if not isinstance(mjm, mujoco.MjModel):
      raise errors.InputError(
        f'a Guard takes an MjModel, not {type(mjm).__name__}; for an '
        'environment, call Guard.attach(env)'
      )
    if not isinstance(out, str | os.PathLike):
      raise errors.InputError(f'out must be a path, not {type(out).__name__}')
    for name, value, most in (
      ('max_speed', max_speed, watching.LARGEST),
      ('memory_mib', memory_mib, _MOST_MEMORY_MIB),
      ('disk_mib', disk_mib, math.inf),
    ):
      if not (isinstance(value, int | float) and 0 < value <= most):
        raise errors.InputError(
          f'{name} must be more than 0 and at most {most:g}, not {value!r}'
        )
    if not (isinstance(judge_every, int) and 0 <= judge_every < 2**31):
      raise errors.InputError(
        f'judge_every must be a number of steps, not {judge_every!r}'
      )
    self._folder = pathlib.Path(out).absolute()
    self._most_bytes = int(min(disk_mib * 2**20, sys.maxsize))
    self._run = secrets.token_hex(3)  # tells the files of several runs apart
    self._paths: list[str] = []
    self._unwritten: list[watching.Catch] = []
    self._warned: set[str] = set()
    self._counts = np.zeros(len(watching.KINDS), int)
    self._lock, self._closing = threading.RLock(), threading.Event()
    self._detach: Callable[[], None] = lambda: None
    self._judge = judging.Judge(self._folder) if judge_every else None
    self._watcher: watching.Watcher | None = None
    self._is_on = False
    settings = watching.Settings(
      float(max_speed), int(memory_mib * 2**20), judge_every
    )
    with self._harmless('could not start', errors.InputError):
      self._watcher = registry.watcher(copy.copy(mjm), m, settings)
      self._versions = registry.versions()
      self._is_on = True
    with self._harmless('cannot make its folder'):
      self._folder.mkdir(parents=True, exist_ok=True)
    self._thread = threading.Thread(
      target=self._poll, name='mujoco-parity guard', daemon=True
    )
    self._thread.start()
    atexit.register(self.close)

  @classmethod
  def attach(
    cls, env: Any, out: files.PathLike = 'parity', **options: Any
  ) -> Self:
    """Returns a guard that watches every step of an environment until `close`.

    Args:
      env: of mjlab or Playground, wrapped or not. It is changed in place. For
        Playground, attach before its reset and step are traced.
      out: the folder for the incidents.
      **options: those of the constructor.
    """
    framework = loading.guarding(env)
    mjm, m = framework.models(env)
    guard = cls(mjm, m, out, **options)
    if guard._watcher:
      guard._detach = framework.attach(env, guard._call)
    return guard

  def watch(self, d: Any, ring: Any = None) -> Any:
    """Keeps each world's state. Call it after setting the controls.

    Args:
      d: the backend's data, from which a step is about to be taken.
      ring: under a transformation of JAX, what `ring` or the last call gave.
        Without it, each traced step is sent to the host.

    Returns:
      The ring to give to the next call, if one was given.
    """
    return self._watch(d, ring, 1)

  def after_step(self, d: Any, ring: Any = None) -> Any:
    """Looks at what a step left. Call it if the loop then resets worlds."""
    return self._watch(d, ring, 0)

  def ring(self, d: Any) -> Any:
    """Returns an empty ring for a loop of JAX to carry along with its data."""
    return self._call(lambda watcher: watcher.ring(d), None)

  def _watch(self, d: Any, ring: Any, steps: int) -> Any:
    d = registry.unwrapped(d)
    return self._call(lambda watcher: watcher.watch(d, ring, steps), ring)

  def _call(self, work: Callable[[Any], Any], otherwise: Any) -> Any:
    """Does some of the watcher's work within a step, which it must not harm."""
    if self._is_on:
      try:
        return work(self._watcher)
      except Exception as error:
        self._is_on = False
        self._warn('has stopped watching', error)
    return otherwise

  @property
  def incidents(self) -> list[str]:
    """The paths of the files that this guard has written."""
    self._collect()
    return list(self._paths)

  @property
  def counts(self) -> dict[str, int]:
    """The incidents of each kind so far, saved or not, for a logger."""
    if watcher := self._watcher:
      self._counts = watcher.counts()
    found = dict(zip(watching.KINDS, self._counts.tolist(), strict=True))
    del found['sample']
    found = {'incidents': sum(found.values()), **found}
    found['saved'] = len(self._paths)
    return found | (self._judge.counts() if self._judge else {})

  def close(self) -> None:
    """Looks at the last step, writes what is left, and stops watching."""
    if self._closing.is_set():
      return
    self._closing.set()
    atexit.unregister(self.close)
    self._call(lambda watcher: watcher.finish(), None)
    self._is_on = False
    with self._harmless('could not leave the environment'):
      self._detach()
    self._thread.join()
    self._collect(again=True)
    if self._judge:
      with self._harmless('could not judge a world'):
        self._judge.close()
    repeats = self.counts['incidents'] - len(self._paths)
    self._watcher = None  # which frees the ring
    if repeats:
      _LOGGER.warning(
        'mujoco-parity: %d more incidents were counted and not saved', repeats
      )

  def __enter__(self) -> Self:
    return self

  def __exit__(self, *_: object) -> None:
    self.close()

  def _poll(self) -> None:
    while not self._closing.wait(_POLL_SECONDS):
      self._collect()

  def _collect(self, again: bool = False) -> None:
    """Writes what was caught; with `again`, also what could not be written."""
    with self._lock, self._harmless('could not read what it caught'):
      caught = self._watcher.catches() if self._watcher else []
      if again:
        caught, self._unwritten = self._unwritten + caught, []
      for catch in caught:
        if catch.kind != 'sample':
          self._save(catch)
        elif self._judge and self._judge.is_idle():
          self._judge.start(self._incident(catch).encoded())

  def _save(self, catch: watching.Catch) -> None:
    self._unwritten.append(catch)
    with self._harmless('could not save an incident'):
      name = incidents_lib.PATTERN.replace(
        '*', f'{catch.kind}-world{catch.world}-step{catch.step}-{self._run}'
      )
      content = self._incident(catch).encoded()
      path = folder.add(self._folder, name, content, self._most_bytes)
      self._paths.append(path)
      self._unwritten.pop()
      _LOGGER.warning(
        'mujoco-parity: the guard tripped (%s) at step %d. To see why, run: '
        'mujoco-parity check %s',
        catch.kind,
        catch.step,
        shlex.quote(path),
      )

  def _incident(self, catch: watching.Catch) -> incidents_lib.Incident:
    watcher = self._watcher
    assert watcher is not None
    mjm = copy.copy(watcher.mjm)
    for name, (columns, values) in watcher.common().items():
      worlds_lib.write(mjm, name, columns, values[0])
    mjm.tex_data[:] = 0  # no step reads the textures, and zeros take no room
    written = np.zeros(len(catch.steps), bool)
    return incidents_lib.Incident(
      catch.kind,
      catch.world,
      catch.worlds,
      catch.step,
      watcher.reader.backend,
      watcher.reader.device,
      watcher.settings.max_speed,
      catch.room,
      watcher.reader.options(),
      self._versions,
      mjm,
      catch.edits,
      catch.steps,
      catch.parts,
      written if catch.written is None else catch.written,
    )

  @contextlib.contextmanager
  def _harmless(self, what: str, *raised: type[Exception]) -> Iterator[None]:
    """Turns any error, but for some kinds, into a warning."""
    try:
      yield
    except raised:
      raise
    except Exception as error:
      self._warn(what, error)

  def _warn(self, what: str, error: Exception) -> None:
    if what in self._warned:
      return
    self._warned.add(what)
    text = f'mujoco-parity: the guard {what}: {errors.one_line(error)}'
    _LOGGER.debug(text, exc_info=error)
    try:
      warnings.warn(text, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:  # a filter has made errors of all warnings
      _LOGGER.warning(text)
