"""What an engine under test must offer."""

import abc
from collections.abc import Mapping
import dataclasses
from typing import NamedTuple, TypeVar

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.engines import batch
from mujoco_parity.inputs import states as states_lib

_Device = TypeVar('_Device')

# bits of a batch's `overflow`
CONTACTS, ROWS, HEIGHT_FIELD, BUFFER = 1, 2, 4, 8


class NotRecordedError(errors.InconclusiveError):
  """A recording was asked for states that it does not hold."""


class Peak(NamedTuple):
  """The most contacts and constraint rows that the reference needs."""

  contacts: int = 0
  rows: int = 0


@dataclasses.dataclass(frozen=True)
class Options:
  """How to run a backend."""

  peak: Peak = Peak()
  device: str | None = None  # by default a GPU, if there is one
  nconmax: int | None = None  # the user's capacities, which never grow
  njmax: int | None = None
  extra: Mapping[str, str] = dataclasses.field(default_factory=dict)


class Run(abc.ABC):
  """Worlds that keep their data from step to step, as in training."""

  @abc.abstractmethod
  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    """Sets parts of the state, from arrays with a row a world."""

  @abc.abstractmethod
  def step(self, count: int = 1) -> None:
    """Steps every world, and waits for the device to finish."""

  @abc.abstractmethod
  def read(self) -> batch.Batch:
    """Returns the evolving parts; also `overflow` and `nefc`, if known."""

  def memory(self) -> int | None:
    """Returns the bytes that the worlds' data takes, if known."""
    return None


class Backend(abc.ABC):
  """One model on one engine.

  The constructor raises InconclusiveError if the engine refuses the model. A
  batch holds only the fields that the engine has, and the others are reported
  as not compared. `overflow`, if present, holds each state's bits.
  """

  # names that Options.extra may hold: options that MjModel does not have
  EXTRA: tuple[str, ...] = ()
  # whether it can run other models and options, as a recording cannot
  LIVE = True
  # whether its contacts of convex shapes are another algorithm's by design
  own_convex_collider = False

  def __init__(self, mjm: mujoco.MjModel, options: Options) -> None:
    self.mjm = mjm
    self.options = options
    self.device = 'cpu'

  @classmethod
  def devices(cls) -> dict[str, str]:
    """Returns the name of each device, by what --device calls it."""
    return {'cpu': 'cpu'}

  @abc.abstractmethod
  def evaluate(self, states: states_lib.States, step: bool) -> batch.Batch:
    """Runs the forward pass, and one step if asked, from each state."""

  @abc.abstractmethod
  def rollout(self, states: states_lib.States) -> batch.Batch:
    """Steps from the first state, under the driving parts of each row.

    Args:
      states: a row for each step.

    Returns:
      The evolving parts of the state after each step.
    """

  @abc.abstractmethod
  def start(self, states: states_lib.States) -> Run:
    """Returns a run with a world in each state."""

  def twin(self, mjm: mujoco.MjModel) -> 'Backend | None':
    """Returns a backend on `mjm` whose differences are not this one's."""
    del mjm
    return None


def pick_device(name: str | None, devices: Mapping[str, _Device]) -> _Device:
  """Returns the device that --device names, from `cpu`, `cuda:0` and so on."""
  default = 'cuda:0' if 'cuda:0' in devices else 'cpu'
  alias = (name or default).lower().replace('gpu', 'cuda')
  alias = 'cuda:0' if alias == 'cuda' else alias
  if alias not in devices:
    raise errors.unknown('device', name, devices)
  return devices[alias]
