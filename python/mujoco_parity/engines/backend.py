"""What an engine under test must offer."""

import abc
from collections.abc import Iterable, Iterator, Mapping
import contextlib
import dataclasses
import traceback
import types
from typing import NamedTuple, TypeVar

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Peak
from mujoco_parity.core.record import Record
from mujoco_parity.core.record import Trajectory
from mujoco_parity.engines import interface
from mujoco_parity.engines import outputs as outputs_lib
from mujoco_parity.engines.colliders import Ways
from mujoco_parity.engines.simulation import Simulation

_Device = TypeVar('_Device')
Output = TypeVar('Output', Record, interface.Rollouts)
_OURS = __name__.partition('.')[0]


class NotRecordedError(errors.InconclusiveError):
  """A recording was asked for states that it does not hold."""


class Traits(NamedTuple):
  """How an engine is known to behave.

  The tests of causes look at these traits, and never at the engine's name.

  Attributes:
    title: what reports call it.
    always_warm_starts: whether its solver starts from qacc_warmstart even if
      qacc_smooth is cheaper.
    least_tolerance: the least opt.tolerance that it uses. The backend's own
      option `tolerance` can set a lower one.
    convex_search: whether it has MuJoCo's convex collider, and gives it pairs
      of boxes too.
    in_float64: the backend that runs the same code in float64.
    float64_remedy: how a user runs the engine in float64.
    full_precision: options that keep a GPU from rounding more than float32.
    full_precision_remedy: how a user sets those options.
    sums_masses: whether its centers of mass ignore body_subtreemass.
    ignores_bounds: whether it finds contacts without geom_rbound and geom_aabb.
    other_kernels_on_gpu: whether a GPU runs other code than a CPU.
    colliders: how its contacts are known to depart from MuJoCo's.
  """

  title: str = 'the backend'
  always_warm_starts: bool = False
  least_tolerance: float = 0.0
  convex_search: bool = False
  in_float64: str | None = None
  float64_remedy: str = ''
  full_precision: Mapping[str, str] | None = None
  full_precision_remedy: str = ''
  sums_masses: bool = False
  ignores_bounds: bool = False
  other_kernels_on_gpu: bool = False
  colliders: Ways = types.MappingProxyType({})


@dataclasses.dataclass(frozen=True)
class Options:
  """How to run a backend."""

  peak: Peak = Peak()
  device: str | None = None  # by default a GPU, if there is one
  nconmax: int | None = None  # the user's capacities, which never grow
  njmax: int | None = None
  extra: Mapping[str, str] = dataclasses.field(default_factory=dict)
  simulation: Simulation | None = None  # the user's own, to run as it is
  worlds: int | None = None  # in the user's batch
  steps: bool = False  # whether to get ready for steps, not only forward passes
  captures: bool = False  # whether a CPU too may replay a long run from a graph


class Backend(abc.ABC):
  """One model on one engine.

  The constructor raises InconclusiveError if the engine refuses the model.
  """

  TRAITS = Traits()
  # the names that Options.extra may hold: options that MjModel does not have
  EXTRA: tuple[str, ...] = ()
  # whether it can run other models and options; a recording cannot
  LIVE = True
  # whether it collides convex shapes by another algorithm than MuJoCo, by
  # design
  own_convex_collider = False
  # whether it gives each state the parameters of its world
  WORLDS = False
  # whether `trace` raises every exception that a step can
  TRACES = False
  # the smallest batch for which it runs the same kernels as in training
  large_batch = 0

  def __init__(self, mjm: mujoco.MjModel, options: Options) -> None:
    self.mjm = mjm
    self.options = options
    self.device = 'cpu'
    self._declared: dict[bool, outputs_lib.Outputs] = {}

  @classmethod
  def devices(cls) -> dict[str, str]:
    """Returns the name of each device, by what --device calls it."""
    return {'cpu': 'cpu'}

  @classmethod
  def option_line(cls, name: str, text: str) -> str:
    """Returns the Python line that sets an option of EXTRA on a model `m`."""
    return f'# give {cls.TRAITS.title} the option {name}={text}'

  def trace(self, states: states_lib.States) -> None:  # noqa: B027
    """Raises any error of a step that shows without compiling the step."""

  def affordable(self, states: states_lib.States, step: bool) -> int | None:
    """Returns how many such states run in about a minute; None if no limit.

    The cost is counted and not timed, so that a check gives the same result on
    a busy machine.

    Args:
      states: the states that it would be given.
      step: whether it would integrate them too.
    """
    del states, step
    return None

  def silence(self) -> None:  # noqa: B027
    """Keeps later runs from printing, since printing would be timed too."""

  def output_names(self) -> Iterable[str]:
    """Returns the names of what `evaluate` gives; see outputs.Outputs."""
    return 'step.qpos', 'step.qvel'

  def outputs(self, step: bool) -> outputs_lib.Outputs:
    """Returns what each of its records must have, with a step or without."""
    if step not in self._declared:
      self._declared[step] = outputs_lib.of(self.mjm, self.output_names(), step)
    return self._declared[step]

  @abc.abstractmethod
  def evaluate(self, states: states_lib.States, step: bool) -> Record:
    """Runs the forward pass, and one step if asked, from each state."""

  def evaluate_some(
    self, states: states_lib.States, step: bool, rows: np.ndarray
  ) -> Record:
    """Runs all states as one batch, and returns the record of `rows`."""
    return self.evaluate(states, step).take(rows)

  @abc.abstractmethod
  def start(self, states: states_lib.States) -> interface.Engine:
    """Returns a batch with a world in each state."""

  def rollouts(self, plan: interface.Plan) -> interface.Rollouts:
    """Steps all worlds of a plan as one batch."""
    return self.start(plan.starts).follow(plan)

  def rollout(self, rows: states_lib.States) -> Trajectory:
    """Steps one world from the first row, under each row's driving parts."""
    return self.rollouts(interface.Plan.of(rows)).world(0)

  def can_run(self, states: states_lib.States) -> np.ndarray:
    """Returns a mask of the states that `evaluate` can be given."""
    return np.ones(len(states), bool)

  def same_source_in_float64(self, mjm: mujoco.MjModel) -> 'Backend | None':
    """Returns this engine's float64 build on `mjm`, if there is one.

    A difference that the float64 build shows too is not blamed on this backend.
    """
    del mjm
    return None


def require_declared(engine: Backend, record: Record, step: bool) -> None:
  """Raises InconclusiveError unless a record has all that was declared."""
  outputs_lib.require(engine.outputs(step), record, engine.TRAITS.title)


@contextlib.contextmanager
def refusing(title: str, *packages: str) -> Iterator[None]:
  """Turns an engine's own error into an inconclusive result, with its place.

  An error is the engine's if it arose within a call into one of its packages.
  An error in our code, or in a library that we called, is our bug and is raised
  as it is.

  Args:
    title: what reports call the engine.
    *packages: the modules that it consists of.

  Yields:
    Nothing.
  """
  try:
    yield
  except (errors.InputError, errors.InconclusiveError):
    raise
  except Exception as error:
    if shortage := errors.shortage(error):
      raise errors.InconclusiveError(shortage) from error
    if not (place := _place_within(error, packages)):
      raise
    what = f'raised {type(error).__name__} in {place}'
    if isinstance(error, ValueError | NotImplementedError):
      what = 'refuses the model'
    message = f'{title} {what}: {errors.one_line(error)}'
    raise errors.InconclusiveError(message) from error


def _place_within(error: Exception, packages: tuple[str, ...]) -> str | None:
  """Returns the engine's innermost frame below our innermost, if any."""
  place = None
  for frame, line in traceback.walk_tb(error.__traceback__):
    module = f'{frame.f_globals.get("__name__")}.'
    if '__tracebackhide__' in frame.f_code.co_varnames:
      continue  # our wrapper, which only forwards the engine's call
    if module.startswith(f'{_OURS}.'):
      place = None
    elif module.startswith(tuple(f'{package}.' for package in packages)):
      place = f'{module}{frame.f_code.co_name}, line {line}'
  return place


def pick_device(name: str | None, devices: Mapping[str, _Device]) -> _Device:
  """Returns the device that --device names, from `cpu`, `cuda:0` and so on."""
  default = 'cuda:0' if 'cuda:0' in devices else 'cpu'
  alias = (name or default).lower().replace('gpu', 'cuda')
  alias = 'cuda:0' if alias == 'cuda' else alias
  if alias not in devices:
    raise errors.unknown('device', name, devices)
  return devices[alias]
