"""An empty replacement for the real package, used in every process that the tests start.

jsonschema imports the real one if it can, and that builds a grammar of IRIs that no test needs.
Over the suite's many Jupyter servers and commands, that takes more than a minute.
"""

raise ImportError("left out of the tests")
