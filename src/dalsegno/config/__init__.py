"""Configs: read-only data from YAML or JSON5, with inheritance, overrides and schemas."""
