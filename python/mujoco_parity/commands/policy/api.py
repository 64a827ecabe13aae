"""The public function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mujoco_parity import files
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.policy import options as options_lib
from mujoco_parity.commands.policy import run
from mujoco_parity.io import models
from mujoco_parity.report import envelope


def compare_policy(
  model: Any,
  policy: Callable[..., Any] | files.PathLike,
  *,
  metrics: Mapping[str, Callable[..., Any]] | str | None = None,
  episodes: int | None = None,
  steps: int | None = None,
  decimation: int | None = None,
  backend: str | Sequence[str] | None = None,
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
  explain: bool = True,
  time_limit: float | None = None,
) -> envelope.Report:
  """Runs a policy in closed loop on a backend and on MuJoCo, and compares.

  A task brings its own observations, rewards and terminations. For a model they
  are your functions, which are called with `worlds`: its attributes are the
  arrays of mjData, with a row a world.

  For each engine's run, a class is instantiated, an object is `reset()` or else
  given copies of its first attributes, and `FILE.py:NAME` is loaded again.

  Args:
    model: a task: an environment of Playground or mjlab, playground:NAME,
      mjlab:NAME or FILE.py:NAME. Or a model: the path of an MJCF, URDF or .mjb
      file, an MjModel or an MjSpec.
    policy: for a task, the path of a checkpoint, or a function from a batch of
      observations to actions. For a model, one from `worlds` to the controls.
    metrics: for a model, functions by name that return a number a world. Each
      is averaged over the steps of an episode.
    episodes: the most to run on each engine; fewer if the answer is clear.
    steps: how often the policy acts in an episode.
    decimation: for a model, for how many steps of physics the controls hold.
    backend: one name or several, such as 'warp' and 'mjx'. By default it is the
      one that the task trains on, or MJWarp for a model.
    backend_model: a variant of the model, for the backend to run.
    terminate: for a model, returns whether each world's episode ends. It adds
      the metrics `terminated` and `duration`.
    summed: for a model, the metrics to sum over an episode instead.
    margin: the gap that does not matter, in a metric's units or as a text such
      as '5%'; for all metrics, or by name. Without it, any gap that is shown to
      be more than rounding differs.
    confidence: with which all intervals of a backend hold together.
    noise: for a model, added to the hinges and the velocities of each start.
    keyframe: for a model, around which episodes start; by default the first.
    states: for a model, to start from instead, as for `check`. Those of a
      Recorder bring each world's own model.
    seed: of all that is random in the episodes, and of `worlds.rng`.
    override: NAME=VALUE changes for both sides, such as 'opt.iterations=100'.
    device: 'cpu' or 'cuda:N'; by default a GPU, if there is one.
    nconmax: room for contacts a world, which then never grows.
    njmax: room for constraint rows a world, likewise.
    shadow: 'auto', 'native' or 'emulated'.
    explain: whether to look for the stage, the cause and a remedy of a gap.
    time_limit: seconds after which that search ends. A task that is given
      neither `episodes` nor `steps` has one by default.

  Returns:
    The report, with one result for each backend. `extra['policy']` of a result
    has its figures.

  Raises:
    InputError: if an argument cannot be used, or a function of yours fails.
  """
  options = options_lib.Options(
    episodes,
    steps,
    decimation,
    noise,
    confidence,
    options_lib.margins(margin),
    summed.split(',') if isinstance(summed, str) else summed,
    explain,
    time_limit,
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
  return run.compare(
    run.Inputs(model, policy, metrics, terminate, backend, request, options)
  )
