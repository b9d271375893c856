"""Lists of launches and waits that take little memory, since an audit may hold millions."""

from __future__ import annotations

import operator
from abc import abstractmethod
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar, TypeVar, overload

from hostwait.trace.records import Cause, Launch, Wait

_Record = TypeVar("_Record")


class _Packed(Sequence[_Record]):
    """Stores each record as its times and a "head": its other fields, which records share."""

    _TIMES: ClassVar[int]  # The number of times in each record.
    catch_up: Callable[[], None] | None = None  # Appends the records that are still pending.

    def __init__(self, records: Iterable[_Record] = ()) -> None:
        self._heads: list[tuple] = []
        self._head_numbers: dict[tuple, int] = {}
        self._numbers = array("I")
        self._times = array("d")
        for record in records:
            self.append(record)

    @abstractmethod
    def append(self, record: _Record) -> None: ...

    @abstractmethod
    def _unpack(self, head: tuple, times: Sequence[float]) -> _Record: ...

    def pack(self, head: tuple, times: tuple[float, ...]) -> None:
        """A faster `append`, which takes a record already split into its head and its times."""
        number = self._head_numbers.get(head)
        if number is None:
            number = self._head_numbers[head] = len(self._heads)
            self._heads.append(head)
        self._times.extend(times)
        self._numbers.append(number)

    def __len__(self) -> int:
        if self.catch_up is not None:
            self.catch_up()
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> _Record: ...

    @overload
    def __getitem__(self, index: slice) -> list[_Record]: ...

    def __getitem__(self, index: int | slice) -> _Record | list[_Record]:
        chosen = range(len(self))[index]
        return self._at(chosen) if isinstance(chosen, int) else list(map(self._at, chosen))

    def _at(self, index: int) -> _Record:
        first = self._TIMES * index
        times = self._times[first : first + self._TIMES]
        return self._unpack(self._heads[self._numbers[index]], times)

    def __iter__(self) -> Iterator[_Record]:
        return map(self._at, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | _Packed):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return repr(list(self))


class Launches(_Packed[Launch]):
    _TIMES = 4

    def append(self, record: Launch | tuple) -> None:
        self.pack(record[:4], record[4:])

    def _unpack(self, head: tuple, times: Sequence[float]) -> Launch:
        return Launch._make((*head, *times))

    @property
    def starts(self) -> array[float]:
        return self._times[2 : 4 * len(self) : 4]

    @property
    def ends(self) -> array[float]:
        return self._times[3 : 4 * len(self) : 4]


class Waits(_Packed[Wait]):
    _TIMES = 2

    def append(self, record: Wait) -> None:
        self.pack(record.cause, (record.start, record.end))

    def _unpack(self, head: tuple, times: Sequence[float]) -> Wait:
        return Wait.of(head, times[0], times[1])

    def tally(self) -> Counter[Cause]:
        counts = Counter(self._numbers).items()
        return Counter({Cause._make(self._heads[number]): count for number, count in counts})

    def sort(self, *, key: Callable[[Wait], float]) -> None:
        vars(self).update(vars(Waits(sorted(self, key=key))))
