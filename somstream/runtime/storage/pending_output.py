"""Pipeline output that is in memory until a commit stores it."""

from collections import Counter

from somstream.core.pipeline import PipelineOutput, RejectedInput
from somstream.core.table import Table, concatenate_tables, get_row_count

_MAX_FRAGMENT_COUNT = 32

# Rejected input with its arrival time in Unix seconds, which is None for input from a file.
TimedRejection = tuple[float | None, RejectedInput]


class PendingOutput:
    def __init__(self) -> None:
        self.rejections: list[TimedRejection] = []
        self.counts: Counter[str] = Counter(rejected=0)
        # Rows of all tables, and rejections.
        self.row_count = 0
        self._fragments_by_table: dict[str, list[Table]] = {}

    def add_output(self, output: PipelineOutput, arrival_time: float | None) -> None:
        for table_name, table in output.tables.items():
            row_count = get_row_count(table)
            # An empty table is kept once, so that its columns are recorded.
            if row_count or (table and table_name not in self._fragments_by_table):
                fragments = self._fragments_by_table.setdefault(table_name, [])
                fragments.append(table)
                self.row_count += row_count
                # Concatenating one second of single-row tables in one call would stall the commit.
                if len(fragments) >= _MAX_FRAGMENT_COUNT:
                    self.merge_table(table_name)
        self.rejections += [(arrival_time, rejection) for rejection in output.rejected]
        self.row_count += len(output.rejected)
        self.counts.update(output.counts)
        self.counts["rejected"] = len(self.rejections)

    def get_table_names(self) -> list[str]:
        return list(self._fragments_by_table)

    def merge_table(self, table_name: str) -> Table:
        """Concatenate a table's fragments in place, and return the result."""
        if table_name not in self._fragments_by_table:
            return {}
        table = concatenate_tables(self._fragments_by_table[table_name])
        self._fragments_by_table[table_name] = [table]
        return table
