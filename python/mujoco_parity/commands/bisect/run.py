"""Judges as few releases as it takes to date each change of the findings."""

from collections.abc import Iterator, Sequence
import itertools
import os
import pathlib
import tempfile

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands.bisect import child
from mujoco_parity.commands.bisect import environments
from mujoco_parity.commands.bisect import releases
from mujoco_parity.commands.bisect import result as result_lib
from mujoco_parity.commands.bisect import runs as runs_lib
from mujoco_parity.commands.bisect import search
from mujoco_parity.commands.bisect import sides as sides_lib
from mujoco_parity.commands.check import checking
from mujoco_parity.core import results
from mujoco_parity.engines import installs


def bisect(
  model: str,
  backend: str,
  request: checking.Request,
  versions: Sequence[str],
  every: bool,
) -> result_lib.Bisection:
  """Returns the changes between two versions; `every` runs all in between."""
  package, (old, new) = releases.package(backend), releases.ends(versions)
  # the model is not loaded here, since this MuJoCo may be one that cannot
  for path in (model, request.backend_model, request.states, request.ctrl):
    if isinstance(path, str) and not os.path.isfile(path):
      raise errors.InputError(f'cannot load {path}: no such file')
  uv = environments.Environments()
  with progress.task(f'listing the releases of {package}'):
    listed = releases.between(uv, package, old, new)
  absent = releases.absent(package, listed, (old, new))
  if not listed:
    raise errors.InputError('; '.join(f'{k}: {v}' for k, v in absent.items()))

  with tempfile.TemporaryDirectory(prefix='mujoco-parity-') as folder:
    runs = runs_lib.Runs(uv, model, backend, request, pathlib.Path(folder))
    own = installs.installed(package)
    first = [i for i, each in enumerate(listed) if every or each == own]
    found = _search(runs, listed, first, every)
    judged = {
      k: v for k, v in found.items() if not isinstance(v, child.Failure)
    }
    changes = tuple(_changes(sides_lib.Sides(runs, judged), listed, judged))

  skipped = absent | {
    k: v.reason for k, v in found.items() if isinstance(v, child.Failure)
  }
  ordered = sorted([*listed, *absent], key=releases.order)
  skipped = {each: skipped[each] for each in ordered if each in skipped}
  return result_lib.Bisection(
    model, backend, package, tuple(ordered), judged, skipped, changes
  )


def _search(
  runs: runs_lib.Runs, listed: Sequence[str], first: Sequence[int], every: bool
) -> dict[str, result_lib.Checked | child.Failure]:
  """Returns what each release that was tried gave, the oldest first."""
  found: dict[str, result_lib.Checked | child.Failure] = {}

  def judge(place: int) -> frozenset[str] | None:
    each = runs.plain(release := listed[place])
    if isinstance(each, result_lib.Checked):
      if each.result.verdict != results.INCONCLUSIVE:
        found[release] = each
        progress.LOGGER.info('%s: %s', release, each.result.verdict)
        return frozenset(each.findings)
      each = child.Failure(f'inconclusive: {each.result.reason}')
    # a mistyped keyframe must not install every release
    alike = len(found) == 1 and each in found.values()
    if each.bad_input and alike and not every:
      raise errors.InputError(each.reason)
    found[release] = each
    progress.LOGGER.info('%s: skipped', release)
    return None

  search.run(len(listed), judge, first)
  return {each: found[each] for each in listed if each in found}


def _changes(
  sides: sides_lib.Sides,
  listed: list[str],
  judged: dict[str, result_lib.Checked],
) -> Iterator[result_lib.Change]:
  for old, new in itertools.pairwise(judged):
    shifts = tuple(
      result_lib.Shift(finding, shows == new, *sides.of(finding, shows, lacks))
      for shows, lacks in ((old, new), (new, old))
      for finding in judged[shows].findings
      if finding not in judged[lacks].findings
    )
    if shifts:
      between = listed[listed.index(old) + 1 : listed.index(new)]
      verdict = judged[new].result.verdict
      yield result_lib.Change(old, new, verdict, shifts, tuple(between))
