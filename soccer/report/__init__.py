"""The figures, tables and report.html of a result directory, built from its files alone."""
