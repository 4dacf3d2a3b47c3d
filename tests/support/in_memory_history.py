import numpy as np

from somstream.core.table import concatenate_tables, select_current_rows, select_rows


class InMemoryHistory:
    """A minimal `HistoryReader`: the oracle for the store, and sufficient to drive a pipeline."""

    def __init__(self):
        self.tables = {}
        self.rejected = []
        self.totals = {}

    def add_output(self, output):
        for name, table in output.tables.items():
            if table:
                self.tables.setdefault(name, []).append(table)
        self.rejected += output.rejected
        for name, count in output.counts.items():
            self.totals[name] = self.totals.get(name, 0) + count

    def get_results_at(self, times):
        rows = self.get_rows_between("results")
        return rows and select_rows(rows, np.isin(rows["time"], times))

    def get_rows_between(self, table, start=None, end=None, *, stations=()):
        rows = concatenate_tables(self.tables.get(table, []))
        if not rows:
            return {}
        # Otherwise each lookup would concatenate up to a thousand tables again.
        self.tables[table] = [rows]
        rows = select_current_rows(table, rows)
        if stations:
            rows = select_rows(rows, np.isin(rows["station"], list(stations)))
        if start is not None:
            rows = select_rows(rows, rows["time"] >= start)
        return rows if end is None else select_rows(rows, rows["time"] <= end)

    def find_page_boundary(self, table_name, time, row_count, *, reverse=False):
        """Pages are ten times smaller than requested, so that small tests cross page boundaries."""
        days = np.sort(self.get_rows_between(table_name).get("time", time[np.newaxis][:0])).astype("datetime64[D]")
        start_day = time.astype("datetime64[D]")
        days = days[days <= start_day][::-1] if reverse else days[days >= start_day]
        if len(days) <= row_count // 10:
            return None
        day_start = days[row_count // 10].astype("datetime64[us]")
        return day_start if reverse else day_start + np.timedelta64(1, "D") - 1

    def iter_chunks(self, name):
        if rows := self.get_rows_between(name):
            yield rows, 1.0

    def get_counters(self):
        return dict(self.totals)
