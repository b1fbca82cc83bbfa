"""What depends on another library's private API, or on the operating system.

A test in `tests/compat/` fails when one of those APIs changes.
"""
