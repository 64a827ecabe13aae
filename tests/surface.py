"""Lists what a user's program or command line can rely on."""

import dataclasses
import inspect
import re

import mujoco_parity
from tests import fixture

# These defaults are now None, which stands for a task's or a report's own
# value, and else for the old default.
_NOW_NONE = r'(align|reduce|compare_policy): \w+ (backend|decimation) '


def _callable(name, function):
  parameters = inspect.signature(function).parameters.values()
  return [
    f'{name}: {each.kind.name.lower()} {each.name}'
    + f' at {place}' * (each.kind == each.POSITIONAL_OR_KEYWORD)
    + f' = {each.default!r}' * (each.default is not each.empty)
    for place, each in enumerate(parameters)
  ]


def _python():
  found = []
  for name in mujoco_parity.__all__:
    value = getattr(mujoco_parity, name)
    found.append(name)
    if inspect.isfunction(value):
      found += _callable(name, value)
    elif inspect.isclass(value) and not issubclass(value, Exception):
      found += _callable(name, value)
      for member in (each for each in vars(value) if each[0] != '_'):
        found.append(f'{name}.{member}')
        if inspect.isfunction(method := getattr(value, member)):
          found += _callable(f'{name}.{member}', method)
  return found


def _attributes(name, value):
  """Yields the attributes of a report, and of all that it holds."""
  if isinstance(value, tuple) and value:
    yield from _attributes(name, value[0])
  elif dataclasses.is_dataclass(value):
    for field in dataclasses.fields(value):
      if not field.name.startswith('_'):
        yield (path := f'{name}.{field.name}')
        yield from _attributes(path, getattr(value, field.name))


def _flags():
  commands = re.findall(r'^  (\w+)  ', fixture.cli('--help').out, re.MULTILINE)
  return commands + [
    f'{command} {flag}'
    for command in commands
    for flag in re.findall(
      r'^  (--\w+)$', fixture.cli(command, '--help').out, re.MULTILINE
    )
  ]


def listed(report):
  """Returns a line for each promise, given a report with a finding."""
  return [*_python(), *_attributes('report', report), *_flags()]


def broken(promised, offered):
  """Returns the promised lines that are no longer kept.

  A required argument may become optional.
  """
  optional = {line.partition(' = ')[0] for line in offered}
  return [
    line
    for line in promised
    if line not in {*offered, *optional}
    and not (
      re.match(_NOW_NONE, line)
      and f'{line.partition(" = ")[0]} = None' in offered
    )
  ]
