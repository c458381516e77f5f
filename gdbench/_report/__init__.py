"""Summaries, the HTML report and its exports. Everything here reads the tables and runs nothing."""
