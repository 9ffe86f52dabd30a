"""From lives to the rows of the RUL table."""
