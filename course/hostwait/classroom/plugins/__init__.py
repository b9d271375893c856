"""The classes through which nbgrader's own commands and Formgrader call hostwait."""
