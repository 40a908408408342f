"""Exports, tables, plots, the report and the dashboard."""
