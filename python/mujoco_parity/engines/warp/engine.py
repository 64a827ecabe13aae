"""MJWarp, on CUDA or on the CPU."""

from collections.abc import Callable, Iterator, Mapping
import contextlib
import functools
import importlib.metadata
import re
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Overflow
from mujoco_parity.core.record import Record
from mujoco_parity.core.record import Trajectory
from mujoco_parity.engines import backend
from mujoco_parity.engines import colliders
from mujoco_parity.engines import console
from mujoco_parity.engines import poison
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.warp import colliders as warp_colliders
from mujoco_parity.engines.warp import data as warp_data
from mujoco_parity.engines.warp import kernels
from mujoco_parity.engines.warp import room
from mujoco_parity.engines.warp import runtime
from mujoco_parity.engines.warp import worlds as warp_worlds
from mujoco_parity.io import models

_CAPACITIES = ('naconmax', 'naccdmax', 'njmax', 'njmax_nnz')
_OPTIONS = (
  'deterministic',
  'broadphase',
  'contact_sensor_maxmatch',
  'tolerance',
)


def _blame_a_newer_warp() -> None:
  """Raises InputError if Warp is newer than the one that MJWarp was made for.

  MJWarp sets no upper bound, so pip pairs 3.10.0 with a Warp that rejects it.
  """
  package = importlib.metadata.distribution('mujoco-warp')
  made_for = re.search(r'warp-lang>=(\d+\.\d+)', str(package.requires))
  if made_for and not wp.__version__.startswith(f'{made_for[1]}.'):
    raise errors.InputError(
      f'warp-lang {wp.__version__} cannot compile mujoco-warp '
      f'{package.version}; run: pip install "warp-lang=={made_for[1]}.*"'
    )


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
  try:
    yield
  except Exception as error:
    # by name: Warp's compiler errors share no base class
    if type(error).__name__.startswith('WarpCodegen'):
      _blame_a_newer_warp()
    raise


class Backend(backend.Backend):
  """MJWarp, with one world a state."""

  TRAITS = backend.Traits(
    'MJWarp',
    always_warm_starts=True,
    least_tolerance=1e-6,
    convex_search=True,
    other_kernels_on_gpu=True,
    colliders=colliders.of_installed('mujoco-warp', warp_colliders.WAYS),
  )
  WORLDS = True
  EXTRA = tuple(
    name for name in _OPTIONS if name in mjw.Option.__dataclass_fields__
  )

  def __init__(self, mjm: mujoco.MjModel, options: backend.Options) -> None:
    super().__init__(mjm, options)
    self._device = runtime.find_device(options.device)
    self.device = self._device.name if self._device.is_cuda else 'cpu'
    self._room = room.Room(options, mjw)
    # versions that cannot report a full sparse Jacobian get a whole one
    self._whole_jacobian = not hasattr(mjw, 'OverflowType')
    self.large_batch = room.large_batch(self._device)
    with self._running():
      self._m = self._model()
      for name, text in options.extra.items():
        self._set_option(name, text)
      d = self._new_data(1)
    self._outputs = warp_data.outputs(mjm, self._m.opt, d)
    self._poison = poison.Poison({
      name: ~warp_data.static_columns(
        mjm, name, warp_data.host(getattr(d, name)).size
      )
      for name in self._outputs if name not in warp_data.CARRIED_OVER
    })  # fmt: skip

  @classmethod
  def devices(cls) -> dict[str, str]:
    runtime.initialize()
    return {device.alias: device.name for device in wp.get_devices()}

  @classmethod
  def option_line(cls, name: str, text: str) -> str:
    if name == 'tolerance':  # an array, with a value a world
      return f'm.opt.tolerance.fill_({text})'
    return f'm.opt.{name} = {text.capitalize()}'

  def _model(self) -> mjw.Model:
    """Returns the user's own Model if it stands for ours, else a new one."""
    theirs = self.options.simulation
    if theirs and theirs.mjm is self.mjm:
      return warp_worlds.shallow_copy(theirs.model)
    m = mjw.put_model(self.mjm)
    for name, value in vars(theirs.model.opt).items() if theirs else ():
      if not (hasattr(self.mjm.opt, name) or isinstance(value, wp.array)):
        setattr(m.opt, name, value)
    return m

  def silence(self) -> None:
    # not by default: it is compiled into the kernels that training has cached
    if hasattr(self._m.opt, 'warn_overflow'):
      self._m.opt.warn_overflow = 0

  def _set_option(self, name: str, text: str) -> None:
    current = getattr(self._m.opt, name)
    try:
      if isinstance(current, wp.array):
        current.fill_(float(text))
      else:
        words = {'true': True, 'false': False}
        value = words[text.lower()] if text.lower() in words else int(text)
        setattr(self._m.opt, name, value)
    except ValueError as error:
      raise errors.InputError(f'opt.{name}={text}: {error}') from error

  @contextlib.contextmanager
  def _running(self) -> Iterator[Any]:
    """Selects the device and keeps the engine quiet."""
    with (
      wp.ScopedDevice(self._device),
      models.quiet(),
      runtime.own_colliders('mujoco_warp'),
    ):
      with backend.refusing(self.TRAITS.title, 'mujoco_warp'), _compiling():
        with console.captured() as printed:
          yield printed

  def _new_data(self, worlds: int) -> mjw.Data:
    # make_data, not put_data: that would preload the reference's answers
    if theirs := self._room.their_data:
      sizes = {name: getattr(theirs, name) for name in _CAPACITIES}
      return mjw.make_data(self.mjm, nworld=worlds, **sizes)
    return mjw.make_data(
      self.mjm,
      nworld=worlds,
      nconmax=self._room.nconmax,
      njmax=self._room.njmax,
      njmax_nnz=self._room.njmax * self.mjm.nv
      if self._whole_jacobian
      else None,
    )

  def _load(self, states: states_lib.States) -> mjw.Data:
    """Returns fresh data with a world in each state."""
    d = self._new_data(len(states))
    warp_data.put(d, states.parts)
    if self._room.their_data and states.worlds:
      warp_data.copy_static(
        self.mjm, self._room.their_data, states.worlds.number, d
      )
    return d

  def _call(
    self, function: Callable[..., None], m: mjw.Model, d: mjw.Data
  ) -> None:
    """Calls a function of MJWarp, and compiles what it lacks on all cores."""

    def rehearsal() -> None:
      function(warp_worlds.shallow_copy(m), self._new_data(d.nworld))
      if self.options.rolls_out and self._device.is_cuda:  # by other kernels
        mjw.step(warp_worlds.shallow_copy(m), self._new_data(1))

    with kernels.side_by_side(rehearsal, self.TRAITS.title):
      function(m, d)

  def _until_it_fits(self, run: Callable[[], backend.Output]) -> backend.Output:
    return self._room.until_it_fits(run, self._running)

  def evaluate(self, states: states_lib.States, step: bool) -> Record:
    return self._until_it_fits(lambda: self._evaluate(states, step))

  def evaluate_some(
    self, states: states_lib.States, step: bool, rows: np.ndarray
  ) -> Record:
    read = np.isin(np.arange(len(states)), rows)
    record = self._until_it_fits(lambda: self._evaluate(states, step, read))
    return record.take(rows)

  def _evaluate(
    self, states: states_lib.States, step: bool, read: np.ndarray | bool = True
  ) -> Record:
    # reading the step's own forward pass keeps a GPU's run-to-run scatter out
    # of the integrator's stage
    together = step and pipeline.step_keeps_forward(self.mjm)
    m = warp_worlds.batched(self._m, states.worlds)

    def run(masks: batch.Batch) -> tuple[batch.Batch, mjw.Data]:
      d = self._load(states)
      for name, mask in masks.items():
        array = getattr(d, name)
        if mask.all():
          array.fill_(np.nan)
        elif mask.any():
          warp_data.assign(array, np.where(mask, np.nan, warp_data.host(array)))
      self._call(mjw.step if together else mjw.forward, m, d)
      return {
        name: warp_data.host(getattr(d, name)) for name in self._outputs
      }, d

    dense, d = self._poison.run(run)
    record = warp_data.record(self.mjm, d, states, dense, read)
    overflow = self._room.overflow(d)
    if step and not together:
      d = self._load(states)
      self._call(mjw.step, m, d)
      overflow |= self._room.overflow(d)
    for name in states.only(batch.STEPPED) if step else ():
      record.arrays[f'step.{name}'] = warp_data.host(getattr(d, name))
    return record.replace(overflow=overflow)

  def rollout(self, states: states_lib.States) -> Trajectory:
    return self._until_it_fits(lambda: self._rollout(states))

  def start(self, states: states_lib.States) -> backend.Run:
    return _Run(self, states)

  def hold(self, states: states_lib.States, steps: int) -> Trajectory:
    return self._until_it_fits(functools.partial(super().hold, states, steps))

  def _stepper(
    self, states: states_lib.States, d: mjw.Data
  ) -> Callable[[], None]:
    """Returns what steps `d`: on CUDA, the replay of a captured graph."""
    m = warp_worlds.batched(self._m, states.worlds)
    if not self._device.is_cuda:
      return lambda: self._call(mjw.step, m, d)
    self._call(mjw.step, m, self._load(states))  # loads the kernels
    with wp.ScopedCapture() as capture:
      mjw.step(m, d)
    capture.graph.model = m  # it reads these arrays, so they must outlive it
    return lambda: wp.capture_launch(capture.graph)

  def _rollout(self, states: states_lib.States) -> Trajectory:
    first = states.take(slice(1))
    d = self._load(first)
    step = self._stepper(first, d)

    def tape(name: str) -> wp.array:
      like = getattr(d, name)
      return wp.empty((len(states), *like.shape[1:]), dtype=like.dtype)

    inputs = {}
    for name, values in states.only(states_lib.DRIVING).items():
      if hasattr(d, name) and (values != values[0]).any():
        inputs[name] = tape(name)
        warp_data.assign(inputs[name], values)
    names = [*pipeline.observed(self.mjm), 'nefc', 'nacon', 'ncollision']
    outputs = {
      name: tape(name)
      for name in (*names, 'overflow')
      if hasattr(d, name) and getattr(d, name).size
    }

    for t in range(len(states)):
      for name, array in inputs.items():
        now = getattr(d, name)
        wp.copy(now, array, src_offset=t * now.size, count=now.size)
      step()
      for name, array in outputs.items():
        now = getattr(d, name)
        wp.copy(array, now, dest_offset=t * now.size, count=now.size)

    result = {name: warp_data.host(array) for name, array in outputs.items()}
    contacts = np.maximum(result.pop('nacon'), result.pop('ncollision'))
    bits = int(Overflow.CONTACTS) * (contacts > d.naconmax)
    bits |= int(Overflow.ROWS) * (result.pop('nefc') > d.njmax)
    bits |= room.reported(mjw, result.pop('overflow', np.zeros_like(bits)))
    return Trajectory(result, bits[:, 0])


class _Run(backend.Run):
  """One Data, stepped by graph replay on CUDA."""

  def __init__(self, owner: Backend, states: states_lib.States) -> None:
    self._owner = owner
    self._names = [*states.only(states_lib.EVOLVING), 'nefc']
    self._printed = ''
    with owner._running():
      self._d = owner._load(states)
      self._step = owner._stepper(states, self._d)

  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    warp_data.put(self._d, parts)

  def step(self, count: int = 1) -> None:
    with self._owner._running() as printed:
      for _ in range(count):
        self._step()
      wp.synchronize_device()
    self._printed = printed.getvalue()

  def read(self) -> batch.Batch:
    d = self._d
    result = {
      n: warp_data.host(getattr(d, n)) for n in self._names if hasattr(d, n)
    }
    overflow = self._owner._room.overflow(d)
    overflow |= room.announced(self._printed, overflow)
    return {**result, 'overflow': overflow}

  def field(self, name: str) -> np.ndarray | None:
    array = getattr(self._d, name, None)
    is_there = isinstance(array, wp.array) and array.size
    return warp_data.host(array) if is_there else None

  def sensed(self) -> batch.Batch:
    names = {*pipeline.observed(self._owner.mjm)} & {*Trajectory.OBSERVED}
    arrays = {n: getattr(self._d, n) for n in names if hasattr(self._d, n)}
    return {n: warp_data.host(each) for n, each in arrays.items() if each.size}

  def memory(self) -> int:
    parts = (self._d, self._d.contact, self._d.efc)
    arrays = (value for part in parts for value in vars(part).values())
    return sum(each.capacity for each in arrays if isinstance(each, wp.array))
