"""Parsers of single cells: numbers, amounts and timestamps."""
