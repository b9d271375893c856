"""An audit's report, for a terminal, a browser or JSON. Start with audit_report.py."""
