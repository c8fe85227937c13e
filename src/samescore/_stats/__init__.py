"""The kinds of per-sample statistic, and their exact totals."""
