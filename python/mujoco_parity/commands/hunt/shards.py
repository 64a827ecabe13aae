"""Joins the folders of a hunt's shards into one, in which a fault is one."""

from collections.abc import Sequence
import pathlib

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.commands.hunt import following
from mujoco_parity.commands.hunt import result as result_lib
from mujoco_parity.commands.hunt import run
from mujoco_parity.commands.hunt import state as state_lib
from mujoco_parity.commands.hunt import tasks
from mujoco_parity.commands.hunt.state import State


def join(
  folder: pathlib.Path, shards: Sequence[str], reports: Sequence[str] = ()
) -> result_lib.Hunt:
  """Writes the faults of all shards into a new folder; it runs no engine.

  Args:
    folder: where to write.
    shards: their folders or state files.
    reports: files that the caller will write afterwards.
  """
  paths = [state_lib.file_of(each) for each in shards]
  states = [state_lib.load(path) for path in paths]
  _require_one_hunt(paths, states)
  if folder.is_dir() and any(folder.iterdir()):
    raise errors.InputError(f'will not write in {folder}: it is not empty')
  settings = states[0].settings | {
    '--shard': ', '.join(each.settings['--shard'] for each in states)
  }
  whole = State(settings, robots=states[0].robots)
  target = tasks.Target(folder, settings['--backend'], settings['--device'])
  with run.own(folder):
    files.require_safe([folder / state_lib.FILE, *reports], paths)
    homes: dict[int, pathlib.Path] = {}  # the folder of each entry
    for path, state in zip(paths, states, strict=True):
      homes |= {id(entry): path.parent for entry in state.entries}
      whole.absorb(state)
    for entry in whole.new:
      names = [entry.name + suffix for suffix in following.SUFFIXES]
      for suffix in ('.xml', '.npz'):
        original = target.original(entry.models[0], suffix)
        names.append(str(original.relative_to(folder)))
      for name in names:
        if (source := homes[id(entry)] / name).exists():
          with files.atomic(folder / name) as file:
            file.write(source.read_bytes())
    whole.save(folder)
  return result_lib.Hunt(target, whole)


def _require_one_hunt(
  paths: Sequence[pathlib.Path], states: Sequence[State]
) -> None:
  """Raises InputError unless a model's number means the same in all of them."""
  done: set[int] = set()
  for path, state in zip(paths, states, strict=True):
    for name, first in states[0].settings.items():
      if name != '--shard' and (own := state.settings.get(name)) != first:
        raise errors.InputError(
          f'{path} was made with {name} {own}, and {paths[0]} with {first}; '
          'only the shards of one hunt can be merged'
        )
    if twice := done & {*state.done}:
      raise errors.InputError(
        f'{path} has model {min(twice)}, as an earlier shard does'
      )
    done |= {*state.done}
