"""Unpacks an LMS's download of submissions into submitted/. Start reading at collector.py."""
