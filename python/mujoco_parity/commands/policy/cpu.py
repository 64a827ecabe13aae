"""The installed MuJoCo with an mjData for each world, on all cores."""

from collections.abc import Mapping
import concurrent.futures
import copy

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import threads
from mujoco_parity.core import worlds as worlds_lib
from mujoco_parity.core.record import Overflow
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend

_WARNING = mujoco.mjtWarning
_UNSTABLE = [
  int(_WARNING.mjWARN_BADQPOS),
  int(_WARNING.mjWARN_BADQVEL),
  int(_WARNING.mjWARN_BADQACC),
]
_FULL = [int(_WARNING.mjWARN_CONTACTFULL), int(_WARNING.mjWARN_CNSTRFULL)]
_ROUNDED = ('qpos', 'qvel', 'act')


class Run(backend.Run):
  """Keeps what a state does not hold too, such as which trees sleep.

  mj_step releases the GIL, so this needs none of our C++ builds to be parallel.
  """

  def __init__(
    self, mjm: mujoco.MjModel, states: States, rounds: bool = False
  ) -> None:
    """Takes, in `rounds`, whether each step ends in a float32 state."""
    self._rounds = rounds
    self._names = list(states.only(states_lib.EVOLVING))
    self._edits = list(states.worlds.for_mujoco()) if states.worlds else []
    count = min(threads.count(), len(states))
    self._shares = np.array_split(np.arange(len(states)), count)
    # worlds take turns on a thread's model, since a model can be large
    self._models = [
      copy.copy(mjm) if self._edits else mjm for _ in range(count)
    ]
    self._datas = [states.to_data(mjm, row) for row in range(len(states))]
    self._views: dict[str, list[np.ndarray]] = {}
    self._warnings = [mjd.warning.number for mjd in self._datas]
    self._failed = np.zeros(len(states), bool)

  def _arrays(self, name: str) -> list[np.ndarray]:
    if name not in self._views:
      self._views[name] = [getattr(d, name).reshape(-1) for d in self._datas]
    return self._views[name]

  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    for name, values in parts.items():
      if name == 'time':
        for mjd, row in zip(self._datas, values, strict=True):
          mjd.time = row[0]
      else:
        for array, row in zip(self._arrays(name), values, strict=True):
          array[:] = row

  def step(self, count: int = 1) -> None:
    if not self._rounds:
      self._step_all(count)
      return
    for _ in range(count):
      self._step_all(1)
      with np.errstate(over='ignore'):
        self.write({n: self.field(n).astype(np.float32) for n in _ROUNDED})

  def _step_all(self, count: int) -> None:
    def step(mjm: mujoco.MjModel, worlds: np.ndarray) -> None:
      for world in worlds.tolist():
        for name, columns, values in self._edits:
          worlds_lib.write(mjm, name, columns, values[world])
        try:
          mujoco.mj_step(mjm, self._datas[world], count)
        except mujoco.FatalError:
          self._failed[world] = True
          mujoco.mj_resetData(mjm, self._datas[world])

    with concurrent.futures.ThreadPoolExecutor(len(self._shares)) as pool:
      list(pool.map(step, self._models, self._shares))

  def advance(self, count: int) -> backend.Mishaps:
    """Also reports the mishaps of earlier steps, since MuJoCo counts on."""
    self.step(count)
    warnings = np.array(self._warnings)
    return backend.Mishaps(
      int(Overflow.OTHER) * bool(warnings[:, _FULL].any()),
      warnings[:, _UNSTABLE].any(axis=1) | self._failed,
    )

  def read(self) -> batch.Batch:
    return {name: self.field(name) for name in self._names}

  def field(self, name: str) -> np.ndarray:
    if name == 'time':
      return np.array([[mjd.time] for mjd in self._datas])
    return np.array(self._arrays(name))
