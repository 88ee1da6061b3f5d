"""Parsers from files, tables and graph objects to a `Relation`. None of them knows `Network`."""
