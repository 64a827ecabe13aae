"""The public function."""

from collections.abc import Callable, Mapping, Sequence
import dataclasses
from typing import Any

from mujoco_parity.commands.check import api
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.policy import functions
from mujoco_parity.commands.policy import options as options_lib
from mujoco_parity.commands.policy import run
from mujoco_parity.commands.policy import text
from mujoco_parity.engines import registry
from mujoco_parity.engines import table
from mujoco_parity.io import models
from mujoco_parity.report import envelope


@dataclasses.dataclass(frozen=True)
class _Report(envelope.Report):
  """Prints as the command does."""

  _text: str = dataclasses.field(repr=False)

  def __str__(self) -> str:
    return self._text


def compare_policy(
  model: models.Source,
  policy: Callable[..., Any] | str,
  *,
  metrics: Mapping[str, Callable[..., Any]] | str,
  episodes: int,
  steps: int,
  decimation: int = 1,
  backend: str | Sequence[str] = table.DEFAULT,
  backend_model: models.Source | None = None,
  terminate: Callable[..., Any] | str | None = None,
  summed: str | Sequence[str] = (),
  margin: float | str | Mapping[str, float | str] | None = None,
  confidence: float = 0.95,
  noise: float | None = None,
  keyframe: int | str | None = None,
  states: Any = None,
  seed: int = 0,
  override: str | Sequence[str] = (),
  device: str | None = None,
  nconmax: int | None = None,
  njmax: int | None = None,
  shadow: str = 'auto',
) -> envelope.Report:
  """Runs a policy in closed loop on MuJoCo and on a backend, and compares.

  Each function is called with `worlds`, whose attributes are the arrays of
  mjData with a row a world. For each engine's run, a class is instantiated, an
  object is `reset()` or else given copies of its first attributes, and a text
  `FILE.py:NAME` is loaded again.

  Args:
    model: the path of an MJCF, URDF or .mjb file, an MjModel or an MjSpec.
    policy: returns the controls, a row a world.
    metrics: by name, functions that return a number a world. Each is averaged
      over the steps of an episode.
    episodes: how many to run on each engine, each in a world of its own.
    steps: how often the policy acts in an episode.
    decimation: for how many steps of physics its controls are held.
    backend: one name or several, such as 'warp' and 'mjx'.
    backend_model: a variant of the model, for the backend to run.
    terminate: returns whether each world's episode ends. It adds the metrics
      `terminated` and `duration`.
    summed: the metrics to sum over an episode instead, such as a reward.
    margin: the difference that does not matter, in a metric's units or as a
      text such as '5%'; for all metrics, or by name.
    confidence: with which all intervals of a backend hold together.
    noise: added to the hinges and the velocities of each start.
    keyframe: around which the episodes start; by default the first.
    states: to start from instead, as for `check`. Those of a Recorder bring
      each world's own model.
    seed: of the starts, and of `worlds.rng`.
    override: NAME=VALUE changes for both sides, such as 'opt.iterations=100'.
    device: 'cpu' or 'cuda:N'; by default a GPU, if there is one.
    nconmax: room for contacts a world, which then never grows.
    njmax: room for constraint rows a world, likewise.
    shadow: 'auto', 'native' or 'emulated'.

  Returns:
    The report, with one result for each backend. `extra['policy']` of a result
    has its figures.

  Raises:
    InputError: if a model or option cannot be used, or a function fails.
  """
  names = api.backend_names(backend)
  options = options_lib.Options(
    episodes,
    steps,
    decimation,
    noise,
    confidence,
    options_lib.margins(margin),
    summed.split(',') if isinstance(summed, str) else summed,
  )
  request = checking.Request(
    keyframe=keyframe,
    seed=seed,
    device=device,
    states=states,
    override=[override] if isinstance(override, str) else override,
    backend_model=backend_model,
    nconmax=nconmax,
    njmax=njmax,
    shadow=shadow,
  )
  given = functions.Given(policy, metrics, terminate)
  found = run.compare(model, request, given, options, names)
  published = tuple(each.published() for each in found)
  return _Report(registry.versions(), published, text.render(found))
