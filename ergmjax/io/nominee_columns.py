"""Inference of the respondent and nominee columns of a nomination sheet or an adjacency list."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass
from itertools import chain, islice

from pandas.api.types import is_list_like

from ergmjax.io.cells import is_number, is_word, to_text
from ergmjax.io.edge_lists import find_untitled_endpoints
from ergmjax.io.labels import LIST_SEPARATOR, split_labels
from ergmjax.io.options import ParseOptions
from ergmjax.io.table import Table
from ergmjax.io.titles import (
    find_endpoint_titles,
    is_edge_data_title,
    is_endpoint_title,
    is_group_title,
    is_nominee_title,
    strip_rank,
)
from ergmjax.io.two_mode import make_two_mode_error
from ergmjax.runtime.argument_format import format_argument

# The role of a column is inferred from this many of its cells.
SAMPLE_SIZE = 100
# The respondent is sought among this many leading columns, which bounds the time for a wide table.
MAX_RESPONDENT_COLUMN = 30


@dataclass(frozen=True)
class NomineeColumns:
    """A table whose header is decided, and the indices of its columns by role."""

    table: Table
    respondent: int
    nominees: list[int]
    # The nominee columns of relations that were not selected. They are not node attributes.
    unselected: tuple[int, ...] = ()


def find_nominee_columns(table: Table, options: ParseOptions, known: Set[str]) -> NomineeColumns | None:
    """Returns the roles of the columns, or None if `table` does not list nominations. Raises if that is unclear."""
    has_header = _detect_header(table, known)
    decided = table
    if table.is_header_undecided:
        decided = table.without_header() if has_header is False else table.with_header()
    if (table.width < 2 and not options.layout) or not len(decided.cells):
        return None
    sheet = _Sheet(decided, options, known)
    if has_header is None:
        sheet_without_header = _Sheet(table.without_header(), options, known)
        if sheet.has_several_nominees() or sheet_without_header.has_several_nominees() or options.layout:
            raise table.make_header_error("a node", options)
        sheet = sheet_without_header
    columns = sheet.select_titled_columns() if has_header else sheet.select_untitled_columns()
    if columns is None:
        sheet.reject_unresolved_lists()
    return columns


class _Sheet:
    """A table under the hypothesis that it lists nominations."""

    def __init__(self, table: Table, options: ParseOptions, known: Set[str]) -> None:
        self.table, self.options = table, options
        self.endpoints = [table.find_column([title]) or 0 for title in find_endpoint_titles(table.header or []) or ()]
        columns = [c for c in range(table.has_row_numbers(), table.width) if not is_edge_data_title(table.get_title(c))]
        self.respondent = self.endpoints[0] if self.endpoints else self._find_respondent(columns) if table.header else 0
        self.others = [column for column in columns if column != self.respondent]
        respondents = set(table.get_texts(self.respondent)) - {""}
        self.labels, self.has_words = respondents | known, any(map(is_word, respondents))
        self.related = [column for column in self.others if self._could_name_nodes(column, self.labels)]
        # Among numbers, a cell such as "1,5" may be a decimal value.
        self.list_columns = [
            column
            for column in (self.endpoints[1:] or self.others)
            if (self.has_words or column == self.others[0] or table.header) and self._holds_lists(column)
        ]

    def has_several_nominees(self) -> bool:
        return bool(self.list_columns) or len(self.related) > 1

    def select_titled_columns(self) -> NomineeColumns | None:
        table, options, groups = self.table, self.options, self._group_by_title()
        if self.endpoints:
            nominees = next((own for own in groups.values() if self.endpoints[1] in own), self.endpoints[1:])
            is_sheet = len(nominees) > 1 or self.list_columns or options.layout
            return NomineeColumns(table, self.respondent, nominees) if is_sheet else None
        relations = self._find_relations(groups)
        nominees = list(chain.from_iterable(relations.values()))
        selected = self._find_requested_columns(groups)
        if not selected and not options.layout and not self.list_columns and not self._is_sheet(groups, relations):
            return None
        if not selected and len(nominees) == len(relations) > 1 and not (options.relation or options.covariate):
            raise self._make_ambiguity_error(nominees)
        if not selected and relations:
            selected = list(relations.values())[options.select_relation(list(relations))]
        return NomineeColumns(table, self.respondent, selected or self.others, tuple(nominees))

    def select_untitled_columns(self) -> NomineeColumns | None:
        table = self.table
        if self.options.layout or self.list_columns == self.others:
            return NomineeColumns(table, 0, self.others)
        if not table.ragged_error and not self.has_several_nominees():
            if self.has_words and self.related and self.related != [1]:
                raise self._make_endpoint_error(self.related[0])
            return None
        if not table.is_key(0) and (table.ragged_error or not self.has_words):
            return None
        if not self.has_words and not self._could_be_numeric_sheet(self.others):
            return None
        is_certain = self.has_words or (table.ragged_error and table.width > 3)
        if not (is_certain and table.is_key(0) and all(self._compute_overlap([c], self.labels) for c in self.others)):
            raise self._make_ambiguity_error(self.others)
        return NomineeColumns(table, 0, self.others)

    def reject_unresolved_lists(self) -> None:
        """Raises if a cell in an edge list's endpoint columns may hold several names."""
        target_columns = self.endpoints[1:] or self.others[:1]
        sources = set(self.table.get_texts(self.respondent))
        targets = {cell for column in target_columns for cell in set(self.table.get_texts(column))}
        names = sources | targets | self.labels
        sources_have_separator = re.search("[;|]", "".join(sources))
        for cell in sorted((sources ^ targets) - (self.labels - sources)):
            parts = split_labels(cell, names - {cell}) if re.search("[,;|]", cell) and len(names) < 10**4 else []
            has_separator = cell not in self.labels and re.search("[;|]", cell) and not sources_have_separator
            if len(parts) > 1 and (has_separator or sum(part in names for part in parts) > (cell in self.labels)):
                hint = (
                    f"Pass {format_argument('layout', 'nominations')} if so, or list it in the node table if it is a "
                    "label."
                )
                raise ValueError(f"The cell {cell!r} may hold several names. {self.options.format_hint(hint)}")

    def _find_requested_columns(self, groups: dict[str, list[int]]) -> list[int]:
        """Returns the columns whose titles or stems `relation` lists, or none if it lists anything else."""
        relation = self.options.relation
        requested = relation.split(",") if isinstance(relation, str) else relation if is_list_like(relation) else []
        by_title = {self.table.get_title(column).lower(): [column] for column in self.others} | groups
        titles = [to_text(title).lower() for title in requested]
        return (
            sorted({column for title in titles for column in by_title[title]}) if by_title.keys() >= {*titles} else []
        )

    def _is_sheet(self, groups: dict[str, list[int]], relations: dict[str, list[int]]) -> bool:
        """Returns whether titled columns without lists are nominations, and not an edge list with further columns."""
        nominees = list(chain.from_iterable(relations.values()))
        if not nominees:
            stem, respondent_title = next(iter(groups), ""), self.table.get_title(self.respondent)
            if len(groups) == 1 < len(self.others) and is_group_title(stem) and is_endpoint_title(respondent_title):
                raise make_two_mode_error(f"Each row lists a node's {stem}s")
            return False
        if not self.has_words and not any(map(is_nominee_title, relations)):
            if self._could_be_numeric_sheet(nominees):
                raise self._make_ambiguity_error(nominees)
            return False
        if len(nominees) > 1 or {self.respondent, *nominees} == set(find_untitled_endpoints(self.table)):
            return len(nominees) > 1
        if not self.table.is_key(self.respondent):
            raise self._make_endpoint_error(nominees[0])
        return True

    def _find_respondent(self, columns: list[int]) -> int:
        """Returns the column whose values the other columns name most, preferring one with a value for each row."""

        stem_counts = Counter(strip_rank(title.lower()) for title in self.table.header or ())

        def rank_column(column: int) -> tuple[bool, bool, float, bool]:
            labels, title = set(self.table.get_texts(column)) - {""}, self.table.get_title(column)
            others = [other for other in columns[: 2 * MAX_RESPONDENT_COLUMN] if other != column]
            titled = [other for other in others if is_nominee_title(self.table.get_title(other))]
            overlap = self._compute_overlap(titled or others, labels)
            is_eligible = not is_nominee_title(title) and stem_counts[strip_rank(title.lower())] == 1
            return is_eligible, overlap > 0 and self.table.is_key(column), overlap, is_endpoint_title(title)

        candidates = {*columns[:MAX_RESPONDENT_COLUMN], *columns[-1:]}
        return max(sorted(candidates), key=rank_column, default=0)

    def _group_by_title(self) -> dict[str, list[int]]:
        """Groups the columns whose titles differ only in a rank. An untitled column continues a merged title."""
        groups, stem = defaultdict(list), ""
        for column in self.others:
            if title := self.table.get_title(column).lower():
                # A column of lists answers a whole question, so the number in its title is not a rank.
                is_question = column in self.list_columns and not is_nominee_title(title)
                stem = title if is_question else strip_rank(title)
            elif column not in self.related and self.endpoints:
                continue
            groups[stem].append(column)
        return groups

    def _find_relations(self, groups: dict[str, list[int]]) -> dict[str, list[int]]:
        """Returns the groups that may hold nominees."""
        related = {stem: own for stem, own in groups.items() if not set(own).isdisjoint(self.related)}
        has_titled_respondent = is_endpoint_title(self.table.get_title(self.respondent))
        titled = {
            stem: own
            for stem, own in groups.items()
            if (is_nominee_title(stem) and (stem in related or (len(own) > 1 and has_titled_respondent)))
            or not set(own).isdisjoint(self.list_columns)
        }
        if titled and not self.has_words:
            # A single column of small numbers, such as a grade, matches numeric labels by chance.
            related = {stem: own for stem, own in related.items() if len(own) > 1}
        return {stem: own for stem, own in groups.items() if stem in related or stem in titled}

    def _could_name_nodes(self, column: int, labels: Set[str]) -> bool:
        if not self.has_words and not is_nominee_title(self.table.get_title(column)):
            return self._compute_overlap([column], labels) >= 0.5
        return self._compute_overlap([column], labels) > 0

    def _compute_overlap(self, columns: Iterable[int], labels: Set[str]) -> float:
        """Returns the fraction of the distinct names in `columns` that are in `labels`."""
        cells = {cell for c in columns for cell in islice(filter(None, self.table.get_texts(c)), SAMPLE_SIZE)}
        names = {name for cell in cells for name in split_labels(cell, labels)}
        return len(names & labels) / max(len(names), 1)

    def _holds_lists(self, column: int) -> bool:
        """Returns whether some cell of `column` names at least two nodes."""
        texts = filter(LIST_SEPARATOR.search, set(self.table.get_texts(column)))
        is_titled = is_nominee_title(self.table.get_title(column)) or column in self.others[:1] + self.endpoints
        cells = (cell for cell in texts if is_titled or not re.fullmatch(r"\d+,\d+", cell))
        return any(sum(name in self.labels for name in split_labels(cell, self.labels)) > 1 for cell in cells)

    def _could_be_numeric_sheet(self, nominees: list[int]) -> bool:
        """Returns whether the numbers after the second column can be nominees, and not only the values of edges."""
        table, options = self.table, self.options
        if options.threshold is not None or options.value_column or len(table.cells) < 3 or len(nominees) < 2:
            return False
        if not table.is_key(self.respondent) or (
            len(nominees) == 2 and all(is_endpoint_title(table.get_title(c)) for c in nominees)
        ):
            return False
        values = {cell for column in nominees[1:] for cell in set(table.get_texts(column))}
        return bool(table.ragged_error) or not values <= {"0", "1", ""}

    def _make_endpoint_error(self, target: int) -> ValueError:
        return ValueError(
            f"Columns {self.respondent + 1} and {target + 1} name the same nodes. If they are the endpoints of edges, "
            "give them the titles source and target."
        )

    def _make_ambiguity_error(self, nominees: list[int]) -> ValueError:
        if titles := list(filter(None, map(self.table.get_title, nominees))):
            hint = (
                f"If they hold one relation, pass {format_argument('relation', titles)}; else list only those that do."
            )
        else:
            hint = (
                f"Pass {format_argument('layout', 'nominations')} if each row is a node followed by all of its alters."
            )
        if self.table.ragged_error:
            hint += f" If not: {self.table.ragged_error}"
        else:
            hint += " If it is an edge list, give two columns the titles source and target, and any values weight."
        return ValueError(
            "Several columns seem to name each row's alters, as in a nomination sheet or an adjacency list. "
            + self.options.format_hint(hint)
        )


def _detect_header(table: Table, known: Set[str]) -> bool | None:
    """Returns whether the first row of a nomination sheet is a header, or None if that cannot be determined."""
    if not table.is_header_undecided:
        return table.header is not None
    first_row, body = table.get_first_row(), table.with_header()
    columns = [set(body.get_texts(column)) for column in range(min(table.width, MAX_RESPONDENT_COLUMN))]
    cells = set().union(*columns, known) - {""}
    if find_endpoint_titles(first_row) or (
        is_endpoint_title(first_row[0]) and first_row[0].isalpha() and first_row[0] not in cells
    ):
        return True
    if body.has_row_numbers() or (is_word(first_row[0]) and len(columns[0]) > 1 and all(map(is_number, columns[0]))):
        return True
    names = {name for cell in first_row for name in split_labels(cell, cells)}
    if not any(map(is_word, first_row)) or not names.isdisjoint(cells):
        return False
    has_titles = any(
        is_nominee_title(cell) or is_edge_data_title(cell) or re.match(r"Q\d|.*\?", cell) for cell in first_row
    )
    is_above_numbers = any(
        is_word(cell) and not any(map(is_word, own)) and any(own) for cell, own in zip(first_row, columns, strict=False)
    )
    return True if has_titles or is_above_numbers or first_row[0].lower() in ("", "ego") else None
