"""What a backend declares that it computes, and whether a record has it all."""

from collections.abc import Iterable, Mapping

import mujoco

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core.record import Record
from mujoco_parity.engines.reference import python_evaluator

CONTACTS, ROWS = 'contacts', 'rows'
STEP = tuple(f'step.{name}' for name in batch.STEPPED)

# For each name in Record.arrays, how many numbers a state has. For the tables
# CONTACTS and ROWS, the least number of columns.
Outputs = Mapping[str, int]


def of(mjm: mujoco.MjModel, names: Iterable[str], step: bool) -> Outputs:
  """Returns the named outputs, with the sizes that MuJoCo gives them.

  Args:
    mjm: the model. Outputs that are empty in it are left out.
    names: as in Outputs.
    step: whether to keep the outputs that only a step gives.
  """
  reference = python_evaluator.Evaluator(mjm)
  known = {
    CONTACTS: batch.TABLES['contact'],
    ROWS: batch.TABLES['efc'],
    'geom_xquat': 4 * mjm.ngeom,
    'site_xquat': 4 * mjm.nsite,
  }
  sizes = {
    name: known.get(name) or reference.size(name.removeprefix('step.'))
    for name in names
    if step or not name.startswith('step.')
  }
  return {name: size for name, size in sizes.items() if size}


def require(declared: Outputs, record: Record, title: str) -> None:
  """Raises InconclusiveError if a record lacks an output, or has it misshapen.

  Args:
    declared: what it must have.
    record: as the backend gave it.
    title: what reports call the backend.
  """
  tables = {CONTACTS: record.contacts, ROWS: record.rows}
  given = {**record.arrays, **tables}
  if missing := [name for name in declared if given.get(name) is None]:
    raise errors.InconclusiveError(
      f'{title} declares that it computes {", ".join(missing)}, '
      'but gave no values'
    )
  for name, size in declared.items():
    shape = given[name].shape  # type: ignore[union-attr]
    if name in tables:
      fits = len(shape) == 3 and shape[0] == len(record) and shape[2] >= size
      wanted = f'({len(record)}, any, {size})'
    else:
      fits, wanted = shape == (len(record), size), f'({len(record)}, {size})'
    if not fits:
      raise errors.InconclusiveError(
        f'{title} gave {name} in the shape {shape}, where {wanted} is needed'
      )
