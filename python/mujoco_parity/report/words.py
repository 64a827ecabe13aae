"""Counts, lists and numbers, as sentences and tables have them."""

from collections.abc import Sequence

NONE = '-'
_MOST_NAMES = 4


def count(number: int, noun: str, plural: str | None = None) -> str:
  """Returns a number with its noun, such as "1 state" or "4,096 worlds"."""
  return f'{number:,} {noun if number == 1 else plural or noun + "s"}'


def some(
  names: Sequence[str], separator: str = ', ', most: int = _MOST_NAMES
) -> str:
  """Returns the first few names, and how many more there are."""
  listed = separator.join(names[:most])
  return (
    listed if len(names) <= most else f'{listed} and {len(names) - most} more'
  )


def sentence(text: str) -> str:
  """Returns a clause with a full stop, and a capital unless a name leads."""
  first = text.partition(' ')[0]
  if first.isalpha() and first.islower():
    text = text[0].upper() + text[1:]
  return text if text.endswith('.') else f'{text}.'


def number(value: float | None, scale: float = 1) -> str:
  """Returns three significant digits, with no exponent for large values."""
  if value is None:
    return NONE
  value *= scale
  return f'{value:,.0f}' if abs(value) >= 999.5 else f'{value:.3g}'


def milliseconds(seconds: float, first: float | None) -> str:
  """Returns a time, and its ratio to another if there is one."""
  return number(seconds, 1e3) + _ratio(seconds, first)


def mebibytes(size: int | None, first: int | None = None) -> str:
  """Returns a size, and its ratio to another if there is one."""
  return NONE if size is None else number(size, 2**-20) + _ratio(size, first)


def _ratio(value: float, first: float | None) -> str:
  return f' ({value / first:.2f}x)' if first else ''
