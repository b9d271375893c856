"""An exam in a course folder: making, printing and reading its papers and keys."""
