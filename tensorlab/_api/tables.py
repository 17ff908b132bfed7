"""Writing the tables that calls return."""

import pandas as pd

from tensorlab._formats.files import PathLike


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table as `.csv`, `.xlsx`, `.parquet` or `.json`, as Export and `-o` do.

    Unlike pandas' own writers, it keeps a name such as `=1+1` from becoming a formula in a
    spreadsheet, and writes small scales to JSON in full.

    >>> tl.write_table(tl.sample().stats(), "stats.csv")
    """
    from tensorlab._formats.tables import export_table

    export_table(table, path)
