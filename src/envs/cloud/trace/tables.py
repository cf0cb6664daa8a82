"""Reads the columns of a CSV file as people and spreadsheets save it."""

import csv
import io
import os
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from envs.batch import Bools, Ints
from envs.errors import ConfigError, require

MOST_BYTES = 64 << 20
_SEPARATORS = ",;\t"
_HEADER_WITHIN = 50  # rows
_WHOLE = re.compile(r"(\d{1,15})([.,]00?)?", re.ASCII)  # 1.000 could be one or a thousand


class Table:
    """The rows under a header that has the `required` columns, in any order and letter case."""

    def __init__(self, name: str, required: Collection[str], *, most: int) -> None:
        self.name, path = name, Path(os.path.expanduser(name))  # noqa: PTH111 (Path's can raise)
        try:
            require(path.is_file(), f"there is no file {name!r}")
            require(path.stat().st_size <= MOST_BYTES, f"{name} is over {MOST_BYTES >> 20} MiB")
            self._header, rows = self._below_header(path.read_text("utf-8-sig"), required)
            self._rows = list(islice(rows, most + 1))
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"cannot read {name} as CSV in UTF-8: {error}") from None
        require(self._rows, f"{name} has no rows under its header")
        require(len(self._rows) <= most, f"{name} has over {most:,} rows")
        width = len(self._header)
        self.check(
            np.array([not any(cells[width:]) for _, cells in self._rows]),
            "it has more cells than the header",
        )

    def text(self, column: str) -> list[str]:
        """Each row's cell, which is empty where the row or the file lacks it."""
        require(self._header.count(column) < 2, f"{self.name} has two columns named {column}")
        place = self._header.index(column) if column in self._header else None
        return [x[place] if place is not None and place < len(x) else "" for _, x in self._rows]

    def numbers(self, column: str, empty: Ints | None = None) -> Ints:
        """Each row's whole number. `empty` stands in for cells that may be."""
        values = []
        for index, cell in enumerate(self.text(column)):
            if found := _WHOLE.fullmatch(cell):
                values.append(int(found[1]))
            elif empty is not None and not cell:
                values.append(empty[index])
            else:
                cause = f"{column} must be a whole number in plain digits, not {cell[:40]!r}"
                raise self._error(index, cause)
        return np.array(values, np.int64)

    def check(self, is_sound: Bools, cause: str) -> None:
        """Refuse the first row that is not."""
        if not is_sound.all():
            raise self._error(int(is_sound.argmin()), cause)

    def _error(self, index: int, cause: str) -> ConfigError:
        return ConfigError(f"{self.name}, row {self._rows[index][0]}: {cause}")

    def _below_header(
        self, text: str, required: Collection[str]
    ) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
        lacking, errors = list(required), []
        for separator in _SEPARATORS:
            rows = self._read(text, separator)
            try:
                for _, cells in islice(rows, _HEADER_WITHIN):
                    header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
                    lacking = min(lacking, [x for x in required if x not in header], key=len)
                    if not lacking:
                        return header, rows
            except ConfigError as error:  # quotes make no sense with the wrong separator
                errors.append(error)
        if len(errors) == len(_SEPARATORS) and lacking == list(required):
            raise errors[0]
        raise ConfigError(f"{self.name} has no column named {' or '.join(lacking)}")

    def _read(self, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not blank, with their numbers."""
        reader = csv.reader(
            io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True
        )
        number = 0
        try:
            for number, row in enumerate(reader, 1):
                if any(cells := [cell.strip() for cell in row]):
                    yield number, cells
        except csv.Error as error:
            raise ConfigError(f"{self.name}, row {number + 1}: see its quotes ({error})") from None
